"""What a cleanup reports."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Item:
    """Something that a cleanup removes."""

    path: str
    size: int
    reason: str


Orphan = tuple[Item, Callable[[], object]]
"""An item, and what removes it."""
