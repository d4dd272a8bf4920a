"""Long tests, each a command of its own."""
