"""Files on a local disk, S3 or HDFS, behind one interface. Checkpoints and Delta targets both use it."""
