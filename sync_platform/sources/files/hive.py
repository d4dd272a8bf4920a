"""The tables of a Hive metastore. It is asked only when tables are listed, so a Spark task never calls it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from sync_platform.config.urls import Address
from sync_platform.model import types
from sync_platform.model.errors import SyncError, Unreachable
from sync_platform.model.names import short_hash
from sync_platform.model.tables import Column, Listing, Part, TableId, TableInfo
from sync_platform.sources.base import Source, SourceSetup
from sync_platform.sources.files.parts import Files, PartSession, is_hidden
from sync_platform.storage.base import Store
from sync_platform.storage.stores import open_store

PARTITION = "_sync_partition"
_KINDS = {
    "tinyint": "byte",
    "smallint": "short",
    "int": "integer",
    "bigint": "long",
    "timestamp": "timestamp_ntz",
}
_KINDS |= {name: name for name in ("float", "double", "boolean", "binary", "date", "string")}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_AT_ONCE = 1000
_TIMEOUT_MILLISECONDS = 120_000


def _kind(native: str, columnar: bool) -> str:
    if size := re.fullmatch(r"decimal\((\d+),(\d+)\)", native):
        return types.decimal(int(size[1]), int(size[2]))
    element = _KINDS.get(types.element(native) or "")
    if columnar and element and element != "timestamp_ntz":
        return f"array<{element}>"
    # In a text file, bytes are Base64.
    return "string" if native == "binary" and not columnar else _KINDS.get(native, "string")


def _format(table: Any, storage: Any) -> dict[str, str]:
    serde, given = (
        storage.serdeInfo.serializationLib or "",
        table.parameters | (storage.serdeInfo.parameters or {}),
    )
    known = {"names": json.dumps([column.name for column in table.sd.cols])}
    known |= {"skip": given.get("skip.header.line.count", "0")}
    is_text = "TextInputFormat" in (storage.inputFormat or "") and "skip.footer.line.count" not in given
    if serde.endswith(("ParquetHiveSerDe", "OrcSerde")):
        return known | {"type": "orc" if "Orc" in serde else "parquet"}
    if is_text and serde.endswith("LazySimpleSerDe") and "escape.delim" not in given:
        delimiter = given.get("field.delim") or given.get("serialization.format", "1")
        delimiter = chr(int(delimiter)) if delimiter.isdecimal() else delimiter
        return known | {
            "type": "text",
            "delimiter": delimiter,
            "null": given.get("serialization.null.format", "\\N"),
        }
    if is_text and serde.endswith("JsonSerDe"):
        return known | {"type": "jsonl"}
    raise SyncError(
        f"The table's format can't be read: {serde}", "Store it as Parquet, ORC, JSON or plain text."
    )


class HiveSource(Source):
    default_port = 9083
    modes, speaks_sql, has_parts = ("full", "incremental"), False, True

    def connect(self) -> HiveSession:
        return HiveSession(self.address, self.setup)


class HiveSession(PartSession):
    def __init__(self, address: Address, setup: SourceSetup) -> None:
        self._address = address
        self._setup = setup
        self._described: dict[TableId, TableInfo] = {}
        self._stores: dict[str, Store] = {}
        self._listed: dict[str, Files] = {}

    def identity(self) -> str:
        return "hive"

    @contextmanager
    def _metastore(self) -> Iterator[Any]:
        from pymetastore.hive_metastore.ThriftHiveMetastore import Client
        from thrift.protocol.TBinaryProtocol import TBinaryProtocol
        from thrift.Thrift import TException
        from thrift.transport import TSocket, TTransport

        socket = TSocket.TSocket(
            self._address.host or "localhost", self._address.port or HiveSource.default_port
        )
        socket.setTimeout(_TIMEOUT_MILLISECONDS)
        transport = TTransport.TBufferedTransport(socket)
        try:
            transport.open()
            yield Client(TBinaryProtocol(transport))
        except TTransport.TTransportException as error:
            remedy = "Check that it is up, the job's source.url, and that it needs no Kerberos."
            raise Unreachable(
                f"Can't connect to the metastore at {self._address}: {error}", remedy, True
            ) from None
        except TException as error:
            raise SyncError(f"The metastore said: {error.message}", "Check the job's source.url.") from None
        finally:
            transport.close()

    def list_tables(self, only: Sequence[TableId] | None = None) -> list[Listing]:
        """Two calls for a database, and two for a table with up to a thousand partitions."""
        self._described, listings = {}, []
        with self._metastore() as client:
            named = {table.schema for table in only} if only else {self._address.database} - {""}
            for database in sorted(named or client.get_all_databases()):
                names = (
                    [t.name for t in only if t.schema == database]
                    if only
                    else client.get_all_tables(database)
                )
                for start in range(0, len(names), _AT_ONCE):
                    for table in client.get_table_objects_by_name(database, names[start : start + _AT_ONCE]):
                        info = self._describe(client, table)
                        self._described[info.id] = info = replace(info, signature=short_hash(repr(info), 32))
                        listings.append(
                            Listing(
                                info.id, info.kind, info.signature, int(table.parameters.get("totalSize", 0))
                            )
                        )
        return listings

    def _describe(self, client: Any, table: Any) -> TableInfo:
        name = TableId(table.dbName, table.tableName)
        if "VIEW" in table.tableType:
            return TableInfo(name, "view", "", (), error="A Hive view has no files to copy")
        given = {key.lower(): value.lower() for key, value in table.parameters.items()}
        foreign = "table_type" in given or given.get("spark.sql.sources.provider") in (
            "delta",
            "hudi",
            "iceberg",
        )
        if foreign or "storage_handler" in given or given.get("transactional") == "true":
            return TableInfo(
                name, "table", "", (), error="The table has a log of its own, so its files are not its rows"
            )
        keys = [column.name for column in table.partitionKeys]
        try:
            layout = _format(table, table.sd)
            parts = [] if keys else [Part("all", table.sd.location, layout, {})]
            names = client.get_partition_names(name.schema, name.name, -1) if keys else []
            for start in range(0, len(names), _AT_ONCE):
                for found in client.get_partitions_by_names(
                    name.schema, name.name, names[start : start + _AT_ONCE]
                ):
                    pairs = list(zip(keys, found.values, strict=True))
                    label = "/".join(f"{key}={quote(value, safe=' :')}" for key, value in pairs)
                    values = {key: None if value == _NULL_PARTITION else value for key, value in pairs}
                    parts.append(Part(label, found.sd.location, _format(table, found.sd), values))
        except SyncError as error:
            return TableInfo(name, "table", "", (), error=str(error))
        columnar = layout["type"] in ("parquet", "orc")
        columns = [
            Column(c.name, _kind(c.type, columnar), f"hive {c.type}")
            for c in (*table.sd.cols, *table.partitionKeys)
        ]
        columns.append(Column(PARTITION, "string", "string"))
        ordered = tuple(sorted(parts, key=lambda part: part.name))
        return TableInfo(
            name, "table", "", tuple(columns), (), (PARTITION,), parts=ordered, part_column=PARTITION
        )

    def reflect(self, listings: Sequence[Listing]) -> list[TableInfo]:
        return [self._described[listing.id] for listing in listings if listing.id in self._described]

    def files(self, part: Part) -> Files:
        if part.location not in self._listed:
            match = re.fullmatch(r"(?:file:(?://)?|(\w+://[^/]*))?/(.*?)/?", part.location)
            if match is None:
                raise SyncError(
                    f"{part.location} is not a place that can be read", "Use a path, s3a:// or hdfs://."
                )
            root, folder = match[1] or "/", match[2]
            if root not in self._stores:
                self._stores[root] = open_store(root, self._setup.storage_options, self._setup.base)
            entries = self._stores[root].walk(folder)
            shown = [
                entry for entry in entries if entry.size and not is_hidden(entry.path[len(folder) + 1 :])
            ]
            self._listed[part.location] = self._stores[root], shown
        return self._listed[part.location]
