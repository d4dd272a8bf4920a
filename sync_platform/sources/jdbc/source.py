"""The JDBC source."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from sync_platform.config.urls import Address
from sync_platform.model import types
from sync_platform.model.errors import ConfigError, ConnectionsExhausted, SyncError, Unreachable
from sync_platform.model.names import short_hash
from sync_platform.model.tables import Column, Listing, TableId, TableInfo, TableKind
from sync_platform.model.values import Cells
from sync_platform.sources.base import Source, SourceSetup
from sync_platform.sources.jdbc import host, jars
from sync_platform.sources.jdbc.presets import PRESETS, Preset
from sync_platform.sources.portable import PortableSession
from sync_platform.sources.sql import SqlSession

_KINDS: dict[str, TableKind] = dict.fromkeys(("TABLE", "BASE TABLE", "PARTITIONED TABLE"), "table")
_KINDS |= dict.fromkeys(("VIEW", "MATERIALIZED VIEW", "FOREIGN TABLE"), "view")
_FULL = re.compile(
    r"(?i)too many c|max_user_connections|remaining connection slots|ORA-(00018|00020|12516|12519)"
)
_PASSING_STATES = ("08", "40", "57P", "HYT", "90067")
_PARTITIONS = (
    "SELECT nspname, relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relispartition"
)


class JdbcSource(Source):
    def __init__(self, address: Address, setup: SourceSetup) -> None:
        if not setup.jars or not address.verbatim:
            raise ConfigError(
                "A JDBC source needs a jdbc: URL and its driver", "Add `jars: [group:artifact:version]`."
            )
        super().__init__(address, setup)
        (setup.home / "spark").mkdir(mode=0o700, parents=True, exist_ok=True)
        self.preset = PRESETS.get(address.driver, Preset)()
        self._jars = jars.resolve(setup.jars, setup.base, setup.home, setup.connectors.repositories)
        if not self._jars.drivers and "driver" not in setup.options:
            raise ConfigError(
                "None of the jars declares a JDBC driver", "Name its class in `options: {driver: ...}`."
            )

    @property
    def server(self) -> str:
        if not self.address.host:
            return str(self.address)
        return f"{super().server.rpartition(':')[0]}:{self.address.port or self.preset.port}"

    def attachments(self) -> list[str]:
        return list(self._jars.paths)

    def connect(self) -> JdbcSession:
        address, connectors, options = self.address, self.setup.connectors, dict(self.setup.options)
        drivers = options.pop("driver", None) or "\n".join(self._jars.drivers)
        login = {
            name: value for name, value in (("user", address.user), ("password", address.password)) if value
        }
        properties = [word for pair in (self.preset.properties | options | login).items() for word in pair]
        paths, idle = (
            "\n".join(map(_on_this_machine, self._jars.paths)),
            round(connectors.idle_minutes * 60_000),
        )
        link = host.attach(self.setup.home, connectors.memory)
        try:
            link.rows(
                "open", self._jars.fingerprint, paths, str(idle), address.verbatim, drivers, *properties
            )
            return JdbcSession(link, self.preset, address)
        except host.DriverError as error:
            link.close()
            state, text = error.args
            cause = f"Can't connect to {address}: {' '.join(text.split())}"
            if _FULL.search(text):
                raise ConnectionsExhausted(cause, "Lower source.max-connections.", True) from None
            passing = state.startswith(_PASSING_STATES) and not re.search("(?i)password|denied|login", text)
            raise Unreachable(cause, "Check that the server is up, and the job's source.", passing) from None
        except OSError as error:
            link.close()
            raise _lost(error) from None


def _lost(error: OSError) -> SyncError:
    return SyncError(
        f"The connector host was lost ({error})", "If it is again, raise connectors.memory.", True
    )


def _on_this_machine(path: str) -> str:
    if os.path.exists(path):
        return path
    from pyspark import SparkFiles

    return SparkFiles.get(os.path.basename(path))


class JdbcSession(PortableSession):
    def __init__(self, link: host.Link, preset: Preset, address: Address) -> None:
        self._link = link
        self._preset = preset
        self._address = address
        self._described: dict[TableId, TableInfo] = {}
        ((mark, catalog, self._escape),) = link.rows("about")
        self._mark, self._catalog = (mark or "").strip(), catalog or ""
        for statement in preset.setup:
            link.rows("execute", statement, "", "0")

    def close(self) -> None:
        # The answer means that the database has its connection back.
        with suppress(OSError, ValueError, host.DriverError):
            if not self._link.busy:
                self._link.rows("close")
        self._link.close()

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except host.DriverError as error:
            state, text = error.args
            passing = state.startswith(_PASSING_STATES)
            remedy = (
                "Run the job again."
                if passing
                else "Check the table, and its `where` or `query` if it has one."
            )
            raise SyncError(f"The database said: {' '.join(text.split())[:500]}", remedy, passing) from None
        except OSError as error:
            raise _lost(error) from None

    def _rows(self, *words: str) -> list[tuple[Any, ...]]:
        with self._errors():
            return self._link.rows(*words)

    def _texts(self, sql: str) -> list[tuple[Any, ...]]:
        return self._rows("query", sql, "", "0")

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """For counts, and the bounds of integer keys."""
        return [tuple(None if text is None else int(text) for text in row) for row in self._texts(sql)]

    def quote(self, name: str) -> str:
        return self._mark + (name.replace(self._mark, self._mark * 2) if self._mark else name) + self._mark

    def table(self, table: TableInfo) -> str:
        return super().table(table) if table.id.schema or table.query else self.quote(table.id.name)

    def literal(self, column: Column, text: str) -> str:
        if column.type in types.TIMES:
            return self._preset.time(column, text)
        return str(Decimal(text)) if types.is_number(column.type) else self._preset.text(text)

    def valueless(self, cursor: Column, unheld: bool) -> str:
        kind = SqlSession if self._preset.has_infinite_times else PortableSession
        return kind.valueless(self, cursor, unheld)

    def identity(self) -> str:
        return f"{self._address.driver}:{self._catalog}"

    def list_tables(self, only: Sequence[TableId] | None = None) -> list[Listing]:
        """In three calls, however many tables there are, where the database has a preset."""
        schemas, preset = {table.schema for table in only or ()}, self._preset
        literal = re.sub(r"[_%]", lambda match: (self._escape or "") + match[0], min(schemas, default=""))
        scope = (self._catalog, literal if len(schemas) == 1 else "", "%")
        kinds = {
            table: _KINDS[kind.upper()]
            for catalog, schema, name, kind, *_ in self._rows("tables", *scope)
            if (kind or "").upper() in _KINDS
            and not re.fullmatch(
                preset.system_schemas, (table := TableId(schema or catalog or "", name)).schema.lower()
            )
        }
        if self._address.driver == "postgresql":
            kinds |= {
                table: "partition" for row in self._texts(_PARTITIONS) if (table := TableId(*row)) in kinds
            }
        kinds = kinds if only is None else {table: kinds[table] for table in only if table in kinds}
        columns, keys = self._columns(scope), self._keys(list(kinds))
        self._described = {
            # Indexes are not asked for, since that takes a call for each table.
            table: TableInfo(table, kind, signature, own, key, tuple(column.name for column in own))
            for table, kind in kinds.items()
            for own, key in [(tuple(columns[table]), tuple(keys[table]))]
            for signature in [short_hash(repr((own, key)), 32)]
        }
        return [Listing(info.id, info.kind, info.signature) for info in self._described.values()]

    def _columns(self, scope: Sequence[str]) -> dict[TableId, list[Column]]:
        columns: dict[TableId, list[Column]] = defaultdict(list)
        if self._preset.columns:
            for schema, table, name, native, nullable in self._texts(self._preset.columns):
                kind, native = self._preset.column(0, native, 0, 0)
                columns[TableId(schema, table)].append(Column(name, kind, native, nullable != "NO"))
            return columns
        for row in self._rows("columns", *scope):
            catalog, schema, table, name, code, native, precision, _, scale, _, nullable = row[:11]
            kind, native = self._preset.column(int(code), native, int(precision or 0), int(scale or 0))
            columns[TableId(schema or catalog or "", table)].append(
                Column(name, kind, native, nullable != "0")
            )
        return columns

    def _keys(self, tables: Sequence[TableId]) -> dict[TableId, list[str]]:
        keys: dict[TableId, list[str]] = defaultdict(list)
        for schema, table, column in self._texts(self._preset.keys) if self._preset.keys else ():
            keys[TableId(schema, table)].append(column)
        for table in () if self._preset.keys else tables:
            rows = self._rows("keys", self._catalog, table.schema, table.name)
            keys[table] = [row[3] for row in sorted(rows, key=lambda row: int(row[4]))]
        return keys

    def reflect(self, listings: Sequence[Listing]) -> list[TableInfo]:
        return [self._described[listing.id] for listing in listings if listing.id in self._described]

    def describe_query(self, query: str) -> tuple[Column, ...]:
        rows = self._rows("describe", f"SELECT * FROM ({query}\n) q WHERE 1=0", "", "0")
        return tuple(
            Column(name, *self._preset.column(int(code), native, int(precision), int(scale)))
            for name, code, native, precision, scale in rows
        )

    def cells(self, array: pa.Array, column: Column) -> Cells:
        return self._preset.cells(array, column)

    def select(
        self, columns: Sequence[Column], extras: Sequence[str], rest: str
    ) -> Generator[list[pa.Array]]:
        selected = [self._preset.select(column, self.quote(column.name)) for column in columns]
        selected += [(extra, "s") for extra in extras]
        # Names of their own, or an ORDER BY would take a converted column for the table's.
        names = ", ".join(f"{sql} AS sync_{n}" for n, (sql, _) in enumerate(selected))
        getters = "".join(getter for _, getter in selected)
        with self._errors():
            for arrays in self._link.batches(
                "query", f"SELECT {names} {rest}", getters, str(self._preset.fetch_size)
            ):
                yield [
                    a if getter == "b" else a.cast(pa.string())
                    for a, getter in zip(arrays, getters, strict=True)
                ]
