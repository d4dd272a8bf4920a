"""What the database sink asks of each database: one connection, and its SQL."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import pyarrow as pa

from sync_platform.config.urls import Address
from sync_platform.model.errors import SyncError
from sync_platform.model.names import short_hash
from sync_platform.model.values import Cells

MARK = "sync_platform owner: "
"""Starts the comment on each table that we made."""
POSITIONS = "_sync_positions"
FETCH_ROWS = 5000
Linked = Callable[[], AbstractContextManager["Link"]]
"""Gives the connection for a block, and turns the driver's errors into ours. Blocks may nest."""


@dataclass(frozen=True)
class Existing:
    columns: tuple[str, ...]
    key: tuple[str, ...]
    comment: str


class Link(ABC):
    """Statements commit one by one, unless they are inside `transaction`."""

    default_port: ClassVar[int | None] = None
    longest_name: ClassVar[int] = 1000
    transactional_ddl: ClassVar[bool] = True
    begin: ClassVar[str] = "BEGIN"
    same: ClassVar[str] = "IS"
    """The operator for equality in which NULL equals NULL."""
    staging: ClassVar[str] = "CREATE TABLE"
    errors: ClassVar[type[Exception]]

    def __init__(self, address: Address) -> None:
        self.address = address
        self._connection: Any = None
        self._prepared: set[str] = set()

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def explain(self, error: Any) -> SyncError: ...

    @property
    def connection(self) -> Any:
        if self._connection is None:
            self._connection = self._connect()
        return self._connection

    def close(self) -> None:
        if self._connection is not None:
            with suppress(self.errors):
                self._connection.close()
            self._connection = None

    def revive(self) -> None:
        """Drops a connection that timed out, so that the next statement opens another."""
        try:
            if self._connection is not None:
                self.query("SELECT 1")
        except self.errors:
            self.close()

    def execute(self, sql: str) -> int:
        cursor = self.connection.cursor()
        cursor.execute(sql)
        return int(cursor.rowcount)

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        cursor = self.connection.cursor()
        cursor.execute(sql)
        return list(cursor.fetchall())

    def count(self, table: str) -> int:
        return int(self.query(f"SELECT count(*) FROM {table}")[0][0])

    @abstractmethod
    def stream(self, sql: str) -> Iterator[tuple[Any, ...]]: ...

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute(self.begin)
        try:
            yield
        except BaseException:
            self.close()
            raise
        self.execute("COMMIT")

    @classmethod
    def fit(cls, name: str) -> str:
        """The name, or where it is too long, its start and a hash."""
        if len(name.encode()) <= cls.longest_name:
            return name
        return f"{name.encode()[: cls.longest_name - 9].decode(errors='ignore')}_{short_hash(name)}"

    def quote(self, name: str) -> str:
        return '"' + self.fit(name).replace('"', '""') + '"'

    def text(self, value: str) -> str:
        return "'" + value.replace("'", "''") + "'"

    def table(self, schema: str, name: str) -> str:
        return f"{self.quote(schema)}.{self.quote(name)}"

    def prepare(self, schema: str) -> None:
        """Makes the schema, and its table of positions."""
        if schema not in self._prepared and not self.existing(schema, POSITIONS):
            self.create_schema(schema)
            name, stamp = self.column_type("string", 1), self.column_type("string", 0)
            columns = f"name {name}, version bigint, stamp {stamp}, PRIMARY KEY (name)"
            self.execute(f"CREATE TABLE IF NOT EXISTS {self.table(schema, POSITIONS)} ({columns})")
        self._prepared.add(schema)

    def create_schema(self, schema: str) -> None:  # noqa: B027
        pass

    @abstractmethod
    def tables(self, schema: str, prefix: str) -> list[str]: ...

    @abstractmethod
    def existing(self, schema: str, name: str) -> Existing | None: ...

    @abstractmethod
    def stored(self, kind: str) -> str:
        """The type in which the database holds one of ours."""

    @abstractmethod
    def column_type(self, kind: str, key_columns: int) -> str:
        """`key_columns` is the size of the primary key, if the column is in it."""

    def holdable(self, cells: Cells, kind: str) -> Cells:
        """Rescues what the database can't hold."""
        return cells

    @abstractmethod
    def load(self, table: str, rows: pa.Table) -> None:
        """The database's quickest way in. The rows are in their stored types."""

    @abstractmethod
    def create(self, table: str, definitions: Sequence[str], key: Sequence[str], comment: str) -> str | None:
        """Returns a statement that adds the key, if that is quicker once the rows are in."""

    @abstractmethod
    def reshape(self, schema: str, name: str, types: dict[str, str], key: Sequence[str] | None) -> None:
        """Changes types, and the primary key unless None. With transactional DDL, the table is empty."""

    def update(self, table: str, staged: str, columns: dict[str, str], on: str) -> str:
        """SQL that sets columns of `t` to expressions of `s`."""
        values = ", ".join(f"{name} = {value}" for name, value in columns.items())
        return f"UPDATE {table} AS t SET {values} FROM {staged} AS s WHERE {on}"

    def delete(self, table: str, staged: str, on: str) -> str:
        return f"DELETE FROM {table} AS t USING {staged} AS s WHERE {on}"

    def equal_rows(self, columns: Sequence[str]) -> str:
        return " AND ".join(f"t.{name} {self.same} s.{name}" for name in columns)

    def as_time(self, name: str, kind: str, bound: str) -> tuple[str, str]:
        """SQL for a time column and for a window's edge, such that they compare."""
        return name, self.text(bound)
