"""SQLite's declared types as target types. Any column may hold any value, so each one is checked."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pyarrow as pa

from sync_platform.model import types
from sync_platform.model.values import Cells, arrow_type, as_text, from_values

_STORED_AS = {"long": int, "double": float, "string": str, "binary": bytes}
_NAMED = {"BOOL": "boolean", "BOOLEAN": "boolean", "DATE": "date"}
_NAMED |= {"DATETIME": "timestamp_ntz", "TIMESTAMP": "timestamp_ntz"}
_AFFINITIES = (
    ("INT", "long"),
    ("CHAR|CLOB|TEXT", "string"),
    ("BLOB", "binary"),
    ("REAL|FLOA|DOUB", "double"),
)


def map_type(declared: str) -> str:
    declared = declared.upper()
    if size := re.fullmatch(r"(?:DECIMAL|NUMERIC)\s*\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)", declared):
        return types.decimal(int(size[1]), int(size[2] or 0))
    by_affinity = (kind for pattern, kind in _AFFINITIES if re.search(pattern, declared))
    return _NAMED.get(declared.partition("(")[0].strip()) or next(by_affinity, "string")


def decode(data: bytes) -> str | bytes:
    """Text that is not UTF-8 stays bytes, and so is rescued."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def to_cells(values: Sequence[object], kind: str) -> Cells:
    if {type(None), _STORED_AS.get(kind)}.issuperset(map(type, values)):
        return Cells(pa.array(values, arrow_type(kind)))
    if kind != "string":
        return from_values(values, kind)
    rescued = {row: as_text(value) for row, value in enumerate(values) if isinstance(value, bytes)}
    texts = [None if value is None or isinstance(value, bytes) else str(value) for value in values]
    return Cells(pa.array(texts, pa.string()), rescued)
