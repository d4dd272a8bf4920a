"""What is an orphan, and what to compact."""
