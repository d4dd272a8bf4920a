"""Any database with a JDBC driver. Drivers run in a JVM of their own, which caches a class loader per jar set."""
