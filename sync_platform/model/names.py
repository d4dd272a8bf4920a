"""Source names as path segments and as target columns. Both mappings are stored formats."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Container

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\%?#*:"<>|\[\]{}^`~]|^[. ]|[. ]$|^_(?=sync|delta_log)')
_LONGEST_SEGMENT = 200


def short_hash(text: str, length: int = 8) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def path_segment(name: str) -> str:
    """One folder name for `name`, different for every name. What a path can't hold becomes `~` and hex."""
    escaped = _UNSAFE.sub(lambda match: f"~{ord(match[0]):02X}", name) or "~"
    if len(escaped.encode()) <= _LONGEST_SEGMENT:
        return escaped
    return escaped.encode()[: _LONGEST_SEGMENT - 20].decode(errors="ignore") + "~~" + short_hash(name, 16)


def column_name(name: str, taken: Container[str]) -> str:
    """`name`, or with a suffix when its lower case is among `taken`: Delta's column names ignore case."""
    candidate = name
    while not candidate or candidate.lower() in taken:
        candidate = f"{candidate}_{short_hash(name, 6)}"
    return candidate
