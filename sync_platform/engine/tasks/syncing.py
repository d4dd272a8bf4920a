"""The work of a sync: a whole table in one go, or its splits and then their commit."""

from __future__ import annotations

import time
from dataclasses import dataclass, replace

from sync_platform.engine.tasks import cursors
from sync_platform.engine.tasks.context import TableResult, TableSpec
from sync_platform.engine.tasks.lane import Lane, Work
from sync_platform.engine.tasks.planning import Planner, check_writable, resolved_shape
from sync_platform.engine.tasks.shape import Shape, names_in
from sync_platform.engine.tasks.transfer import Transfer
from sync_platform.model import failpoints
from sync_platform.model.errors import Conflict, SyncError
from sync_platform.model.positions import Copy, FinishedSplit, Plan, Position, Staged
from sync_platform.model.selections import Read, Split
from sync_platform.sinks.base import Change, Head, Target


@dataclass(frozen=True)
class NeedsSplits:
    """The table is too large for one lane."""

    shape: Shape
    plan: Plan
    size: int
    resumed: Copy | None = None
    catches_up: bool = False
    """The plan is an earlier run's. Its finished splits stand, and what changed since is read last."""


def _already_committed(spec: TableSpec, target: Target, head: Head | None) -> TableResult | None:
    """Spark retried the task, or an earlier try's commit went through although it reported an error."""
    if head is None or head.stamp is None or head.stamp.attempt != spec.attempt or head.edited:
        return None
    stamp = head.stamp
    return TableResult(spec.id, target.location, "ok", stamp, head.version, stamp.synced_at, stamp.rows_read)


def _evictions(transfer: Transfer, shape: Shape, read: Read) -> tuple[Staged, ...]:
    """The keys of changed rows that `where` now leaves out, so that their old versions don't linger."""
    if shape.spec.settings.mode != "incremental" or not read.where or not shape.key:
        return ()
    return replace(transfer).stage(replace(read, columns=shape.key, outside=True))


def _commit(transfer: Transfer, shape: Shape, head: Head | None, plan: Plan, change: Change) -> TableResult:
    spec, fields, target = shape.spec, plan.stamp.fields, transfer.target
    cursor = [column for column in shape.columns if shape.cursor and column.name == shape.cursor.name]
    change = replace(
        change,
        replace=plan.replace,
        key=names_in(fields, shape.key),
        cursor=next(iter(names_in(fields, cursor)), None),
        clear=plan.clear,
    )
    stamp = replace(plan.stamp, epoch=spec.epoch, attempt=spec.attempt, rows_read=transfer.rows)
    stamp = target.commit(head, change, stamp)
    return TableResult(
        spec.id,
        target.location,
        stamp=stamp,
        version=stamp.version,
        synced_at=stamp.synced_at,
        rows_read=transfer.rows,
        bytes_read=transfer.size,
        rescued=sum(file.rescued for file in (*change.files, *change.later)),
        windows=plan.windows,
        changes=plan.changes,
        notes=plan.notes,
    )


@dataclass(frozen=True)
class SyncTable(Work):
    spec: TableSpec
    size: int = 0
    may_split: bool = True
    unfinished: Copy | None = None

    def perform(self, lane: Lane) -> TableResult | NeedsSplits:
        started, spec, context = time.time(), self.spec, lane.context
        target = context.sink.target(spec.target)
        head = target.head()
        if done := _already_committed(spec, target, head):
            return done
        check_writable(context.owner, spec, head, target.location)
        shape = resolved_shape(spec, lane.session)
        planner = Planner(context, shape, head, lane.session)
        plan = planner.plan()
        if plan is None:
            assert head
            return TableResult(spec.id, target.location, "ok", head.stamp, head.version, started)
        large = planner.size_of(plan) > context.split_size
        if self.may_split and large:
            return self._split(shape, plan, planner.survey.size)
        most_rows = planner.survey.most_rows if plan.most_rows is None else plan.most_rows
        read = replace(shape.read, slice=plan.slice, most_rows=None if large else most_rows)
        transfer = Transfer(lane, spec, target, plan.stamp.fields)
        change = Change(transfer.stage(read))
        try:
            if not plan.replace:
                change = replace(change, evicted=_evictions(transfer, shape, read))
            return replace(_commit(transfer, shape, head, plan, change), seconds=time.time() - started)
        finally:
            target.discard(change.files + change.evicted)

    def _split(self, shape: Shape, plan: Plan, size: int) -> NeedsSplits:
        old = self.unfinished
        if old is None or old.signature != shape.spec.info.signature or _basis(old.plan) != _basis(plan):
            return NeedsSplits(shape, plan, size)
        if shape.spec.settings.mode == "incremental" and shape.spec.info.key and shape.key:
            return NeedsSplits(shape, old.plan, size, old, catches_up=True)
        return NeedsSplits(shape, plan, size, old if old.plan.slice == plan.slice else None)


