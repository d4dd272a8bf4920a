"""The state database and checkpoint storage. Either can be lost without losing a row."""
