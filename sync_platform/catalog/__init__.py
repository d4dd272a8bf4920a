"""The cached catalog client."""
