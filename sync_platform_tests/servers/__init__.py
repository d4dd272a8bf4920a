"""Real servers on loopback, for tests and benchmarks. Each is a context manager; see `server.Server`."""
