"""What the machine provides: Java, and the jars that come with Spark."""
