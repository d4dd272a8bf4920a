"""PostgreSQL, MySQL, MariaDB and SQLite as sinks."""
