"""Measures sync_platform beside its peers. Run `python -m benchmarks --help`."""
