"""Reads a table that is made of parts, each of which is one or more files."""

from __future__ import annotations

import json
import time
from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import IO

import pyarrow as pa

from sync_platform.model import types
from sync_platform.model.errors import SyncError
from sync_platform.model.names import short_hash
from sync_platform.model.selections import Read, Slice, Split
from sync_platform.model.tables import Column, Part, TableInfo
from sync_platform.model.values import arrow_type
from sync_platform.sources.base import Batch, Session, Survey
from sync_platform.sources.files import columnar, delimited
from sync_platform.sources.rows import printed_values
from sync_platform.storage.base import Entry, Store
from sync_platform.storage.local import LocalStore

READERS = {"parquet": columnar.read_parquet, "orc": columnar.read_orc, "csv": delimited.read_csv}
READERS |= {"jsonl": delimited.read_json_lines, "text": delimited.read_hive_text}
_CLOCK_SECONDS = 2.0
Files = tuple[Store, list[Entry]]


def is_hidden(path: str) -> bool:
    """As Hadoop has it: markers, checksums, and what a writer has not finished."""
    return any(name.startswith((".", "_")) for name in path.split("/"))


def read_file(store: Store, path: str, part: Part) -> Generator[pa.Table]:
    try:
        opened = store.open(path)
        file: IO[bytes] = open(opened, "rb") if isinstance(opened, str) else opened  # noqa: SIM115
    except FileNotFoundError:
        raise SyncError(f"{store.url}/{path} was removed during the run", "Run the job again.") from None
    with file:
        yield from READERS[part.format["type"]](file, f"{store.url}/{path}", part.format)


class PartSession(Session):
    @abstractmethod
    def files(self, part: Part) -> Files: ...

    def close(self) -> None:
        pass

    def _version(self, part: Part) -> str:
        store, entries = self.files(part)
        # An object store's times are whole seconds, so a file this new could change again and not show it.
        unsure = not isinstance(store, LocalStore) and any(
            e.modified > time.time() - _CLOCK_SECONDS for e in entries
        )
        return short_hash(repr((part.location, part.format, entries, unsure and time.time())), 16)

    def versions(self, table: TableInfo) -> dict[str, str]:
        return {part.name: self._version(part) for part in table.parts}

    def _size(self, part: Part) -> int:
        return sum(entry.size for entry in self.files(part)[1])

    def survey(self, table: TableInfo) -> Survey:
        return Survey(sum(map(self._size, table.parts)), row_size=1)

    def splits(self, table: TableInfo, size: int, split_size: int, by_key: bool) -> list[Split]:
        groups: list[list[str]] = []
        filled = split_size
        for part in table.parts:
            if filled >= split_size:
                groups.append([])
                filled = 0
            groups[-1].append(part.name)
            filled += self._size(part)
        return [Split(json.dumps(names)) for names in groups]

    def _chosen(self, read: Read) -> list[Part]:
        limits = [set(read.slice.parts)] if read.slice is not None else []
        limits += [set(json.loads(read.split.condition))] if read.split else []
        return [part for part in read.table.parts if all(part.name in names for names in limits)]

    def begin_copy(self, table: TableInfo) -> str:
        return short_hash(repr(self.versions(table)), 32)

    def witness(self, read: Read, copy: str, rows: int, checksum: int) -> str:
        return copy

    def unchanged(self, read: Read, copy: str, witness: str) -> bool:
        return witness == copy

    def _arrays(self, read: Read) -> Iterator[tuple[Part, list[pa.Array]]]:
        """The read's columns as the files have them."""
        for part in self._chosen(read):
            store, entries = self.files(part)
            constants = part.values | {str(read.table.part_column): part.name}
            for entry in entries:
                with closing(read_file(store, entry.path, part)) as tables:
                    for table in (table for table in tables if table.num_rows):
                        self.check(read.table, part, table.column_names)
                        yield part, [_column(table, column, constants) for column in read.columns]

    def check(self, table: TableInfo, part: Part, names: Sequence[str]) -> None:
        """Raises if a file has columns that must not be passed over."""

    def read(self, read: Read, copy: str | None = None, checksum: bool = False) -> Generator[Batch]:
        for _, arrays in self._arrays(read):
            yield Batch(
                [columnar.conform(array, c.type) for array, c in zip(arrays, read.columns, strict=True)]
            )

    def texts(
        self, read: Read, recent: Slice | None, mark: str | None, copy: str | None = None
    ) -> Generator[tuple[list[pa.Array], pa.Array]]:
        changed = set(recent.parts if recent else ())
        for part, arrays in self._arrays(read):
            texts = [
                printed_values(array.to_pylist()) if types.element(column.type) else columnar.printed(array)
                for array, column in zip(arrays, read.columns, strict=True)
            ]
            yield texts, pa.repeat(part.name in changed, len(texts[0]))


def _column(table: pa.Table, column: Column, constants: dict[str, str | None]) -> pa.Array:
    if column.name in constants:
        return pa.repeat(pa.scalar(constants[column.name], pa.string()), table.num_rows)
    names = table.column_names
    # Hive's names are in lower case, whatever its files have.
    alike = (name for name in names if name.lower() == column.name and column.native.startswith("hive "))
    name = column.name if column.name in names else next(alike, None)
    return (
        table[name].combine_chunks()
        if name is not None
        else pa.nulls(table.num_rows, arrow_type(column.type))
    )
