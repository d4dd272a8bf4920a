"""A folder of Parquet, CSV and JSON Lines files. Each file or folder directly in it is a table."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from urllib.parse import unquote

from sync_platform.config.binding import nearest
from sync_platform.config.urls import Address
from sync_platform.model import types
from sync_platform.model.errors import ConfigError, SyncError, Unreachable
from sync_platform.model.names import short_hash
from sync_platform.model.tables import Column, Listing, Part, TableId, TableInfo
from sync_platform.sources.base import Source, SourceSetup
from sync_platform.sources.files.columnar import kind_for
from sync_platform.sources.files.parts import Files, PartSession, is_hidden, read_file
from sync_platform.storage.base import Entry
from sync_platform.storage.local import LocalStore
from sync_platform.storage.stores import open_store

SCHEMA, FILE = "files", "_sync_file"
_SUFFIXES = {
    "parquet": "parquet",
    "csv": "csv",
    "tsv": "csv",
    "jsonl": "jsonl",
    "ndjson": "jsonl",
    "json": "jsonl",
}
_OPTIONS = ("delimiter", "encoding", "skip-lines")
_WIDTHS = ("byte", "short", "integer", "long")


def _stem_and_format(name: str) -> tuple[str, str | None]:
    stem, _, suffix = (name[:-3] if name.lower().endswith(".gz") else name).rpartition(".")
    return stem, _SUFFIXES.get(suffix.lower())


def _wider(one: str, other: str) -> str:
    if one in _WIDTHS and other in _WIDTHS:
        return max(one, other, key=_WIDTHS.index)
    return one if one == other else "double" if {one, other} <= types.FLOATS else "string"


class FileSource(Source):
    modes, speaks_sql, has_parts = ("full", "incremental"), False, True

    def __init__(self, address: Address, setup: SourceSetup) -> None:
        super().__init__(address, setup)
        for name in setup.options.keys() - _OPTIONS:
            raise ConfigError(f"{name!r} is not an option for files", nearest(name, _OPTIONS))
        if not setup.options.get("skip-lines", "0").isdecimal():
            raise ConfigError(
                "The option skip-lines is not a number", ("Give how many lines are above the header.")
            )
        if len(setup.options.get("delimiter", ",").replace("\\t", "\t")) != 1:
            raise ConfigError("The option delimiter is not one character", "Write a tab as \\t.")
        self.store = open_store(address.verbatim, setup.storage_options, setup.base)

    @property
    def server(self) -> str:
        return self.store.url

    def local_paths(self) -> list[str]:
        return [self.store.url] if isinstance(self.store, LocalStore) else []

    def connect(self) -> FileSession:
        if isinstance(self.store, LocalStore) and not self.store.exists("."):
            raise Unreachable(f"There is no folder at {self.store.url}", "Check the job's source.url.")
        return FileSession(self)


class FileSession(PartSession):
    def __init__(self, source: FileSource) -> None:
        self._store = source.store
        self._options = dict(source.setup.options)
        self._listed: dict[TableId, list[Entry]] = {}
        self._known: dict[tuple[str, str], tuple[Column, ...]] = {}

    def identity(self) -> str:
        return self._store.url.rpartition("/")[2]

    def list_tables(self, only: Sequence[TableId] | None = None) -> list[Listing]:
        self._listed = {}
        for entry in (entry for entry in self._store.walk("") if not is_hidden(entry.path)):
            top, in_folder, _ = entry.path.partition("/")
            stem, known = _stem_and_format(entry.path.rpartition("/")[2])
            if in_folder or known:
                self._listed.setdefault(TableId(SCHEMA, top if in_folder else stem), []).append(entry)
        return [
            Listing(table, "table", short_hash(repr(entries), 32), sum(entry.size for entry in entries))
            for table, entries in self._listed.items()
            if (only is None or table in only) and any(_stem_and_format(entry.path)[1] for entry in entries)
        ]

    def remember(self, tables: Sequence[TableInfo]) -> None:
        self._known = {(part.name, part.version): part.columns for table in tables for part in table.parts}

    def reflect(self, listings: Sequence[Listing]) -> list[TableInfo]:
        return [self._describe(listing) for listing in listings]

    def _describe(self, listing: Listing) -> TableInfo:
        info = TableInfo(listing.id, "table", listing.signature, (), part_column=FILE)
        try:
            parts = tuple(map(self._part, self._listed[listing.id]))
        except SyncError as error:
            return replace(info, error=str(error))
        if not any(part.columns for part in parts):
            return replace(info, error="The table's files are empty, as a failed export leaves them")
        kinds: dict[str, str] = {}
        for column in (column for part in parts for column in part.columns):
            if column.type:
                kinds[column.name] = _wider(kinds.get(column.name) or column.type, column.type)
            kinds.setdefault(column.name, "")
        kinds |= {name: "string" for part in parts for name in part.values if name not in kinds} | {
            FILE: "string"
        }
        columns = tuple(Column(name, kind or "string", kind or "string") for name, kind in kinds.items())
        return replace(info, columns=columns, indexed=(FILE,), parts=parts)

    def _part(self, entry: Entry) -> Part:
        if (kind := _stem_and_format(entry.path)[1]) is None:
            remedy = "Move it away, or start its name with _ or a dot."
            raise SyncError(f"{self._store.url}/{entry.path} is not Parquet, CSV or JSON Lines", remedy)
        folders = (folder.partition("=") for folder in entry.path.split("/")[1:-1])
        values: dict[str, str | None] = {
            unquote(name): unquote(value) for name, found, value in folders if found
        }
        part = Part(entry.path, entry.path, self._options | {"type": kind}, values, json.dumps(entry[1:]))
        if (columns := self._known.get((part.name, part.version))) is None:
            # Only JSON Lines must be read to its end to know its columns.
            with closing(read_file(self._store, entry.path, part)) as tables:
                fields = {
                    f.name: f.type for t in islice(tables, None if kind == "jsonl" else 1) for f in t.schema
                }
            columns = tuple(
                Column(name, "" if str(arrow) == "null" else kind_for(arrow), "")
                for name, arrow in fields.items()
                if name
            )
        names = {column.name for column in columns}
        return replace(part, columns=columns, values={k: v for k, v in values.items() if k not in names})

    def files(self, part: Part) -> Files:
        return self._store, [Entry(part.location, *json.loads(part.version))]

    def check(self, table: TableInfo, part: Part, names: Sequence[str]) -> None:
        if not set(names) <= {"", *(column.name for column in part.columns)}:
            raise SyncError(f"{part.name} got new columns during the run", "Run the job again.")
