"""Every table's state, from the state database and the catalog cache alone."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from sync_platform.config.matching import Match
from sync_platform.config.project import Job
from sync_platform.engine.platform import Platform
from sync_platform.state.leases import unheld
from sync_platform.state.status import BUCKET_SECONDS, TableStatus

SPARKLINE_POINTS = 60
_RATE_BUCKETS = 3


def follow_lease(job: Job) -> str:
    return f"follow:{job.owner}"


@dataclass(frozen=True)
class TableView:
    match: Match
    status: TableStatus
    lag: float | None

    @property
    def rate(self) -> int | None:
        return round((self.status.rows_read or 0) / self.status.seconds) if self.status.seconds else None

    @property
    def failed(self) -> bool:
        return self.status.status in ("failed", "differs")


@dataclass(frozen=True)
class JobView:
    job: Job
    known: bool
    """Whether the catalog cache has its source's tables."""
    stopped: bool
    following: bool
    tables: Sequence[TableView]
    throughput: Sequence[float]
    """Rows a second, oldest first, for each of the last stretches of `BUCKET_SECONDS`."""

    @cached_property
    def counts(self) -> Counter[str]:
        return Counter(table.status.status for table in self.tables)

    @property
    def state(self) -> str:
        if self.stopped or self.following:
            return "stopped" if self.stopped else "following"
        return next(
            (name for name in ("running", "failed", "differs", "stopped", "pending") if self.counts[name]),
            "ok" if self.tables else "pending",
        )

    @property
    def lag(self) -> float | None:
        return max((table.lag for table in self.tables if table.lag is not None), default=None)

    @property
    def rate(self) -> float:
        """The stretch in progress is left out, since it isn't full."""
        return sum(self.throughput[-1 - _RATE_BUCKETS : -1]) / _RATE_BUCKETS


def overview(platform: Platform, jobs: Sequence[Job]) -> list[JobView]:
    now, stopped = time.time(), platform.status.stopped()
    last = int(now) // BUCKET_SECONDS * BUCKET_SECONDS
    starts = range(last - (SPARKLINE_POINTS - 1) * BUCKET_SECONDS, last + 1, BUCKET_SECONDS)
    moved, free = (
        platform.status.rows_since(starts[0]),
        unheld(platform.state, [follow_lease(job) for job in jobs]),
    )
    views = []
    for job in jobs:
        known, cached = platform.status.tables(job.owner), platform.catalog.cached(job)
        tables = [
            TableView(match, status, status.synced_at and max(0.0, round(now - status.synced_at, 3)))
            for match in platform.match(job, cached or {})[0]
            for status in [known.get(match.listing.id) or TableStatus()]
        ]
        throughput = [moved.get((job.owner, start), 0) / BUCKET_SECONDS for start in starts]
        views.append(
            JobView(
                job,
                cached is not None,
                job.owner in stopped,
                follow_lease(job) not in free,
                tables,
                throughput,
            )
        )
    return views


def is_running(platform: Platform, job: Job) -> bool:
    return job.owner in platform.status.owners("running") or not unheld(platform.state, [follow_lease(job)])
