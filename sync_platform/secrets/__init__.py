"""References to the environment, files and Vault."""
