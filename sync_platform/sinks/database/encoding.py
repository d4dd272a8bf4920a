"""Our types in the ones that a database has, and back, without loss."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from sync_platform.model import types
from sync_platform.model.values import arrow_type, as_text, from_text

_NAIVE = pa.timestamp("us")


def _item(value: object) -> object:
    native = (
        value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value))
    )
    return value if native else as_text(value)


def encode(array: pa.Array, kind: str, stored: str) -> pa.Array:
    """A list becomes JSON, and a time with a zone becomes UTC."""
    if kind == stored:
        return array
    if types.element(kind):
        lists = array.to_pylist()
        return pa.array(
            [None if v is None else json.dumps(list(map(_item, v)), ensure_ascii=False) for v in lists],
            pa.string(),
        )
    if types.decimal_size(kind):
        return pa.array(
            [None if value is None else as_text(value) for value in array.to_pylist()], pa.string()
        )
    return (array.view(_NAIVE) if kind == "timestamp" else array).cast(arrow_type(stored))


def _parsed(texts: Sequence[str | None], kind: str) -> pa.Array:
    if kind == "binary":
        return pa.array([None if text is None else bytes.fromhex(text[2:]) for text in texts], pa.binary())
    return from_text(pa.array(texts, pa.string()), kind).array


def decode(values: Sequence[Any], kind: str, stored: str) -> pa.Array:
    if kind == stored:
        return pa.array(values, arrow_type(kind))
    if element := types.element(kind):
        lists = [None if text is None else json.loads(text) for text in values]
        items = _parsed(
            [None if item is None else as_text(item) for items in lists for item in items or ()], element
        )
        offsets = [0]
        for row in lists:
            offsets.append(offsets[-1] + len(row or ()))
        missing = pa.array([row is None for row in lists], pa.bool_())
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, arrow_type(kind), mask=missing)
    if stored == "string":
        return _parsed(values, kind)
    array = pa.array(values, arrow_type(stored))
    return array.view(arrow_type(kind)) if kind == "timestamp" else array.cast(arrow_type(kind))
