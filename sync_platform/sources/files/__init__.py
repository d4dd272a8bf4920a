"""Tables that are kept as files: folders of Parquet, CSV and JSON Lines, and Hive's tables."""
