import pytest


def thorough(*values):
    """A case that repeats its neighbours on another server or seed, and runs with `--thorough`."""
    return pytest.param(*values, marks=pytest.mark.thorough)
