"""The database sink. Rows are staged in tables beside the target, and positions in `_sync_positions`."""

from __future__ import annotations

import json
import os
import pickle
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from tempfile import TemporaryFile
from typing import Any

import pyarrow as pa

from sync_platform.model import documents, failpoints, rows
from sync_platform.model.errors import ConfigError, Conflict, Damaged, SyncError
from sync_platform.model.names import short_hash
from sync_platform.model.positions import RESCUED, Field, Staged, Stamp
from sync_platform.model.tables import TableId
from sync_platform.model.values import Cells, assemble, kind_of, take_apart
from sync_platform.sinks.base import Change, Head, Leftover, Sink, SinkSetup, Target
from sync_platform.sinks.database import encoding
from sync_platform.sinks.database.link import MARK, Existing, Link
from sync_platform.sinks.database.publishing import Publication, columns_of

POSITIONS = "_sync_positions"
_LINKS = {"postgresql": "postgres.PostgresLink", "mysql": "mysql.MySqlLink", "mariadb": "mysql.MySqlLink"}
_LINKS |= {"sqlite": "sqlite.SqliteLink"}
_ROWS_PER_BATCH, _BYTES_PER_BATCH = 50_000, 16 << 20
_IDLE_SECONDS = 0.5


class DatabaseSink(Sink):
    def __init__(self, setup: SinkSetup) -> None:
        address = setup.address
        if address is None or address.scheme not in _LINKS:
            raise ConfigError(
                "A database sink needs the url of a PostgreSQL, MySQL, MariaDB or SQLite database", "Add one."
            )
        module, name = _LINKS[address.scheme].split(".")
        self._kind: type[Link] = getattr(import_module(f"{__package__}.{module}"), name)
        self._address = address
        self._schema = setup.schema or (None if address.scheme == "postgresql" else address.database)
        self._link: Link | None = None
        self._used = 0.0
        self._depth = 0
        self.prepared: set[str] = set()
        host = "localhost" if address.host in ("", "127.0.0.1", "::1") else address.host.lower()
        self.server = (
            f"{host}:{address.port or self._kind.default_port}"
            if self._kind.default_port
            else address.database
        )

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_link": None, "_depth": 0}

    def local_paths(self) -> list[str]:
        return [] if self._kind.default_port else [os.path.dirname(self._address.database)]

    def target(self, name: TableId) -> DatabaseTarget:
        schema, place = self._schema or name.schema, replace(self._address, user=None)
        table = (
            f"{self._kind.fit(schema)}.{self._kind.fit(name.name)}" if self._kind.default_port else name.name
        )
        return DatabaseTarget(self, schema, name.name, f"{place}#{table}")

    def close(self) -> None:
        if self._link:
            self._link.close()

    @contextmanager
    def link(self) -> Iterator[Link]:
        link = self._link = self._link or self._kind(self._address)
        if self._depth:
            yield link
            return
        with self.connecting():
            self._depth = 1
            try:
                if time.monotonic() - self._used > _IDLE_SECONDS:
                    link.revive()
                yield link
            except link.errors as error:
                link.close()
                raise link.explain(error) from None
            finally:
                self._depth, self._used = 0, time.monotonic()
                if self.turn:
                    link.close()


