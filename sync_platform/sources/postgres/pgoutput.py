"""Decodes version 1 of `pgoutput`. Rows are gathered whole, and cut into columns many at a time."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from sync_platform.model.changes import DELETE, MOVE, UPSERT, Changes, Notice
from sync_platform.model.errors import Damaged
from sync_platform.model.tables import TableId
from sync_platform.sources.log import Wanted

_EPOCH = 946_684_800_000_000
"""PostgreSQL counts microseconds from the year 2000."""
_BEGIN, _COMMIT, _RELATION, _INSERT, _UPDATE, _DELETE, _TRUNCATE, _NEW = b"BCRIUDTN"
_NULL, _UNCHANGED, _TEXT = b"nut"
_ROW_OVERHEAD = 60
_MALFORMED = (ValueError, IndexError, KeyError, struct.error)


def _malformed() -> Damaged:
    return Damaged(
        "PostgreSQL sent a change that can't be decoded", "Report this, with the server's version."
    )


@dataclass
class _Relation:
    table: TableId
    names: list[str]
    wanted: Wanted | None
    rows: list[bytes] = field(default_factory=list)
    operations: bytearray = field(default_factory=bytearray)
    times: list[int] = field(default_factory=list)

    def take(self) -> Changes:
        assert self.wanted
        data = b"".join([*self.rows, bytes(5)])
        ends = np.cumsum(np.fromiter(map(len, self.rows), np.int64, len(self.rows)))
        places = np.concatenate([[0], ends[:-1]])
        octets = np.frombuffer(data, np.uint8)
        lengths = np.ndarray((len(data) - 3,), ">u4", data, strides=(1,))
        operations = np.frombuffer(bytes(self.operations), np.int8)
        edges, evens = np.zeros(2 * len(ends) + 1, np.int64), np.arange(1, 2 * len(ends), 2)
        columns, absent = {}, {}
        for name in self.names:
            kinds = octets[places]
            filled, unchanged = kinds == _TEXT, kinds == _UNCHANGED
            edges[1::2] = starts = places + 1 + 4 * filled
            edges[2::2] = places = starts + lengths[places + 1] * filled
            if (places > ends).any() or not (filled | unchanged | (kinds == _NULL)).all():
                raise _malformed()
            if name not in self.wanted.left_out:
                # Every other value of this array is what lies between two of the column's.
                buffers = [None, pa.py_buffer(edges), pa.py_buffer(data)]
                pieces = pa.Array.from_buffers(pa.large_binary(), len(edges) - 1, buffers)
                columns[name] = pieces.take(pa.array(evens, mask=~filled)).cast(pa.string())
                # An old row has NULL for whatever is not part of the replica identity.
                if (missing := unchanged | (~filled & (operations != UPSERT))).any():
                    absent[name] = pa.array(missing)
        if (places != ends).any():
            raise _malformed()
        changes = Changes(self.table, pa.array(operations), pa.array(self.times, pa.int64()), columns, absent)
        self.rows, self.operations, self.times = [], bytearray(), []
        return changes


def _values(message: bytes, place: int) -> tuple[list[bytes], int]:
    """A row's values, each with its kind and length, and where the row ends."""
    values, place, count = [], place + 2, int.from_bytes(message[place : place + 2])
    for _ in range(count):
        size = 5 + int.from_bytes(message[place + 1 : place + 5]) if message[place] == _TEXT else 1
        values.append(message[place : place + size])
        place += size
    return values, place


class Decoder:
    def __init__(self) -> None:
        self.tables: Mapping[TableId, Wanted] = {}
        self.in_transaction = False
        self.committed = 0
        """The end of the last commit."""
        self.size = 0
        """About how many bytes wait for `drain`."""
        self._relations: dict[bytes, _Relation] = {}
        self._ready: list[Changes | Notice] = []
        self._time = 0

    def want(self, tables: Mapping[TableId, Wanted]) -> None:
        self.tables = tables
        for relation in self._relations.values():
            relation.wanted = tables.get(relation.table)

    def feed(self, message: bytes) -> None:
        try:
            kind = message[0]
            if kind in (_INSERT, _UPDATE, _DELETE):
                relation = self._relations[message[1:5]]
                if relation.wanted is None:
                    return
                self.size += len(message) + _ROW_OVERHEAD
                if kind == _UPDATE and message[5] != _NEW:
                    self._update(relation, message)
                else:
                    relation.rows.append(message[8:])
                    relation.operations.append(DELETE if kind == _DELETE else UPSERT)
                    relation.times.append(self._time)
            elif kind == _BEGIN:
                self.in_transaction = True
                self._time = min(struct.unpack_from(">q", message, 9)[0] + _EPOCH, 2**63 - 1)
            elif kind == _COMMIT:
                self.in_transaction = False
                (self.committed,) = struct.unpack_from(">Q", message, 10)
            elif kind == _RELATION:
                self._relation(message)
            elif kind == _TRUNCATE:
                for place in range(6, len(message), 4):
                    if (relation := self._relations[message[place : place + 4]]).wanted:
                        self._flush(relation)
                        self._ready.append(Notice(relation.table, "truncated", self._time))
        except _MALFORMED:
            raise _malformed() from None

    def _update(self, relation: _Relation, message: bytes) -> None:
        """One that comes with the old row, or with its key."""
        assert relation.wanted
        old, place = _values(message, 6)
        new, _ = _values(message, place + 1)
        new = [was if now == b"u" and was != b"n" else now for was, now in zip(old, new, strict=True)]
        key = relation.wanted.key
        moved = any(
            was != now for name, was, now in zip(relation.names, old, new, strict=True) if name in key
        )
        for operation, values in [(MOVE, old)] * moved + [(UPSERT, new)]:
            relation.rows.append(b"".join(values))
            relation.operations.append(operation)
            relation.times.append(self._time)

    def _relation(self, message: bytes) -> None:
        schema, name, rest = message[5:].split(b"\0", 2)
        names, place = [], 3
        for _ in range(int.from_bytes(rest[1:3])):
            end = rest.index(0, place + 1)
            names.append(rest[place + 1 : end].decode())
            place = end + 9
        table, old = TableId(schema.decode(), name.decode()), self._relations.get(message[1:5])
        if old and (old.table, old.names) == (table, names):
            return
        # Another relation may have had this name, and its rows come first.
        for earlier in self._relations.values():
            if earlier.rows and (earlier is old or earlier.table == table):
                self._flush(earlier)
        self._relations[message[1:5]] = _Relation(table, names, self.tables.get(table))

    def _flush(self, relation: _Relation) -> None:
        if relation.rows:
            try:
                self._ready.append(relation.take())
            except _MALFORMED:
                raise _malformed() from None

    def drain(self) -> list[Changes | Notice]:
        for relation in self._relations.values():
            self._flush(relation)
        ready, self._ready, self.size = self._ready, [], 0
        return ready
