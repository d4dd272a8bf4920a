"""SQLite as a sink."""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sync_platform.model import types
from sync_platform.model.errors import Conflict, SyncError, Unreachable
from sync_platform.model.values import Cells, rescuing
from sync_platform.sinks.database.link import MARK, Existing, Link

_TYPES = {"long": "BIGINT", "double": "DOUBLE", "binary": "BLOB", "string": "TEXT"}


class SqliteLink(Link):
    begin, errors = "BEGIN IMMEDIATE", sqlite3.Error

    def _connect(self) -> Any:
        try:
            Path(self.address.database).parent.mkdir(parents=True, exist_ok=True)
            return sqlite3.connect(self.address.database, 60, isolation_level=None, check_same_thread=False)
        except sqlite3.Error as error:
            raise Unreachable(
                f"Can't open the sink {self.address.database}: {error}", "Check sink.url."
            ) from None

    def explain(self, error: sqlite3.Error) -> SyncError:
        cause = f"The sink said: {error}"
        if "already exists" in cause:
            return Conflict(cause)
        if isinstance(error, sqlite3.IntegrityError):
            return SyncError(cause, "A key must be unique and never NULL or rescued. Set `key` or `columns`.")
        return SyncError(cause, "Check the file and its disk, then run the job again.", "locked" in cause)

    def stream(self, sql: str) -> Iterator[tuple[Any, ...]]:
        yield from self.connection.execute(sql)

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def table(self, schema: str, name: str) -> str:
        return self.quote(name)

    def tables(self, schema: str, prefix: str) -> list[str]:
        return [
            name
            for (name,) in self.query("SELECT name FROM sqlite_master WHERE type = 'table'")
            if name.startswith(prefix)
        ]

    def existing(self, schema: str, name: str) -> Existing | None:
        if not (
            found := self.query(
                f"SELECT sql FROM sqlite_master WHERE name = {self.text(name)} COLLATE NOCASE"
            )
        ):
            return None
        columns = self.query(f"SELECT name, pk FROM pragma_table_info({self.text(name)})")
        comment = re.search(rf"/\* ({MARK}\S+) \*/", found[0][0] or "")
        return Existing(
            tuple(c for c, _ in columns), tuple(c for c, key in columns if key), comment[1] if comment else ""
        )

    def stored(self, kind: str) -> str:
        if kind in types.INTEGERS or kind == "boolean":
            return "long"
        return "double" if kind in types.FLOATS else "binary" if kind == "binary" else "string"

    def column_type(self, kind: str, key_columns: int) -> str:
        return _TYPES[self.stored(kind)] + " NOT NULL" * bool(key_columns)

    def holdable(self, cells: Cells, kind: str) -> Cells:
        if kind not in types.FLOATS:
            return cells
        negative_zero = pc.equal(cells.array.cast(pa.float64()).view(pa.int64()), -(2**63))
        return rescuing(cells, pc.or_(pc.is_nan(cells.array), negative_zero))

    def load(self, table: str, rows: pa.Table) -> None:
        names, marks = ", ".join(map(self.quote, rows.column_names)), ", ".join("?" * rows.num_columns)
        with self.transaction():
            values = zip(*(column.to_pylist() for column in rows.columns), strict=True)
            self.connection.executemany(f"INSERT INTO {table} ({names}) VALUES ({marks})", values)

    def create(self, table: str, definitions: Sequence[str], key: Sequence[str], comment: str) -> str | None:
        parts = [*definitions, *([f"PRIMARY KEY ({', '.join(map(self.quote, key))})"] if key else [])]
        self.execute(f"CREATE TABLE {table} (/* {comment} */ {', '.join(parts)})")
        return None

    def reshape(self, schema: str, name: str, types: dict[str, str], key: Sequence[str] | None) -> None:
        """SQLite can alter neither, so the table is made again, with its indexes and triggers."""
        existing = self.existing(schema, name)
        assert existing
        columns = self.query(
            f"SELECT name, type || iif(`notnull`, ' NOT NULL', '') FROM pragma_table_info({self.text(name)})"
        )
        others = self.query(
            f"SELECT sql FROM sqlite_master WHERE tbl_name = {self.text(name)} AND type "
            f"<> 'table' AND sql IS NOT NULL"
        )
        self.execute(f"DROP TABLE {self.quote(name)}")
        definitions = [f"{self.quote(column)} {types.get(column, kind)}" for column, kind in columns]
        self.create(self.quote(name), definitions, existing.key if key is None else key, existing.comment)
        for (statement,) in others:
            self.execute(statement)

    def delete(self, table: str, staged: str, on: str) -> str:
        return (
            f"DELETE FROM {table} WHERE _rowid_ IN (SELECT t._rowid_ FROM {staged} AS "
            f"s JOIN {table} AS t ON {on})"
        )

    def as_time(self, name: str, kind: str, bound: str) -> tuple[str, str]:
        return f"{name} || ' 00:00:00.000000'" if kind == "date" else name, self.text(bound)
