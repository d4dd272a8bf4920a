"""The envelope of every stored JSON document: a format version and a checksum around the body."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter

from sync_platform.model.errors import Damaged, NewerFormat

FORMAT = 1
T = TypeVar("T")


_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


def _checksum(body: object) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def dump(document: object) -> bytes:
    body = _adapter(type(document)).dump_python(document, mode="json")
    return json.dumps({"format": FORMAT, "sha256": _checksum(body), "body": body}).encode()


def load(kind: type[T], data: bytes | str, origin: str) -> T:
    """Reads what `dump` wrote. `origin` names the document in errors."""
    try:
        envelope = json.loads(data)
        if envelope["format"] > FORMAT:
            raise NewerFormat(
                f"{origin} has format {envelope['format']}, and this release reads up to {FORMAT}",
                "Upgrade sync-platform.",
            )
        if envelope["sha256"] != _checksum(envelope["body"]):
            raise Damaged(f"{origin} is damaged: it fails its checksum")
        document: T = _adapter(kind).validate_python(envelope["body"])
    except (ValueError, KeyError, TypeError):
        raise Damaged(f"{origin} is damaged: it is not a whole document") from None
    return document