def _basis(plan: Plan) -> object:
    """What an unfinished copy must share with a new plan for its files to be of any use."""
    return (
        plan.base_token,
        plan.base_edited,
        plan.replace,
        plan.stamp.fingerprint,
        plan.stamp.fields,
        plan.slice is None,
    )


@dataclass(frozen=True)
class ReadSplit(Work):
    shape: Shape
    plan: Plan
    number: int
    split: Split
    copy: str
    earlier: FinishedSplit | None = None
    catches_up: bool = False
    size: int = 0

    def perform(self, lane: Lane) -> FinishedSplit:
        spec = self.shape.spec
        target = lane.context.sink.target(spec.target)
        read = replace(self.shape.read, slice=self.plan.slice, split=self.split)
        # A keyed incremental copy never asks whether a split has changed: it catches up by its cursor.
        witnessed = not (spec.settings.mode == "incremental" and spec.info.key and self.shape.key)
        if earlier := self.earlier:
            usable = target.holds(earlier.files)
            if usable and (self.catches_up or lane.session.unchanged(read, self.copy, earlier.witness)):
                return earlier
            target.discard(earlier.files)
        transfer = Transfer(lane, spec, target, self.plan.stamp.fields)
        files = transfer.stage(read, self.copy, checksum=witnessed)
        failpoints.reach("split-staged")
        return FinishedSplit(
            files, lane.session.witness(read, self.copy, transfer.rows, transfer.checksum), transfer.size
        )


@dataclass(frozen=True)
class Publish(Work):
    shape: Shape
    plan: Plan
    files: tuple[Staged, ...]
    rows_read: int
    bytes_read: int
    catches_up: bool

    def perform(self, lane: Lane) -> TableResult:
        shape, plan, spec = self.shape, self.plan, self.shape.spec
        target = lane.context.sink.target(spec.target)
        head = target.head()
        if done := _already_committed(spec, target, head):
            target.discard(self.files)
            return done
        check_writable(lane.context.owner, spec, head, target.location)
        if (head.token if head else None) != plan.base_token or bool(
            head and head.edited
        ) != plan.base_edited:
            raise Conflict(f"{target.location} changed while the table was being copied")
        if not target.holds(self.files):
            raise SyncError("Staged files were removed during the copy", "Run the job again.", True)
        transfer = Transfer(lane, spec, target, plan.stamp.fields, self.rows_read, self.bytes_read)
        change = Change(self.files)
        try:
            if not plan.replace:
                change = replace(
                    change, evicted=_evictions(transfer, shape, replace(shape.read, slice=plan.slice))
                )
            if self.catches_up:
                plan, change = self._catch_up(transfer, change)
            result = _commit(transfer, shape, head, plan, change)
        finally:
            target.discard(change.later + change.evicted)
        target.discard(self.files)
        return result

    def _catch_up(self, transfer: Transfer, change: Change) -> tuple[Plan, Change]:
        shape, stamp = self.shape, replace(self.plan.stamp, synced_at=time.time())
        since = cursors.advance(
            transfer.lane.session, shape.read, stamp.position.cursor, shape.spec.settings.lookback
        )
        if since is not None:
            read = replace(shape.read, slice=since.slice)
            later = transfer.stage(read)
            change = replace(change, later=later, evicted=change.evicted + _evictions(transfer, shape, read))
            stamp = replace(stamp, position=Position(cursor=since.position))
        return replace(self.plan, stamp=stamp), change
