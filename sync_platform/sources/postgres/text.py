"""Gives the text that PostgreSQL prints the type that the same value has when it is read in binary."""

from __future__ import annotations

import re

import pyarrow as pa
import pyarrow.compute as pc

from sync_platform.model import types
from sync_platform.model.values import Cells, arrow_type, from_text

_ITEM = re.compile(r'"((?:[^"\\]|\\.)*)"|([^,{}"]+)', re.DOTALL)
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)


def from_printed(texts: pa.Array, kind: str) -> Cells:
    if element := types.element(kind):
        return _arrays(texts, element)
    if kind == "boolean":
        return Cells(pc.equal(texts, "t"))
    if kind == "binary":
        values = [None if text is None else bytes.fromhex(text[2:]) for text in texts.to_pylist()]
        return Cells(pa.array(values, pa.binary()))
    cells = from_text(pc.replace_substring(texts, "+00", "") if kind == "timestamp" else texts, kind)
    return Cells(cells.array, {row: texts[row].as_py() for row in cells.rescued})


def _arrays(texts: pa.Array, element: str) -> Cells:
    items: list[str | None] = []
    rows: list[int] = []
    offsets, rescued = [0], {}
    for row, text in enumerate(printed := texts.to_pylist()):
        # With more dimensions, or a lower bound other than 1, it is not a list.
        if text is not None and text.startswith(("{{", "[")):
            rescued[row] = text
        elif text is not None:
            for match in _ITEM.finditer(text):
                bare = None if match[2] == "NULL" else match[2]
                items.append(bare if match[1] is None else _ESCAPE.sub(r"\1", match[1]))
                rows.append(row)
        offsets.append(len(items))
    cells = from_printed(pa.array(items, pa.string()), element)
    rescued |= {rows[item]: printed[rows[item]] for item in cells.rescued}
    lists = pa.ListArray.from_arrays(
        pa.array(offsets, pa.int32()), cells.array, arrow_type(f"array<{element}>")
    )
    kept = [None if text is None or row in rescued else row for row, text in enumerate(printed)]
    return Cells(lists.take(pa.array(kept, pa.int64())), rescued)