class DatabaseTarget(Target):
    def __init__(self, sink: DatabaseSink, schema: str, name: str, location: str) -> None:
        self.location = location
        self._sink = sink
        self._schema, self._name = schema, name
        self._prefix = f"_sync_staged_{short_hash(name, 12)}_"

    def _prepare(self, link: Link) -> None:
        if self._schema not in self._sink.prepared:
            link.create_schema(self._schema)
            if not link.existing(self._schema, POSITIONS):
                columns = (
                    f"name {link.column_type('string', 1)}, version bigint, stamp "
                    f"{link.column_type('string', 0)}"
                )
                link.execute(
                    f"CREATE TABLE IF NOT EXISTS {link.table(self._schema, POSITIONS)} "
                    f"({columns}, PRIMARY KEY (name))"
                )
            self._sink.prepared.add(self._schema)

    def _row(self, link: Link) -> str:
        return f"{link.table(self._schema, POSITIONS)} WHERE name = {link.text(self._name)}"

    def head(self) -> Head | None:
        with self._sink.link() as link:
            if (existing := link.existing(self._schema, self._name)) is None:
                return None
            owner = existing.comment.partition(MARK)[2].split()[:1]
            found = (
                link.query(f"SELECT version, stamp FROM {self._row(link)}")
                if owner and link.existing(self._schema, POSITIONS)
                else []
            )
            with suppress(Damaged):
                for version, text in found:
                    stamp = documents.load(Stamp, text, f"The position of {self.location}")
                    whole = {link.fit(field.name) for field in columns_of(stamp)} <= set(existing.columns)
                    filled = link.query(f"SELECT 1 FROM {link.table(self._schema, self._name)} LIMIT 1")
                    return Head(
                        version, stamp.owner, stamp, edited=not whole or bool(filled) != bool(stamp.rows)
                    )
            return Head(found[0][0] if found else -1, owner[0] if owner else None, None)

    def stage(self, tables: Iterable[pa.Table]) -> tuple[Staged, ...]:
        name = f"{self._prefix}{int(time.time())}_{os.urandom(6).hex()}"
        fields: list[Field] = []
        count = size = rescued = 0
        try:
            # The connection is taken for each batch, since the batches may be coming through it.
            for table in (table for table in tables if table.num_rows):
                with self._sink.link() as link:
                    if not fields:
                        fields = [
                            Field(f.name, "", str(kind_of(f.type))) for f in table.schema if f.name != RESCUED
                        ]
                        self._create_staged(link, name, fields)
                    cells = take_apart(table, fields)
                    stored = assemble({f.name: _encoded(link, cells[f.name], f.type) for f in fields})
                    link.load(link.table(self._schema, name), stored)
                count, size = count + table.num_rows, size + table.nbytes
                rescued += (
                    table.num_rows - stored[RESCUED].null_count if RESCUED in stored.column_names else 0
                )
            if fields:
                failpoints.reach("file-staged")
        except BaseException:
            with suppress(SyncError):
                self.discard([Staged(name, 0, 0)] if fields else [])
            raise
        return (Staged(name, count, size, _kinds(fields), rescued),) if fields else ()

    def _create_staged(self, link: Link, name: str, fields: Sequence[Field]) -> None:
        self._prepare(link)
        columns = (
            f"{link.quote(f.name)} {link.column_type(f.type, 0)}"
            for f in (*fields, Field(RESCUED, "", "string"))
        )
        link.execute(f"{link.staging} {link.table(self._schema, name)} ({', '.join(columns)})")

    def holds(self, files: Iterable[Staged]) -> bool:
        with self._sink.link() as link:
            present = {self._name, *link.tables(self._schema, self._prefix)}
            # PostgreSQL empties an unlogged table after a crash.
            return all(
                file.name in present
                and link.query(f"SELECT count(*) FROM {link.table(self._schema, file.name)}")
                == [(file.rows,)]
                for file in files
                if file.name != self._name
            )

    def discard(self, files: Iterable[Staged]) -> None:
        if names := [file.name for file in files if file.name.startswith(self._prefix)]:
            with self._sink.link() as link:
                for name in names:
                    link.execute(f"DROP TABLE IF EXISTS {link.table(self._schema, name)}")

    def commit(self, head: Head | None, change: Change, stamp: Stamp) -> Stamp:
        old, now = head.stamp if head else None, time.time_ns() // 1000
        stamp = replace(
            stamp,
            version=head.version + 1 if head else 0,
            token=max(now, old.token + 1) if old else now,
            has_rescued=stamp.has_rescued or any(file.rescued for file in change.staged),
        )
        scratch: list[Staged] = []
        try:
            with self._sink.link() as link:
                self._prepare(link)
                existing = link.existing(self._schema, self._name)
                if (existing is None) != (head is None):
                    raise Conflict(f"{self.location} was made or dropped during the run")
                scratch += (doomed := self._doomed(head, change, stamp))
                if _clears_by_text(change, stamp):
                    change = replace(change, clear=replace(change.clear, spans=(), nulls=False, unheld=False))  # type: ignore[type-var]
                publication = Publication(link, self._schema, self._name, existing, old, stamp, change)
                again = head and publication.empties_first and publication.keeps_old_rows
                scratch += (kept := self.stage(self._whole(head, stamp.fields)) if head and again else ())
                if any(file.rescued for file in kept):
                    stamp = replace(stamp, has_rescued=True)
                    publication = Publication(link, self._schema, self._name, existing, old, stamp, change)
                return self._publish(link, existing, head, stamp, change, publication, doomed, kept)
        finally:
            with suppress(SyncError):
                self.discard(scratch)

    def _publish(
        self,
        link: Link,
        existing: Existing | None,
        head: Head | None,
        stamp: Stamp,
        change: Change,
        publication: Publication,
        doomed: Sequence[Staged],
        kept: Sequence[Staged],
    ) -> Stamp:
        positions, name = link.table(self._schema, POSITIONS), link.text(self._name)
        if not link.transactional_ddl:
            if head and head.stamp and self.head() != head:
                raise Conflict(f"Another writer committed to {self.location} during the run")
            if existing is None:
                link.execute(f"DELETE FROM {self._row(link)}")
            publication.define(kept)
        with link.transaction():
            if existing is None and link.transactional_ddl:
                link.execute(f"DELETE FROM {self._row(link)}")
            # This locks the position's row, so of two writers the second finds it changed.
            if head is None or head.version < 0:
                claimed = link.execute(
                    f"INSERT INTO {positions} SELECT {name}, 0, '' WHERE NOT EXISTS "
                    f"(SELECT 1 FROM {self._row(link)})"
                )
            else:
                claimed = link.execute(
                    f"UPDATE {positions} SET version = version + 1 WHERE name = {name} "
                    f"AND version = {head.version}"
                )
            if not claimed or (head and head.stamp and self._token(link) != head.token):
                raise Conflict(f"Another writer committed to {self.location} during the run")
            if link.transactional_ddl:
                publication.define(kept)
            count = publication.apply(doomed)
            if head and not change.replace:
                counted = head.stamp is None or head.edited
                table = link.table(self._schema, self._name)
                count = (
                    link.query(f"SELECT count(*) FROM {table}")[0][0]
                    if counted or not head.stamp
                    else count + head.stamp.rows
                )
            if link.transactional_ddl:
                publication.tidy()
            failpoints.reach("files-placed")
            stamp = replace(stamp, rows=count)
            link.execute(
                f"UPDATE {positions} SET stamp = "
                f"{link.text(documents.dump(stamp).decode())} WHERE name = {name}"
            )
            failpoints.reach("stamp-written")
        failpoints.reach("log-written")
        if not link.transactional_ddl:
            publication.tidy()
        return stamp

    def _token(self, link: Link) -> int:
        return documents.load(
            Stamp, link.query(f"SELECT stamp FROM {self._row(link)}")[0][0], self.location
        ).token

    def _whole(self, head: Head, fields: Sequence[Field]) -> Iterator[pa.Table]:
        return (table for file in self.files(head.version) for table in self.scan(file, fields))

    def _doomed(self, head: Head | None, change: Change, stamp: Stamp) -> tuple[Staged, ...]:
        """The rows that go by a test which SQL can't make."""
        test, clear = change.doomed, change.clear
        if clear and _clears_by_text(change, stamp):
            (cursor,) = [field for field in stamp.fields if field.name == change.cursor]

            def test(table: pa.Table) -> pa.Array:
                return rows.in_slice(table, cursor, clear)

        if head is None or test is None or change.replace:
            return ()
        return self.stage(table.filter(test(table)) for table in self._whole(head, stamp.fields))

    def files(self, version: int) -> list[Staged]:
        head = self.head()
        if head is None or head.stamp is None:
            return []
        stamp = head.stamp
        return [
            Staged(
                self._name,
                stamp.rows,
                stamp.rows * 16 * len(stamp.fields),
                _kinds(stamp.fields),
                stamp.has_rescued,
            )
        ]

    def candidates(self, files: Sequence[Staged], key: Sequence[Field], keys: pa.Table) -> list[Staged]:
        found = [file for file in files if file.name != self._name]
        for file in (file for file in files if file.name == self._name):
            wanted = self.stage([keys])
            with self._sink.link() as link:
                on = " AND ".join(f"t.{link.quote(field.name)} = s.{link.quote(field.name)}" for field in key)
                fields = [Field(name, "", kind) for name, kind in json.loads(file.stats).items()]
                joins = (f"JOIN {link.table(self._schema, staged.name)} AS s ON {on}" for staged in wanted)
                found += self.stage(table for join in joins for table in self._scan(file, fields, join))
            self.discard(wanted)
        return found

    def scan(self, file: Staged, fields: Sequence[Field]) -> Iterator[pa.Table]:
        return self._scan(file, fields, "")

    def _scan(self, file: Staged, fields: Sequence[Field], join: str) -> Iterator[pa.Table]:
        """By way of a local file, which leaves the one connection free for the caller."""
        kinds = json.loads(file.stats) | ({RESCUED: "string"} if file.rescued else {})
        with TemporaryFile() as spool:
            with self._sink.link() as link:
                existing = link.existing(self._schema, file.name)
                present = [name for name in kinds if existing is None or link.fit(name) in existing.columns]
                wanted = {RESCUED, *(field.name for field in fields)}
                names = [name for name in present if name in wanted] or present[:1]
                columns = ", ".join(f"t.{link.quote(name)}" for name in names)
                batches = 0
                for batch in _batches(
                    link.stream(f"SELECT {columns} FROM {link.table(self._schema, file.name)} AS t {join}")
                ):
                    arrays = [
                        encoding.decode(v, kinds[n], link.stored(kinds[n]))
                        for n, v in zip(names, batch, strict=True)
                    ]
                    pickle.dump(pa.table(arrays, names), spool)
                    batches += 1
            spool.seek(0)
            for _ in range(batches):
                yield assemble(take_apart(pickle.load(spool), fields))

    def leftovers(self, head: Head | None, before: float, needed: Iterable[Staged]) -> list[Leftover]:
        keep = {file.name for file in needed}
        with self._sink.link() as link:
            staged = link.tables(self._schema, self._prefix)
        old = tuple(name for name in staged if name not in keep and int(name.split("_")[-2]) < before)
        return [Leftover(old, 0, "staging tables of a run that died")] if old else []

    def remove(self, leftover: Leftover) -> None:
        self.discard(Staged(name, 0, 0) for name in leftover.paths)


def _kinds(fields: Sequence[Field]) -> str:
    return json.dumps({field.name: field.type for field in fields})


def _encoded(link: Link, cells: Cells, kind: str) -> Cells:
    cells = link.holdable(cells, kind)
    return Cells(encoding.encode(cells.array, kind, link.stored(kind)), cells.rescued)


def _clears_by_text(change: Change, stamp: Stamp) -> bool:
    """A window's cursor may be text, in any of ISO 8601's spellings."""
    is_text = any(field.name == change.cursor and field.type == "string" for field in stamp.fields)
    return bool(change.clear and not change.clear.parts and is_text)


def _batches(found: Iterator[tuple[Any, ...]]) -> Iterator[list[tuple[Any, ...]]]:
    batch, size = [], 0
    for row in found:
        batch.append(row)
        size += sum(len(value) for value in row if isinstance(value, str | bytes))
        if len(batch) >= _ROWS_PER_BATCH or size >= _BYTES_PER_BATCH:
            yield list(zip(*batch, strict=True))
            batch, size = [], 0
    if batch:
        yield list(zip(*batch, strict=True))
