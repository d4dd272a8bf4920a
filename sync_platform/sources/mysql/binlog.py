"""Turns the binlog's events into changes, and keeps track of the position between transactions."""

from __future__ import annotations

import json
import re
import struct
import uuid
import zlib
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field

from sync_platform.model.changes import DELETE, MOVE, UPSERT, Changes, Notice
from sync_platform.model.errors import Damaged, Gap
from sync_platform.model.tables import TableId
from sync_platform.sources.log import Wanted
from sync_platform.sources.mysql import statements
from sync_platform.sources.mysql.row_events import Described, TableMap, Unreadable, table_of

_HEADER = struct.Struct("<IBIIIH")
_QUERY, _ROTATE, _FORMAT, _XID, _LOAD, _TABLE_MAP, _INCIDENT, _XA_PREPARE, _PAYLOAD = (
    2,
    4,
    15,
    16,
    18,
    19,
    26,
    38,
    40,
)
_GTID, _ANONYMOUS, _TAGGED, _MARIADB_GTID, _COMPRESSED_QUERY = 33, 34, 42, 162, 165
_ROWS = {23: UPSERT, 24: MOVE, 25: DELETE, 30: UPSERT, 31: MOVE, 32: DELETE}
_UNREAD_ROWS = (39, *range(166, 172))
_HEARTBEATS = (27, 41)
_ARTIFICIAL = 0x20
_VALUE_OVERHEAD = 40
_MALFORMED = (ValueError, IndexError, KeyError, OverflowError, TypeError, struct.error, zlib.error)


@dataclass
class Place:
    server: str
    file: str
    offset: int
    born: int = 0
    """When the file was begun, which tells it from another of its name."""
    gtids: dict[str, str] | None = None
    """The last transaction of each server, or for MariaDB of each domain. None when they aren't in use."""

    @classmethod
    def parse(cls, text: str) -> Place:
        return cls(**json.loads(text))

    def __str__(self) -> str:
        return json.dumps(asdict(self))

    @property
    def order(self) -> tuple[int, str, int]:
        return len(self.file), self.file, self.offset


@dataclass(frozen=True)
class Cascade:
    """A foreign key's action, which changes the child's rows without a word in the log."""

    children: frozenset[TableId]
    columns: tuple[str, ...] | None
    """Those whose update sets it off. None is a delete."""


@dataclass(frozen=True)
class Catalog:
    columns: Mapping[TableId, Mapping[str, Described]]
    cascades: Mapping[TableId, list[Cascade]]


@dataclass
class _Pending:
    map: TableMap
    rows: list[list[bytes | None]] = field(default_factory=list)
    operations: bytearray = field(default_factory=bytearray)
    times: list[int] = field(default_factory=list)


