"""The lines of a Delta commit, as the protocol spells them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from sync_platform.model import types
from sync_platform.model.positions import RESCUED, Field, Staged, Stamp

APPLICATION = "sync_platform"
OWNER_PROPERTY = "sync_platform.owner"
NTZ = "timestampNtz"
LEGACY_FEATURES = ("appendOnly", "invariants")
Action = dict[str, Any]


def columns(stamp: Stamp) -> list[Field]:
    return [*stamp.fields, *([Field(RESCUED, "", "string")] if stamp.has_rescued else [])]


def needs_ntz(stamp: Stamp) -> bool:
    return any("timestamp_ntz" in field.type for field in stamp.fields)


def protocol(ntz: bool) -> Action:
    if not ntz:
        return {"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}}
    features = {"readerFeatures": [NTZ], "writerFeatures": [NTZ, *LEGACY_FEATURES]}
    return {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}


def _type(kind: str) -> object:
    element = types.element(kind)
    return {"type": "array", "elementType": element, "containsNull": True} if element else kind


def metadata(stamp: Stamp, kept: dict[str, Any]) -> Action:
    """`kept` has the table's id, and whatever else of its metadata is not ours to change."""
    fields = [
        {"name": f.name, "type": _type(f.type), "nullable": True, "metadata": {}} for f in columns(stamp)
    ]
    return {
        "metaData": kept
        | {
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": fields}),
            "partitionColumns": [],
            "configuration": kept.get("configuration", {}) | {OWNER_PROPERTY: stamp.owner},
        }
    }


def opening(token: int, now: int, data_change: bool) -> list[Action]:
    operation = "WRITE" if data_change else "OPTIMIZE"
    info = {"timestamp": now, "operation": operation, "operationParameters": {}, "engineInfo": APPLICATION}
    # No `lastUpdated`: a transaction that has one may be expired.
    return [{"commitInfo": info}, {"txn": {"appId": APPLICATION, "version": token}}]


def file_changes(
    added: Sequence[Staged], removed: Sequence[Staged], now: int, data_change: bool
) -> list[Action]:
    def shared(file: Staged) -> Action:
        return {"path": quote(file.name), "partitionValues": {}, "size": file.size, "dataChange": data_change}

    return [
        *({"remove": shared(f) | {"deletionTimestamp": now, "extendedFileMetadata": True}} for f in removed),
        *({"add": shared(f) | {"modificationTime": now, "stats": f.stats}} for f in added),
    ]
