import pytest


def thorough(*values):
    """A case that repeats its neighbours on another server or seed. `scripts/test --thorough` runs these too."""
    return pytest.param(*values, marks=pytest.mark.thorough)
