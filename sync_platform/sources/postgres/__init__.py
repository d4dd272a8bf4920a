"""PostgreSQL, read as binary `COPY` through ADBC."""