class Decoder:
    def __init__(
        self, place: Place, tables: Mapping[TableId, Wanted], catalog: Catalog, checksum: bool
    ) -> None:
        self.place = place
        """After the last event that was not inside a transaction."""
        self.between = True
        self.size = 0
        self.saw_definitions = False
        self._tables = tables
        self._catalog = catalog
        self._trailer = 4 * checksum
        self._open = self._wrapped = False
        self._last = self._time = 0
        self._gtid: tuple[str, str] | None = None
        self._known: dict[bytes, TableMap | None] = {}
        self._maps: dict[bytes, TableMap | None] = {}
        self._pending: dict[TableId, _Pending] = {}
        self._touched: set[TableId] = set()
        self._rewritten: set[TableId] = set()
        self._ready: list[Changes | Notice] = []

    def feed(self, event: bytes) -> None:
        try:
            self._feed(event)
        except _MALFORMED:
            raise Damaged(
                f"An event after {self.place.file}:{self.place.offset} can't be decoded",
                "Report this, with the server's version.",
            ) from None

    def _feed(self, event: bytes) -> None:
        seconds, kind, server, _, end, flags = _HEADER.unpack_from(event)
        if kind == _FORMAT:
            if self.place.born not in (0, seconds):
                raise Gap(f"The binlog was reset: {self.place.file} is not the file that it was")
            self.place.born, self._trailer = seconds, 4 * bool(event[-5])
        elif self._trailer and zlib.crc32(event[:-4]) != int.from_bytes(event[-4:], "little"):
            raise ValueError("bad checksum")
        body = event[_HEADER.size : len(event) - self._trailer]
        if kind in _ROWS:
            self._rows(kind, body)
        elif kind == _TABLE_MAP:
            self._table_map(body)
        elif kind in (_GTID, _ANONYMOUS, _TAGGED, _MARIADB_GTID):
            self._begin(kind, body, server, seconds)
        elif kind in (_XID, _XA_PREPARE):
            self._commit()
        elif kind in (_QUERY, _LOAD, _COMPRESSED_QUERY):
            self._query(kind, body)
        elif kind in _UNREAD_ROWS:
            if found := self._maps[body[:6]]:
                self._rewrite([found.table], "Rows were logged compressed, or as partial JSON")
        elif kind in (_INCIDENT, _PAYLOAD):
            self._rewrite(self._tables, "The binlog has an incident or a compressed transaction")
            self._commit()
        elif kind == _ROTATE:
            if (name := body[8:].decode()) != self.place.file:
                self.place.file, self.place.offset, self.place.born = (
                    name,
                    int.from_bytes(body[:8], "little"),
                    0,
                )
            # A transaction never spans files, so one that is open was cut off by a crash.
            self._rewrite(self._touched, "The binlog ends inside a transaction")
            self._gtid, self._last, self._wrapped = None, 0, False
            self._commit()
            return
        if end and not flags & _ARTIFICIAL and kind not in _HEARTBEATS:
            # Offsets have 32 bits. A file that outgrows them ends with that transaction.
            self._wrapped, self._last = self._wrapped or end < self._last, end
            self.between = self.between and not self._wrapped
            if self.between:
                self.place.offset = max(self.place.offset, end)

    def _begin(self, kind: int, body: bytes, server: int, seconds: int) -> None:
        self.between, self._time, self._gtid = False, seconds * 1_000_000, None
        if kind == _MARIADB_GTID:
            number, domain, flags = struct.unpack_from("<QIB", body)
            self._gtid, self._open = (str(domain), f"{domain}-{server}-{number}"), not flags & 1
        elif kind == _GTID:
            self._gtid = (body[1:17].hex(), str(int.from_bytes(body[17:25], "little")))
        else:
            self.place.gtids = None

    def _commit(self) -> None:
        self.between, self._open = True, False
        self._touched.clear()
        self._maps.clear()
        if self._gtid and self.place.gtids is not None:
            origin, number = self._gtid
            self.place.gtids[origin] = number

    def _query(self, kind: int, body: bytes) -> None:
        schema_size, _, variables = struct.unpack_from("<BHH", body, 8)
        start = (26 if kind == _LOAD else 13) + variables
        schema, text = body[start : start + schema_size], body[start + schema_size + 1 :]
        if kind == _COMPRESSED_QUERY:
            text = zlib.decompress(text[1 + (text[0] & 7) :])
        if text == b"BEGIN" or text.startswith(b"XA START"):
            self.between, self._open = False, True
            return
        statement = text.decode(errors="replace")
        if statement.startswith(("ROLLBACK", "XA ROLLBACK")):
            self._rewrite(
                self._tables if statement[0] == "X" else self._touched, "Logged rows were rolled back"
            )
        elif statement != "COMMIT":
            self.saw_definitions = True
            truncated, changed = statements.affected(statement, schema.decode(errors="replace"), self._tables)
            for table in truncated:
                self._flush(table)
                self._ready.append(Notice(table, "truncated", self._time))
            self._rewrite(changed, "A statement changed the table, and the log doesn't have its rows")
            self._open = self._open or bool(re.search(r"(?s)^CREATE TABLE.*START TRANSACTION$", statement))
        if not self._open or statement in ("COMMIT", "ROLLBACK"):
            self._commit()

    def _rewrite(self, tables: Collection[TableId], reason: str) -> None:
        for table in [table for table in tables if table in self._tables and table not in self._rewritten]:
            # Once is enough until the next drain: a copy is taken after that, and has all of this.
            self._rewritten.add(table)
            self._pending.pop(table, None)
            self._ready.append(Notice(table, "rewritten", self._time, reason))

    def _table_map(self, body: bytes) -> None:
        if (definition := body[8:]) not in self._known:
            table, _ = table_of(body)
            self._known[definition] = None
            if table in self._tables or table in self._catalog.cascades:
                try:
                    self._known[definition] = TableMap(body)
                except Unreadable as error:
                    del self._known[definition]
                    self._unreadable(table, error)
        self._maps[body[:6]] = self._known.get(definition)

    def _unreadable(self, table: TableId, error: Unreadable) -> None:
        children = [child for cascade in self._catalog.cascades.get(table, ()) for child in cascade.children]
        self._rewrite([table, *children], str(error))

    def _rows(self, kind: int, body: bytes) -> None:
        if (found := self._maps.get(body[:6])) is None:
            return
        table, operation = found.table, _ROWS[kind]
        start = 8 + (int.from_bytes(body[8:10], "little") if kind >= 30 else 0)
        try:
            rows = found.rows(body, start, 2 if operation == MOVE else 1)
        except Unreadable as error:
            self._unreadable(table, error)
            return
        for cascade in self._catalog.cascades.get(table, ()):
            moved = operation == MOVE and cascade.columns and any(_moves(found, rows, cascade.columns))
            if moved or (operation == DELETE and cascade.columns is None):
                self._rewrite(
                    cascade.children, f"A foreign key cascaded from {table}, which the log leaves out"
                )
        if table not in self._tables or table in self._rewritten:
            return
        self._touched.add(table)
        if table not in self._pending or self._pending[table].map is not found:
            self._flush(table)
            self._pending[table] = _Pending(found)
        pending, before = self._pending[table], len(self._pending[table].rows)
        if operation == MOVE:
            for n, moved in enumerate(_moves(found, rows, self._tables[table].key)):
                pending.rows += rows[2 * n + (not moved) : 2 * n + 2]
                pending.operations += bytes((MOVE, UPSERT) if moved else (UPSERT,))
        else:
            pending.rows += rows
            pending.operations += bytes([operation]) * len(rows)
        added = len(pending.rows) - before
        pending.times += [self._time] * added
        self.size += len(body) + added * len(found.names) * _VALUE_OVERHEAD

    def _flush(self, table: TableId) -> None:
        if (pending := self._pending.pop(table, None)) and pending.rows:
            left_out = self._tables[table].left_out
            wanted = {
                name: c for name, c in self._catalog.columns.get(table, {}).items() if name not in left_out
            }
            try:
                self._ready.append(
                    pending.map.changes(pending.rows, bytes(pending.operations), pending.times, wanted)
                )
            except _MALFORMED:
                self._rewrite([table], "Logged rows don't fit the table's columns as they are now")

    def drain(self) -> list[Changes | Notice]:
        for table in list(self._pending):
            self._flush(table)
        ready, self._ready, self.size = self._ready, [], 0
        self._rewritten.clear()
        return ready


def _moves(found: TableMap, rows: list[list[bytes | None]], columns: Collection[str]) -> list[bool]:
    """For each pair of an old and a new row, whether one of the columns differs."""
    places = [n for n, name in enumerate(found.names) if name in columns]
    if len(places) == 1:
        return [old[places[0]] != new[places[0]] for old, new in zip(rows[::2], rows[1::2], strict=True)]
    return [any(old[n] != new[n] for n in places) for old, new in zip(rows[::2], rows[1::2], strict=True)]


def gtid_set(gtids: Mapping[str, str]) -> str:
    """As MySQL spells it."""
    return ",".join(f"{uuid.UUID(origin)}:1-{last}" for origin, last in gtids.items())
