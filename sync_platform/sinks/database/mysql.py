"""MySQL and MariaDB as a sink, loaded by long `INSERT`s, since `LOAD DATA LOCAL` is off by default."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pymysql
from pymysql.constants import CLIENT
from pymysql.cursors import SSCursor

from sync_platform.config.urls import mysql_options
from sync_platform.model import types
from sync_platform.model.errors import Conflict, ConnectionsExhausted, SyncError, Unreachable
from sync_platform.model.values import Cells, rescuing
from sync_platform.sinks.database.link import Existing, Link

_STORED = {"boolean": "byte", "float": "double", "timestamp": "timestamp_ntz"}
_TYPES = {
    "byte": "tinyint",
    "short": "smallint",
    "long": "bigint",
    "timestamp_ntz": "datetime(6)",
    "binary": "longblob",
}
_SETUP = (
    "SET sql_mode = 'STRICT_ALL_TABLES', time_zone = '+00:00', lock_wait_timeout "
    "= 60, net_write_timeout = 3600"
)
_KEY_BYTES = 3000
_MOST_SCALE = 30
_STATEMENT_BYTES = 1 << 20
_FULL, _EXISTS, _DUPLICATE, _NULL = (1040, 1203, 1226), 1050, 1062, 1048
_PASSING = (0, 1053, 1205, 1213, 1927, 2006, 2013, 4031)


def _literals(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if column.type == pa.binary():
        return pa.chunked_array(
            [[None if v is None else f"X'{v.hex()}'" for v in column.to_pylist()]], pa.string()
        )
    texts = column.cast(pa.string())
    if column.type == pa.string():
        for special, escaped in (("\\", "\\\\"), ("'", "\\'"), ("\0", "\\0")):
            texts = pc.replace_substring(texts, special, escaped)
    # In quotes, a double is not read as a decimal first.
    return pc.binary_join_element_wise("'", texts, "'", "")


class MySqlLink(Link):
    default_port, longest_name, transactional_ddl, same, errors = 3306, 64, False, "<=>", pymysql.Error

    def _connect(self) -> Any:
        address = self.address
        try:
            return pymysql.connect(
                host=address.host or "localhost",
                port=address.port or 3306,
                user=address.user,
                password=(address.password or "").encode(),
                init_command=_SETUP,
                autocommit=True,
                connect_timeout=10,
                max_allowed_packet=2**30,
                client_flag=CLIENT.FOUND_ROWS,
                **mysql_options(address),
            )
        except pymysql.Error as error:
            cause = f"Can't connect to the sink {address}: {error.args[-1]}"
            if error.args[0] in _FULL:
                raise ConnectionsExhausted(cause, "Lower sink.max-connections.", True) from None
            remedy = "Check that it is up, and sink.url and sink.password."
            raise Unreachable(cause, remedy, error.args[0] in (2003, 2013)) from None

    def explain(self, error: pymysql.Error) -> SyncError:
        code, cause = error.args[0], f"The sink said: {error.args[-1]}"
        if code == _EXISTS:
            return Conflict(cause)
        if code in _PASSING:
            return SyncError(cause, "Run the job again.", True)
        if code in (_DUPLICATE, _NULL):
            return SyncError(cause, "A key must be unique and never NULL or rescued. Set `key` or `columns`.")
        return SyncError(
            cause,
            "Check the sink user's grants. If a column's new type can't hold its old values, drop the table.",
        )

    def stream(self, sql: str) -> Iterator[tuple[Any, ...]]:
        cursor = SSCursor(self.connection)
        cursor.execute(sql)
        yield from cursor.fetchall_unbuffered()

    @classmethod
    def fit(cls, name: str) -> str:
        # A name can't end in a space.
        return super().fit(name + "_" * name.endswith(" "))

    def quote(self, name: str) -> str:
        return "`" + self.fit(name).replace("`", "``") + "`"

    def text(self, value: str) -> str:
        return super().text(value.replace("\\", "\\\\"))

    def create_schema(self, schema: str) -> None:
        if not self.query(
            f"SELECT 1 FROM information_schema.schemata WHERE schema_name = {self.text(self.fit(schema))}"
        ):
            self.execute(f"CREATE DATABASE IF NOT EXISTS {self.quote(schema)}")

    def tables(self, schema: str, prefix: str) -> list[str]:
        rows = self.query(
            f"SELECT table_name FROM information_schema.tables WHERE table_schema = "
            f"{self.text(self.fit(schema))}"
        )
        return [name for (name,) in rows if name.startswith(prefix)]

    def existing(self, schema: str, name: str) -> Existing | None:
        own = f"table_schema = {self.text(self.fit(schema))} AND table_name = {self.text(self.fit(name))}"
        if not (found := self.query(f"SELECT table_comment FROM information_schema.tables WHERE {own}")):
            return None
        columns = self.query(f"SELECT column_name FROM information_schema.columns WHERE {own}")
        key = self.query(
            f"SELECT column_name FROM information_schema.statistics WHERE {own} AND index_name = 'PRIMARY'"
        )
        return Existing(tuple(name for (name,) in columns), tuple(name for (name,) in key), found[0][0])

    def stored(self, kind: str) -> str:
        size = types.decimal_size(kind)
        return (
            "string" if types.element(kind) or (size and size[1] > _MOST_SCALE) else _STORED.get(kind, kind)
        )

    def column_type(self, kind: str, key_columns: int) -> str:
        stored = self.stored(kind)
        if stored == "string":
            # Any other collation would take two of the source's keys for one.
            collation = (
                "utf8mb4_nopad_bin" if "MariaDB" in self.connection.get_server_info() else "utf8mb4_0900_bin"
            )
            text = f"varchar({_KEY_BYTES // 4 // key_columns})" if key_columns else "longtext"
            return f"{text} COLLATE {collation}"
        return (
            f"varbinary({_KEY_BYTES // key_columns})"
            if key_columns and stored == "binary"
            else _TYPES.get(stored, stored)
        )

    def holdable(self, cells: Cells, kind: str) -> Cells:
        if kind not in types.FLOATS:
            return cells
        negative_zero = pc.equal(cells.array.cast(pa.float64()).view(pa.int64()), -(2**63))
        return rescuing(cells, pc.or_(pc.invert(pc.is_finite(cells.array)), negative_zero))

    def load(self, table: str, rows: pa.Table) -> None:
        joined = pc.binary_join_element_wise(
            *map(_literals, rows.columns), ",", null_handling="replace", null_replacement="NULL"
        )
        start = f"INSERT INTO {table} ({', '.join(map(self.quote, rows.column_names))}) VALUES ("
        waiting: list[str] = []
        size = 0
        for row in joined.to_pylist():
            waiting.append(row)
            if (size := size + len(row)) > _STATEMENT_BYTES:
                self.execute(f"{start}{'),('.join(waiting)})")
                waiting, size = [], 0
        if waiting:
            self.execute(f"{start}{'),('.join(waiting)})")

    def create(self, table: str, definitions: Sequence[str], key: Sequence[str], comment: str) -> str | None:
        parts = [*definitions, *([f"PRIMARY KEY ({', '.join(map(self.quote, key))})"] if key else [])]
        self.execute(
            f"CREATE TABLE {table} ({', '.join(parts)}) ENGINE = InnoDB COMMENT {self.text(comment)}"
        )
        return None

    def reshape(self, schema: str, name: str, types: dict[str, str], key: Sequence[str] | None) -> None:
        existing = self.existing(schema, name)
        actions = [f"MODIFY {self.quote(column)} {kind}" for column, kind in types.items()]
        actions += ["DROP PRIMARY KEY"] if key is not None and existing and existing.key else []
        actions += [f"ADD PRIMARY KEY ({', '.join(map(self.quote, key))})"] if key else []
        self.execute(f"ALTER TABLE {self.table(schema, name)} {', '.join(actions)}")

    def update(self, table: str, staged: str, columns: dict[str, str], on: str) -> str:
        values = ", ".join(f"t.{name} = {value}" for name, value in columns.items())
        return f"UPDATE {table} AS t JOIN {staged} AS s ON {on} SET {values}"

    def delete(self, table: str, staged: str, on: str) -> str:
        # An alias would need a default database here.
        return f"DELETE {table} FROM {table} JOIN {staged} AS s ON {on.replace('t.`', table + '.`')}"
