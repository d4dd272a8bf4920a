"""What every step has at hand, whether it syncs, verifies or restores."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from sync_platform.catalog.client import CatalogClient, connect, open_source
from sync_platform.config.matching import Match
from sync_platform.config.project import Job
from sync_platform.engine.checkpoints import Checkpoints
from sync_platform.engine.platform import Platform
from sync_platform.engine.rounds import TRIES, back_off
from sync_platform.engine.tasks.context import JobContext, Request, TableSpec
from sync_platform.model.errors import SyncError
from sync_platform.model.tables import TableId
from sync_platform.sinks.base import Sink
from sync_platform.sources.base import Session
from sync_platform.spark.cluster import Cluster
from sync_platform.state.budget import Claim
from sync_platform.state.holders import Holder
from sync_platform.state.leases import lease_available

T = TypeVar("T")
log = logging.getLogger(__name__)
GONE = SyncError(
    "The table is no longer in the source. Its target is kept as it was",
    "Run `sync-platform discover`, and take the table out of the job if it is named there.",
)


def lease_name(sink: Sink, target: TableId) -> str:
    return f"table:{sink.target(target).location}"


@dataclass(frozen=True)
class Step:
    platform: Platform
    job: Job
    holder: Holder
    catalog: CatalogClient
    cluster: Cluster
    checkpoints: Checkpoints

    def context(self, request: Request | None = None) -> JobContext:
        job, secrets = self.job, self.platform.secrets
        return JobContext(
            job.name,
            job.owner,
            open_source(job, secrets),
            self.platform.sink(job),
            job.settings.partitions.calendar(),
            job.settings.source.split_size,
            job.settings.read_limit,
            request or Request(),
            tuple(secrets.known),
        )

    @contextmanager
    def claim(self, context: JobContext) -> Iterator[Claim]:
        limit = context.read_limit
        with Claim(self.holder, f"read-limit:{self.job.owner}", 1) as turn:
            # Runs of a job with a read limit take turns, so that the limit holds for them all together.
            if limit.rows_per_second or limit.bytes_per_second:
                turn.resize(1, 1)
            with Claim(self.holder, context.source.server, self.job.settings.source.max_connections) as claim:
                yield claim

    def can_split(self, context: JobContext) -> bool:
        """A shared snapshot takes a connection of its own."""
        return self.job.settings.source.max_connections > context.source.shares_snapshots

    def in_turn(
        self, sink: Sink, items: Sequence[T], target: Callable[[T], TableId]
    ) -> Iterator[tuple[list[T], int]]:
        """Yields items while their targets' leases are held, with the epoch. It holds none as it waits."""
        waiting = {lease_name(sink, target(item)): item for item in items}
        told = False
        while waiting:
            with lease_available(self.holder, waiting) as (taken, epoch):
                if taken:
                    yield [waiting.pop(name) for name in list(waiting) if name in taken], epoch
                    continue
            if not told:
                log.info(
                    "Waiting for another run to finish with %d tables of %s.", len(waiting), self.job.name
                )
                told = True
            self.holder.wait(0.1)

    def ask_source(self, context: JobContext, claim: Claim, question: Callable[[Session], T]) -> T:
        """Uses one connection of the budget, and tries again after a passing fault."""
        failures = 0
        while True:
            claim.resize(1, 1)
            try:
                with connect(context.source) as session:
                    return question(session)
            except SyncError as error:
                failures += 1
                if not error.retryable or failures == TRIES:
                    raise
            finally:
                claim.release()
            back_off(failures)

    def specs(
        self, context: JobContext, claim: Claim, matches: Sequence[Match], epoch: int
    ) -> dict[TableId, TableSpec]:
        """The tables as the source has them now. One that has gone is left out."""
        tables, attempt = [match.listing.id for match in matches], uuid.uuid4().hex

        def describe(session: Session) -> dict[TableId, TableSpec]:
            database, surveys = session.identity(), session.surveys(tables)
            infos = self.catalog.describe(self.job, session, tables)
            return {
                table: TableSpec(
                    infos[table], m.settings, m.target, database, epoch, attempt, surveys.get(table)
                )
                for table, m in zip(tables, matches, strict=True)
                if table in infos
            }

        return self.ask_source(context, claim, describe)
