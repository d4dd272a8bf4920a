"""Any database with a JDBC driver. Drivers run in a JVM of their own, with a class loader per jar set."""
