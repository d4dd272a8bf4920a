"""One step of a sync: some tables of one job, from their leases to their results."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from sync_platform.config.matching import Match
from sync_platform.engine.checkpoints import refuse_while_restoring
from sync_platform.engine.rounds import TRIES, Rounds, Stopped, back_off
from sync_platform.engine.split_copy import SplitCopy
from sync_platform.engine.steps import GONE, Step
from sync_platform.engine.tasks.context import JobContext, Request, TableResult
from sync_platform.engine.tasks.syncing import NeedsSplits, SyncTable
from sync_platform.model import failpoints
from sync_platform.model.errors import Conflict, Damaged, Fenced, NewerFormat, SyncError, Unreachable, explain
from sync_platform.model.positions import Checkpoint, Copy, FinishedSplit, Stamp
from sync_platform.model.tables import TableId
from sync_platform.state.budget import Claim

log = logging.getLogger(__name__)
Progress = Callable[[TableId, float, int], None]
"""Is told how far a large table has come, as a fraction, and how many rows that took."""


def describe_position(stamp: Stamp) -> str:
    def moment(seconds: float) -> str:
        return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")

    position = stamp.position
    if position.cursor:
        return f"cursor {position.cursor.high}" if position.cursor.high is not None else "no cursor value yet"
    if position.windows:
        return f"windows until {moment(position.windows.covered[-1][1])}"
    return f"copied {moment(stamp.synced_at)}"


def status_of(result: TableResult) -> dict[str, Any]:
    """A result as a row of the status board. A failure leaves the last good position standing."""
    row = {"status": result.status, "location": result.location, "error": result.error and str(result.error)}
    if result.stamp is None:
        return row
    moved = {"rows_read": result.rows_read, "seconds": result.seconds, "synced_at": result.synced_at}
    return row | moved | {"rows": result.stamp.rows, "position": describe_position(result.stamp)}


class SyncStep:
    def __init__(self, step: Step, request: Request, scheduled: bool, progress: Progress) -> None:
        """A `scheduled` run heeds any stop. One that a person starts heeds only those that come after."""
        self.seconds = 0.0
        """The time spent on data, without what the caller does with the results."""
        self._step = step
        self._job = step.job
        self._request = request
        self._scheduled = scheduled
        self._progress = progress
        self._earlier: dict[TableId, Checkpoint] = {}
        self._notes: dict[TableId, str] = {}

    def run(self, matches: Sequence[Match]) -> Generator[TableResult]:
        """Yields one result for each table, while that table's lease is still held."""
        step, totals = self._step, Counter[str]()
        resumed = time.monotonic()
        for results in self._batches(matches):
            results = [self._annotated(result) for result in results]
            step.platform.status.update(
                self._job.owner, {result.table: status_of(result) for result in results}
            )
            self.seconds += time.monotonic() - resumed
            for result in results:
                totals.update(
                    failed=result.status == "failed", rows_read=result.rows_read, bytes_read=result.bytes_read
                )
                yield result
            resumed = time.monotonic()
        step.platform.status.record_step(
            self._job.owner, run_id=step.holder.run_id, tables=len(matches), seconds=self.seconds, **totals
        )

    def _annotated(self, result: TableResult) -> TableResult:
        notes = [self._notes[result.table]] if result.table in self._notes else []
        earlier = self._earlier.get(result.table)
        if (
            earlier
            and earlier.stamp
            and result.stamp
            and result.version == 0
            and result.stamp != earlier.stamp
        ):
            notes.append("The target was gone, so the table was copied again.")
        return replace(result, notes=(*notes, *result.notes)) if notes else result

    def _batches(self, matches: Sequence[Match]) -> Iterator[list[TableResult]]:
        unfinished = {match.listing.id: "" for match in matches}
        try:
            context = self._step.context(self._request)
            unfinished = {match.listing.id: context.sink.target(match.target).location for match in matches}
            # The turn to read comes before the leases, so that a run that waits for it holds none.
            with self._step.claim(context) as claim:
                for leased, epoch in self._step.in_turn(context.sink, matches, lambda match: match.target):
                    for results in self._sync(context, claim, leased, epoch):
                        yield [replace(result, location=unfinished.pop(result.table)) for result in results]
        except Stopped:
            yield [TableResult(table, location, "stopped") for table, location in unfinished.items()]
        except Exception as error:
            failure = explain(error, self._step.platform.secrets.known)
            yield [
                TableResult(table, location, "failed", error=failure)
                for table, location in unfinished.items()
            ]

    def _should_stop(self) -> bool:
        since = self._step.platform.status.stopped().get(self._job.owner)
        return since is not None and (self._scheduled or since >= self._step.holder.started)

    def _sync(
        self, context: JobContext, claim: Claim, matches: Sequence[Match], epoch: int
    ) -> Iterator[list[TableResult]]:
        step, job = self._step, self._job
        running = {"status": "running", "holder": step.holder.id}
        step.platform.status.update(job.owner, {match.listing.id: running for match in matches})
        failpoints.reach("lease-taken")
        errors = self._load_checkpoints([match.listing.id for match in matches])
        specs = step.specs(context, claim, matches, epoch)
        errors |= {match.listing.id: GONE for match in matches if match.listing.id not in specs}
        yield [TableResult(table, "", "failed", error=error) for table, error in errors.items()]

        rounds = Rounds(
            step.cluster, context, step.holder.id, claim, job.checkpoint.interval, self._should_stop
        )
        work = [
            SyncTable(
                specs[table],
                (specs[table].survey or match.listing).size,
                step.can_split(context),
                earlier.copy if earlier else None,
            )
            for match in matches
            if (table := match.listing.id) not in errors
            for earlier in [self._earlier.get(table)]
        ]
        left_over: list[tuple[SyncTable, object]] = []
        for outcomes in rounds.run(work):
            left_over += [pair for pair in outcomes if isinstance(pair[1], NeedsSplits | Fenced)]
            yield [
                _result(item, result)
                for item, result in outcomes
                if not isinstance(result, NeedsSplits | Fenced)
            ]
        for item, outcome in left_over:
            yield [_result(item, self._finish(rounds, claim, item, outcome))]

    def _load_checkpoints(self, tables: Sequence[TableId]) -> dict[TableId, SyncError]:
        """Syncing needs no checkpoint, so only one from a newer release fails its table."""
        errors: dict[TableId, SyncError] = {}
        checkpoints, job = self._step.checkpoints, self._job
        try:
            refuse_while_restoring(checkpoints, job)
            for table in tables:
                try:
                    if checkpoint := checkpoints.load(job, table):
                        self._earlier[table] = checkpoint
                except Damaged as error:
                    self._notes[table] = f"The checkpoint {error.cause}. The target's own position is used."
                except NewerFormat as error:
                    errors[table] = error
        except (OSError, Unreachable) as error:
            cause = explain(error, self._step.platform.secrets.known).cause
            log.warning("Checkpoints can't be read, so the targets' own positions are used: %s", cause)
        return errors

    def _finish(self, rounds: Rounds, claim: Claim, item: SyncTable, outcome: object) -> object:
        """Sees a table through that one go in a lane did not settle."""
        failures = 0
        while isinstance(outcome, NeedsSplits | Fenced):
            if isinstance(outcome, Fenced):
                # Every round checks the lease. If it is still ours, the other writer's clock was ahead.
                item = replace(item, spec=replace(item.spec, epoch=outcome.epoch + 1))
            else:
                copy = SplitCopy(outcome, rounds, claim, self._saver(rounds.context, item))
                try:
                    if result := copy.run():
                        return result
                    item = replace(item, may_split=False)
                except SyncError as error:
                    failures += 1
                    if not error.retryable or failures == TRIES:
                        return explain(error, rounds.context.secrets)
                    log.warning(
                        "%s: %s. Trying again.", item.spec.id, explain(error, rounds.context.secrets).cause
                    )
                    item = replace(item, unfinished=None if isinstance(error, Conflict) else copy.copy)
                    back_off(failures)
            (outcome,) = [result for outcomes in rounds.run([item]) for _, result in outcomes]
        return outcome

    def _saver(self, context: JobContext, item: SyncTable) -> Callable[[Copy, list[FinishedSplit]], None]:
        table, step = item.spec.id, self._step
        blank = Checkpoint(self._job.owner, table, context.sink.target(item.spec.target).location)

        def save(copy: Copy, transferred: list[FinishedSplit]) -> None:
            step.checkpoints.save(self._job, replace(self._earlier.get(table, blank), copy=copy))
            rows = sum(file.rows for split in transferred for file in split.files)
            step.platform.status.update(self._job.owner, {table: {"status": "running", "rows_read": rows}})
            self._progress(table, len(copy.finished) / len(copy.splits), rows)

        return save


def _result(item: SyncTable, outcome: object) -> TableResult:
    if isinstance(outcome, TableResult):
        return outcome
    assert isinstance(outcome, SyncError)
    return TableResult(item.spec.id, "", "failed", error=outcome)
