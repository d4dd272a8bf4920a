"""Delta Lake, on any file store."""
