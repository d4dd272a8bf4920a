"""The log decoders, fuzzed from what real servers send, and netting against a model."""

import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from sync_platform.model.changes import DELETE, MOVE, UPSERT, Changes
from sync_platform.model.errors import Damaged, Gap
from sync_platform.model.positions import Field
from sync_platform.sources.log import Wanted
from sync_platform.sources.mysql import binlog
from sync_platform.sources.postgres import pgoutput
from sync_platform_tests import value_cases
from sync_platform_tests.databases import source_of
from sync_platform_tests.thorough import thorough

MUTANTS = 4000


def mutated(chance, data):
    data, place = bytearray(data), chance.randrange(len(data))
    match chance.randrange(4):
        case 0:
            del data[place:]
        case 1:
            data[place:place] = chance.randbytes(chance.randint(1, 4))
        case 2:
            data[place] = chance.choice([0, 1, 127, 128, 252, 254, 255])
        case _:
            data[place] ^= 1 << chance.randrange(8)
    return bytes(data)


@pytest.mark.parametrize("kind", ["pg", "mariadb", thorough("mysql")])
def test_a_mutated_stream_is_decoded_or_refused_by_name(request, kind, monkeypatch):
    db, sent = request.getfixturevalue(kind), []
    cases = getattr(value_cases, {"pg": "POSTGRES"}.get(kind, kind.upper()))
    if kind == "pg":
        db.execute(value_cases.POSTGRES_SETUP)
    columns = ", ".join(f"c{n} {native}" for n, (native, _, _) in enumerate(cases))
    db.execute(f"CREATE TABLE t (id INT PRIMARY KEY, {columns})")
    decoder = pgoutput.Decoder if kind == "pg" else binlog.Decoder
    feed = decoder.feed
    source = source_of(db.url, Path())
    log = source.change_log("default/fuzz")
    with source.connect() as session, monkeypatch.context() as patch:
        (info,) = session.reflect(session.list_tables())
        tables = {info.id: Wanted(info, ("id",), frozenset())}
        assert not log.problems(session)
        log.enrol(session, list(tables.values()))
        since, catalog = log.resume(session, None)[0], getattr(log, "_catalog", None)
        db.execute(f"INSERT INTO t VALUES (1, {', '.join(next(iter(values)) for _, _, values in cases)})")
        for statement in ("UPDATE t SET id = 2", "DELETE FROM t", "TRUNCATE t"):
            db.execute(statement)
        patch.setattr(decoder, "feed", lambda self, data: (sent.append(data), feed(self, data)))
        found = [
            item for item in log.read(since, log.end(session, True), tables, 60) if isinstance(item, Changes)
        ]
        log.close()
    assert [n for item in found for n in item.operations.to_pylist()] == [UPSERT, MOVE, UPSERT, DELETE]
    # Without their checksums, which would stop every mutant at the door.
    sent = sent if kind == "pg" else [event[:-4] for event in sent[2:]]
    chance, outcomes = random.Random(1), set()
    for _ in range(MUTANTS // (1 + 3 * (kind == "pg"))):
        fresh = decoder() if kind == "pg" else decoder(binlog.Place.parse(since), tables, catalog, False)
        if kind == "pg":
            fresh.want(tables)
        victim, outcome = chance.choices(range(len(sent)), list(map(len, sent)))[0], "refused"
        with suppress(Damaged, Gap):
            for n, data in enumerate(sent):
                fresh.feed(mutated(chance, data) if n == victim else data)
            for item in fresh.drain():
                for array in getattr(item, "columns", {}).values():
                    array.validate(full=True)
                    assert len(array) == len(item.operations)
            outcome = "decoded"
        outcomes.add(outcome)
    assert outcomes == {"decoded", "refused"}


@pytest.mark.parametrize("seed", range(40))
def test_netting_gives_what_applying_one_change_after_another_would(seed):
    from sync_platform.engine.tasks.netting import Run, net

    chance, fields = random.Random(seed), [Field(name, name, "long") for name in ("id", "a", "b")]
    before = {key: {"id": key, "a": -key, "b": -key} for key in chance.sample(range(8), 4)}
    state, log = dict(before), []
    for step in range(chance.randint(1, 30)):
        key, other = chance.sample(range(8), 2)
        if key in state and chance.random() < 0.2:
            log.append((DELETE, {"id": state.pop(key)["id"]}))
            continue
        given = {name: step for name in "ab" if key not in state or chance.random() < 0.4}
        old = state.pop(key, {})
        if old and other not in state and chance.random() < 0.4:
            log.append((MOVE, {"id": key}))
            key = other
        state[key] = old | given | {"id": key}
        log.append((UPSERT, given | {"id": key}))
    schema = pa.schema([(field.name, pa.int64()) for field in fields])
    run = Run(
        pa.Table.from_pylist([row for _, row in log], schema),
        np.array([operation for operation, _ in log], np.int8),
        np.zeros(len(log), np.int64),
        {name: np.array([name not in row for _, row in log]) for name in "ab"},
    )

    def lookup(keys):
        return pa.Table.from_pylist([before[key] for key in keys["id"].to_pylist() if key in before], schema)

    result = net(run, fields, fields[:1], False, lookup, True)
    kept = {key: row for key, row in before.items() if key not in result.gone["id"].to_pylist()}
    assert kept | {row["id"]: row for row in result.rows.to_pylist()} == state and not result.unknown.num_rows
