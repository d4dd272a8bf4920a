"""One ADBC connection, and what PostgreSQL's errors mean."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from typing import Any

import adbc_driver_manager as adbc
import adbc_driver_postgresql
import pyarrow as pa

from sync_platform.config.urls import Address
from sync_platform.model.errors import ConnectionsExhausted, SyncError, Unreachable
from sync_platform.sources.base import BATCH_BYTES

APPLICATION = "sync_platform"
_DEFAULTS = {"connect_timeout": "10", "keepalives_idle": "30", "tcp_user_timeout": "120000"}
TEXT_SETTINGS = {
    "TimeZone": "UTC",
    "DateStyle": "ISO,YMD",
    "IntervalStyle": "postgres",
    "extra_float_digits": "3",
    "bytea_output": "hex",
}
"""By these, a value has one text by every route."""
_FULL = re.compile("too many c|remaining connection slots|no more connections allowed")
_PERMANENT_REFUSAL = re.compile("authentication failed|does not exist|pg_hba|password|invalid|permission")
_LOST = re.compile("server closed|terminating conn|connection to server|no connection|SSL|could not receive")
_RETRY = "Run the job again."
_REMEDIES = (
    ("replication slot.*is active", "Wait for the other reader, or give this job another `id`.", True),
    ("replication slots are in use", "Drop a slot, or raise max_replication_slots.", False),
    ("row-level security", "Read as a role with BYPASSRLS, or as the table's owner.", False),
    ("permission denied", "Grant SELECT on the table, and USAGE on its schema, to the job's user.", False),
    ("lock timeout", "Another session holds the table locked; run the job again when it is done.", True),
    (
        "invalid snapshot identifier|could not import|does not exist.*snapshot|snapshot.*not exist",
        _RETRY,
        True,
    ),
    ("conflict with recovery", "Turn on hot_standby_feedback, or read from the primary.", True),
    ("deadlock detected", _RETRY, True),
    ("statement timeout", "Raise statement_timeout for the job's user, or lower source.split-size.", False),
)


def quote_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _message(error: Exception) -> str:
    text = re.split(r"\nLINE \d+:|\nQuery was|\. SQLSTATE", str(error))[0]
    return " ".join(re.sub(r"(?s)^.*?(ERROR|FATAL):|^.*\[libpq\]", "", text, count=1).split())


@lru_cache(maxsize=16)
def _database(uri: str) -> adbc.AdbcDatabase:
    """Opening one reads the server's whole list of types, so a process does it once."""
    database: adbc.AdbcDatabase = adbc_driver_postgresql.connect(uri)
    return database


def libpq_url(address: Address, **more: str) -> str:
    options = _DEFAULTS | dict(address.options) | {"application_name": APPLICATION, "client_encoding": "UTF8"}
    return replace(address, options=tuple((options | more).items())).render(with_password=True)


def refusal(address: Address, error: Exception) -> Unreachable:
    cause = f"Can't connect to {address}: {_message(error)}"
    if _FULL.search(cause):
        return ConnectionsExhausted(cause, "Lower source.max-connections.", True)
    remedy = "Check that the server is up, and the job's source.url and source.password."
    return Unreachable(cause, remedy, not _PERMANENT_REFUSAL.search(_message(error)))


def failure(error: Exception) -> SyncError:
    cause = _message(error)
    if _LOST.search(str(error).partition("\nQuery was")[0]) or not cause:
        return SyncError(f"The connection to PostgreSQL was lost: {cause}", _RETRY, True)
    remedy, retryable = next(
        ((remedy, again) for pattern, remedy, again in _REMEDIES if re.search(pattern, cause)),
        ("Check the table, and its `where` or `query` if it has one.", False),
    )
    return SyncError(f"PostgreSQL said: {cause}", remedy, retryable)


class Connection:
    def __init__(self, address: Address) -> None:
        self.address = address
        self.open()

    def open(self) -> None:
        try:
            self._connection = adbc.AdbcConnection(_database(libpq_url(self.address)))
        except adbc.Error as error:
            raise refusal(self.address, error) from None

    def close(self) -> None:
        with suppress(adbc.Error, RuntimeError):
            self._connection.close()

    @contextmanager
    def _statement(self, sql: str) -> Iterator[adbc.AdbcStatement]:
        try:
            with adbc.AdbcStatement(self._connection) as statement:
                statement.set_sql_query(sql)
                yield statement
        except (adbc.Error, OSError, pa.ArrowException) as error:
            raise failure(error) from None

    def execute(self, sql: str) -> None:
        with self._statement(sql) as statement:
            statement.execute_update()

    def stream(self, sql: str) -> Generator[pa.RecordBatch]:
        with self._statement(sql) as statement:
            statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(BATCH_BYTES)})
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as reader:
                yield from (batch for batch in reader if batch.num_rows)

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        batches = self.stream(sql)
        return [row for batch in batches for row in zip(*(c.to_pylist() for c in batch.columns), strict=True)]
