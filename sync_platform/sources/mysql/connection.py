"""One connection at a time, by PyMySQL or by ConnectorX, and what MySQL's errors mean."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pymysql
from pymysql import converters
from pymysql.constants import FIELD_TYPE
from pymysql.cursors import SSCursor

from sync_platform.config.urls import Address, mysql_options
from sync_platform.model.errors import ConnectionsExhausted, SyncError, Unreachable
from sync_platform.sources.batching import in_batches

_SETUP = (
    "SET NAMES utf8mb4, time_zone = '+00:00', net_write_timeout = 3600, lock_wait_timeout = 10, "
    "sql_select_limit = 18446744073709551615"
)
_FULL = (1040, 1203, 1226)
_LOST = (0, 1053, 1317, 1927, 2006, 2013, 2014)
_NOT_LISTENING = (2003, 2013)
_DENIED = (1044, 1142, 1143)
_PASSING = (1205, 1213, 1412)
_NUMBERS = ("TINY", "SHORT", "LONG", "INT24", "LONGLONG", "FLOAT", "DOUBLE")
_DECODERS: dict[Any, Any] = {
    code: converters.decoders[code] for code in (getattr(FIELD_TYPE, name) for name in _NUMBERS)
}


class Connection:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._options = mysql_options(address)
        self._open: pymysql.Connection[Any] | None = None
        self._bulk_works = not self._options

    def link(self) -> pymysql.Connection[Any]:
        if self._open is None:
            address = self._address
            try:
                self._open = pymysql.connect(
                    host=address.host or "localhost",
                    port=address.port or 3306,
                    user=address.user,
                    password=(address.password or "").encode(),
                    database=address.database or None,
                    init_command=_SETUP,
                    conv=_DECODERS,
                    autocommit=True,
                    connect_timeout=10,
                    **self._options,
                )
            except pymysql.Error as error:
                cause = f"Can't connect to {address}: {error.args[-1]}"
                if error.args[0] in _FULL:
                    raise ConnectionsExhausted(cause, "Lower source.max-connections.", True) from None
                remedy = "Check that the server is up, and the job's source.url and source.password."
                raise Unreachable(cause, remedy, error.args[0] in _NOT_LISTENING) from None
        return self._open

    def close(self) -> None:
        if self._open is not None:
            with suppress(pymysql.Error):
                self._open.close()
            self._open = None

    @contextmanager
    def _cursor(self, sql: str) -> Iterator[SSCursor]:
        cursor = SSCursor(self.link())
        try:
            cursor.execute(sql)
            yield cursor
        except BaseException as error:
            # Closing the cursor would read the rest of the result, which may be the whole table.
            if result := getattr(self._open, "_result", None):
                result.unbuffered_active = False
            self.close()
            if not isinstance(error, pymysql.Error):
                raise
            code, text = error.args[0], error.args[-1]
            if code in _LOST or code in _PASSING:
                raise SyncError(f"MySQL broke off the read: {text}", "Run the job again.", True) from None
            remedy = "Check the table, and its `where` or `query` if it has one."
            remedy = "Grant SELECT on the table to the job's user." if code in _DENIED else remedy
            raise SyncError(f"MySQL said: {text}", remedy) from None

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        with self._cursor(sql) as cursor:
            return list(cursor.fetchall())

    def fields(self, sql: str) -> list[Any]:
        """The server's descriptions of a result's columns, with the flags that a cursor's leave out."""
        with self._cursor(sql) as cursor:
            fields = list(cursor._result.fields)  # type: ignore[attr-defined]
            cursor.fetchall()
            return fields

    def stream(self, sql: str, kinds: Sequence[pa.DataType]) -> Generator[list[pa.Array]]:
        """Row by row, so memory is bounded whatever the result's size."""
        with self._cursor(sql) as cursor:
            for columns in in_batches(cursor.fetchall_unbuffered()):
                yield [pa.array(values, kind) for values, kind in zip(columns, kinds, strict=True)]

    def bulk(self, sql: str, kinds: Sequence[pa.DataType]) -> Generator[list[pa.Array]]:
        """Many times faster than `stream`, but it holds the whole result in memory."""
        table = self._fetch(sql) if self._bulk_works else None
        if table is None:
            yield from self.stream(sql, kinds)
            return
        for batch in table.to_batches():
            if batch.num_rows:
                yield [array.cast(kind) for array, kind in zip(batch.columns, kinds, strict=True)]

    def _fetch(self, sql: str) -> pa.Table | None:
        import connectorx

        # ConnectorX opens a connection of its own, and the budget allows this session one.
        self.close()
        address = replace(self._address, scheme="mysql", options=(("prefer_socket", "false"),))
        try:
            url = address.render(with_password=True)
            return connectorx.read_sql(url, sql, return_type="arrow", pre_execution_query=[_SETUP])
        except BaseException as error:
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            # Its errors have no codes. PyMySQL will either do the read, or say what is wrong.
            self._bulk_works = False
            return None
