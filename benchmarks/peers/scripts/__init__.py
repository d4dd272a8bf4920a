"""Programs that run inside a peer's own environment, and so import nothing of this project."""
