import pytest


def thorough(*values):
    """A case that repeats its neighbours on another server or seed, and runs with `--thorough`."""
    return pytest.param(*values, marks=pytest.mark.thorough)


def each_on_a_database(name, cases):
    """Gives every case and every `db` a turn. Their other pairs run with `--thorough`."""
    pairs = [
        pytest.param(
            db, case, id=f"{db}-{label}", marks=[pytest.mark.thorough] * (turn % len(cases) != number)
        )
        for turn, db in enumerate(["mariadb", "sqlite", "pg"])
        for number, (label, case) in enumerate(cases.items())
    ]
    return pytest.mark.parametrize(("db", name), pairs, indirect=["db"])
