"""PostgreSQL as a sink, loaded by `COPY`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from sync_platform.model import types
from sync_platform.model.errors import Conflict, ConnectionsExhausted, SyncError, Unreachable
from sync_platform.model.values import Cells, as_text, rescuing
from sync_platform.sinks.database.link import FETCH_ROWS, Existing, Link

_TYPES = {
    "byte": "smallint",
    "short": "smallint",
    "long": "bigint",
    "float": "real",
    "double": "double precision",
}
_TYPES |= {"string": "text", "binary": "bytea", "timestamp": "timestamptz", "timestamp_ntz": "timestamp"}
_OPTIONS = {"connect_timeout": "10", "keepalives_idle": "30", "application_name": "sync_platform_sink"}
_SETTINGS = (
    "SET TimeZone = 'UTC'; SET standard_conforming_strings = on; SET extra_float_digits = 3; SET jit = off; "
    "SET DateStyle = ISO; SET lock_timeout = '60s'"
)


def _literal(value: object) -> str:
    if not isinstance(value, list):
        return as_text(value)
    items = (
        "NULL" if item is None else '"' + re.sub(r'["\\]', r"\\\g<0>", as_text(item)) + '"' for item in value
    )
    return "{" + ",".join(items) + "}"


class PostgresLink(Link):
    default_port, longest_name, staging, errors = 5432, 63, "CREATE UNLOGGED TABLE", psycopg.Error

    def _connect(self) -> Any:
        options = _OPTIONS | dict(self.address.options) | {"client_encoding": "UTF8"}
        try:
            url = replace(self.address, options=tuple(options.items())).render(with_password=True)
            connection = psycopg.connect(url, autocommit=True, prepare_threshold=None)
        except psycopg.Error as error:
            cause = f"Can't connect to the sink {self.address}: {' '.join(str(error).split())}"
            if re.search("too many c|remaining connection slots", cause):
                raise ConnectionsExhausted(cause, "Lower sink.max-connections.", True) from None
            passing = not re.search("authentication failed|does not exist|pg_hba|password", cause)
            raise Unreachable(
                cause, "Check that it is up, and sink.url and sink.password.", passing
            ) from None
        connection.execute(_SETTINGS)
        return connection

    def explain(self, error: psycopg.Error) -> SyncError:
        cause, state = f"The sink said: {error.diag.message_primary or error}", error.sqlstate or "08"
        if state == "42P07" or (
            state == "23505" and (error.diag.table_name or "").startswith(("_sync", "pg_"))
        ):
            return Conflict(cause)
        if state.startswith(("08", "40", "57P", "55P03", "25P03")):
            return SyncError(cause, "Run the job again.", True)
        if state in ("23502", "23505"):
            return SyncError(cause, "A key must be unique and never NULL or rescued. Set `key` or `columns`.")
        return SyncError(cause, "Check the sink user's grants, and what depends on the table.")

    def stream(self, sql: str) -> Iterator[tuple[Any, ...]]:
        with self.connection.transaction(), self.connection.cursor("sync_scan") as cursor:
            cursor.itersize = FETCH_ROWS
            yield from cursor.execute(sql)

    def create_schema(self, schema: str) -> None:
        # Even with IF NOT EXISTS, this would need the right to create one.
        if not self.query(f"SELECT 1 FROM pg_namespace WHERE nspname = {self.text(self.fit(schema))}"):
            self.execute(f"CREATE SCHEMA IF NOT EXISTS {self.quote(schema)}")

    def tables(self, schema: str, prefix: str) -> list[str]:
        rows = self.query(
            f"SELECT tablename FROM pg_tables WHERE schemaname = {self.text(self.fit(schema))} "
            f"AND starts_with(tablename, {self.text(prefix)})"
        )
        return [name for (name,) in rows]

    def existing(self, schema: str, name: str) -> Existing | None:
        rows = self.query(f"""
            SELECT ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = c.oid AND attnum >
                0 AND NOT attisdropped),
                ARRAY(SELECT attname::text FROM pg_constraint k JOIN pg_attribute
                    ON attrelid = conrelid AND attnum = ANY (conkey) WHERE conrelid = c.oid AND
                        contype = 'p'),
                coalesce(obj_description(c.oid, 'pg_class'), '')
            FROM pg_class c WHERE c.oid = to_regclass({self.text(self.table(schema, name))})""")
        return Existing(tuple(rows[0][0]), tuple(rows[0][1]), rows[0][2]) if rows else None

    def stored(self, kind: str) -> str:
        return kind

    def column_type(self, kind: str, key_columns: int) -> str:
        element = types.element(kind)
        return f"{_TYPES.get(element, element)}[]" if element else _TYPES.get(kind, kind)

    def holdable(self, cells: Cells, kind: str) -> Cells:
        if kind == "string":
            characters = cells.array.buffers()[2]
            if characters and b"\0" in characters.to_pybytes():
                return rescuing(cells, pc.match_substring(cells.array, "\0"))
        elif kind == "array<string>":
            lists = cells.array.to_pylist()
            return rescuing(
                cells, pa.array([any("\0" in (i or "") for i in items or ()) for items in lists], pa.bool_())
            )
        return cells

    def load(self, table: str, rows: pa.Table) -> None:
        columns = [
            pa.array(
                [None if value is None else _literal(value) for value in column.to_pylist()], pa.string()
            )
            if pa.types.is_list(column.type) or column.type == pa.binary()
            # Arrow prints a time with a zone many times slower, and the session is in UTC.
            else column.cast(pa.timestamp("us"))
            if pa.types.is_timestamp(column.type)
            else column
            for column in rows.columns
        ]
        text = pa.BufferOutputStream()
        csv.write_csv(
            pa.table(columns, rows.column_names),
            text,
            csv.WriteOptions(include_header=False, batch_size=16384),
        )
        names = ", ".join(map(self.quote, rows.column_names))
        with self.connection.cursor().copy(f"COPY {table} ({names}) FROM STDIN (FORMAT csv)") as copy:
            copy.write(memoryview(text.getvalue()))

    def create(self, table: str, definitions: Sequence[str], key: Sequence[str], comment: str) -> str | None:
        self.execute(
            f"CREATE TABLE {table} ({', '.join(definitions)}); COMMENT ON TABLE "
            f"{table} IS {self.text(comment)}"
        )
        return f"ALTER TABLE {table} ADD PRIMARY KEY ({', '.join(map(self.quote, key))})" if key else None

    def reshape(self, schema: str, name: str, types: dict[str, str], key: Sequence[str] | None) -> None:
        table = self.table(schema, name)
        actions = [f"ALTER {self.quote(column)} TYPE {kind} USING NULL" for column, kind in types.items()]
        if key is not None:
            old = self.query(
                f"SELECT quote_ident(conname) FROM pg_constraint WHERE conrelid = "
                f"{self.text(table)}::regclass AND contype = 'p'"
            )
            loose = self.query(
                f"SELECT quote_ident(attname) FROM pg_attribute WHERE attrelid = "
                f"{self.text(table)}::regclass AND attnum > 0 AND attnotnull"
            )
            for statement in (
                *(f"DROP CONSTRAINT {c}" for (c,) in old),
                *(f"ALTER {c} DROP NOT NULL" for (c,) in loose),
            ):
                self.execute(f"ALTER TABLE {table} {statement}")
            actions += [f"ADD PRIMARY KEY ({', '.join(map(self.quote, key))})"] if key else []
        if actions:
            self.execute(f"ALTER TABLE {table} {', '.join(actions)}")

    def equal_rows(self, columns: Sequence[str]) -> str:
        # IS NOT DISTINCT FROM can't be hashed.
        return " = ".join(f"ROW({', '.join(f'{side}.{name}' for name in columns)})::text" for side in "ts")

    def as_time(self, name: str, kind: str, bound: str) -> tuple[str, str]:
        return name, f"timestamp {self.text(bound)}"
