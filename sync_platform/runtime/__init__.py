"""What the machine provides: Java, the jars that come with Spark, and Python's collector."""
