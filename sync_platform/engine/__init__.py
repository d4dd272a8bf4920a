"""Plan, pack, run and commit; verify; savepoints."""
