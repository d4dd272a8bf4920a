"""The live page, `/metrics` and the REST API. `up` runs it as `python -m sync_platform.api`."""
