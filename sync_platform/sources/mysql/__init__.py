"""MySQL and MariaDB: ConnectorX for reads of a known size, and a streaming cursor for all others."""
