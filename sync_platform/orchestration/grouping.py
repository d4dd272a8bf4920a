"""Which tables share a step."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from sync_platform.config.matching import Match
from sync_platform.model.names import short_hash
from sync_platform.model.tables import TableId

TABLES_PER_STEP = 128
"""A step costs one Spark job, but Dagster's cost for each output grows with the step's size."""
LARGE_BYTES = 256 << 20


@dataclass(frozen=True)
class Group:
    name: str
    matches: Sequence[Match]
    large: bool = False


def output_name(table: TableId) -> str:
    """Dagster's own names for outputs would fold `a-b` and `a_b` into one."""
    return f"t{short_hash(str(table), 14)}"


def group_tables(matches: Sequence[Match]) -> list[Group]:
    """By a stable hash, so a table keeps its step until the job doubles. A large table has its own."""
    small = [match for match in matches if match.listing.size < LARGE_BYTES]
    steps = 1 << max(0, (len(small) - 1) // TABLES_PER_STEP).bit_length()
    buckets: dict[int, list[Match]] = {}
    for match in small:
        buckets.setdefault(zlib.crc32(str(match.listing.id).encode()) % steps, []).append(match)
    return [
        *(Group(f"tables_{number}", bucket) for number, bucket in sorted(buckets.items())),
        *(
            Group(output_name(m.listing.id), [m], large=True)
            for m in matches
            if m.listing.size >= LARGE_BYTES
        ),
    ]
