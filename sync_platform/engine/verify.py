"""Compares tables with their targets, row by row, and mends what differs."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from sync_platform.catalog.client import connect
from sync_platform.config.matching import Match
from sync_platform.engine.rounds import Rounds, assignments, lanes_worth, map_lanes, pack
from sync_platform.engine.steps import GONE, Step
from sync_platform.engine.tasks import cursors, printing, windows
from sync_platform.engine.tasks.comparing import (
    MOST_KEYS,
    BucketFunction,
    Comparison,
    Findings,
    HashFunction,
    Repair,
    SourceSide,
    TargetSide,
)
from sync_platform.engine.tasks.context import TableSpec
from sync_platform.engine.tasks.lane import Work
from sync_platform.engine.tasks.planning import changed_settings, check_owner, resolved_shape
from sync_platform.engine.tasks.shape import schema_changes
from sync_platform.model.errors import SyncError, explain
from sync_platform.model.positions import Checkpoint, Staged, Stamp
from sync_platform.model.selections import Read, Slice, Split
from sync_platform.model.tables import TableId
from sync_platform.sources.base import Session
from sync_platform.state.budget import Claim

if TYPE_CHECKING:
    from pyspark.sql.connect.session import SparkSession

KINDS = ("missing", "extra", "changed")
_ROWS_PER_BUCKET = 500_000
_SAMPLES = 10
_CHEAP_ROW_BYTES = 20
_MAY_BE_STALE = (
    "This source can't tell which rows changed since the last sync. If it is being written to, run the job "
    "and verify again."
)


@dataclass(frozen=True)
class Verdict:
    table: TableId
    location: str
    status: str
    rows_read: int = 0
    missing: int = 0
    extra: int = 0
    changed: int = 0
    pending: int = 0
    """Rows that differ because the source has changed since the last sync. The next one brings them."""
    repaired: int = 0
    samples: dict[str, list[Any]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    error: SyncError | None = None


@dataclass(frozen=True)
class _Prepared:
    comparison: Comparison
    files: list[Staged]
    size: int
    splits: Sequence[Split]
    edited: bool


class VerifyStep:
    def __init__(self, step: Step, repair: bool) -> None:
        self._step = step
        self._repair = repair
        self._context = step.context()

    def run(self, matches: Sequence[Match]) -> Iterator[Verdict]:
        step, context = self._step, self._context
        unfinished = {match.listing.id: context.sink.target(match.target).location for match in matches}
        try:
            with step.claim(context) as claim:
                # Comparing reads one fixed version of the target, so only a repair keeps syncs waiting.
                turns = (
                    step.in_turn(context.sink, matches, lambda m: m.target)
                    if self._repair
                    else [(matches, 0)]
                )
                for leased, epoch in turns:
                    for verdict in self._verify(claim, leased, epoch):
                        self._record(verdict)
                        yield replace(verdict, location=unfinished.pop(verdict.table))
        except Exception as error:
            failure = explain(error, step.platform.secrets.known)
            yield from (
                Verdict(table, location, "failed", error=failure) for table, location in unfinished.items()
            )

    def _record(self, verdict: Verdict) -> None:
        if verdict.status != "failed":
            error = describe_differences(verdict) if verdict.status == "differs" else None
            self._step.platform.status.judge(self._step.job.owner, verdict.table, error)

    def _verify(self, claim: Claim, matches: Sequence[Match], epoch: int) -> Iterator[Verdict]:
        step, context = self._step, self._context
        specs = step.specs(context, claim, matches, epoch)
        yield from (
            Verdict(m.listing.id, "", "failed", error=GONE) for m in matches if m.listing.id not in specs
        )
        prepared, errors = self._prepare_all(claim, list(specs.values()))
        yield from (Verdict(table, "", "failed", error=error) for table, error in errors.items())
        whole = [table for table in prepared if not table.splits]
        for group in ([whole] if whole else []) + [[table] for table in prepared if table.splits]:
            found = self._compare(claim, group)
            for table in group:
                outcome = found.get(table.comparison.number, Findings())
                if isinstance(outcome, SyncError):
                    yield Verdict(table.comparison.spec.id, "", "failed", error=outcome)
                else:
                    yield self._judge(claim, table, outcome)

    def _prepare_all(
        self, claim: Claim, specs: list[TableSpec]
    ) -> tuple[list[_Prepared], dict[TableId, SyncError]]:
        prepared: list[_Prepared] = []
        errors = {}

        def prepare_the_rest(session: Session) -> None:
            while specs:
                try:
                    prepared.append(self._prepare(session, len(prepared), specs[-1]))
                except SyncError as error:
                    # A session is not used again after an error.
                    errors[specs.pop().id] = explain(error, self._context.secrets)
                    return
                specs.pop()

        while specs:
            self._step.ask_source(self._context, claim, prepare_the_rest)
        return prepared, errors

    def _prepare(self, session: Session, number: int, spec: TableSpec) -> _Prepared:
        context, target = self._context, self._context.sink.target(spec.target)
        head = target.head()
        check_owner(context.owner, head, target.location)
        shape = resolved_shape(spec, session)
        if head is None or head.stamp is None:
            raise SyncError("The table has not been synced", "Run the job first.")
        stamp = head.stamp
        if changed := changed_settings(shape, stamp):
            raise SyncError(f"These changed since the last sync: {', '.join(changed)}", "Run the job first.")
        if changes := schema_changes(stamp.fields, shape.fields(stamp.fields))[0]:
            raise SyncError(
                f"The columns changed since the last sync: {'; '.join(changes)}", "Run the job first."
            )
        survey, read, recent = spec.survey or session.survey(spec.info), shape.read, None
        read = replace(read, most_rows=survey.most_rows if survey.size <= context.split_size else None)
        if position := stamp.position.cursor:
            # Rows may arrive above the position while they are being compared.
            ahead = cursors.segments(position.floor, position.high)[1]
            recent = cursors.union([ahead, *cursors.changed_segments(session, read, position)])
        elif synced := stamp.position.windows:
            recent = windows.open_slice(context.calendar, read, synced)
            read = replace(
                read,
                slice=windows.slice_of(context.calendar, read, synced.covered, windows.has_nulls(synced)),
            )
        by_source = {field.source: field for field in stamp.fields}
        fields, key = (
            tuple(by_source[column.name] for column in part) for part in (shape.columns, shape.key)
        )
        rows = max(stamp.rows, survey.size // (_CHEAP_ROW_BYTES * len(spec.info.columns)))
        splits: Sequence[Split] = ()
        if survey.size > context.split_size and self._step.can_split(context):
            splits = session.splits(spec.info, survey.size, context.split_size, by_key=False)
        comparison = Comparison(number, spec, stamp, read, fields, key, recent, 1 + rows // _ROWS_PER_BUCKET)
        return _Prepared(comparison, target.files(head.version), survey.size, splits, head.edited)

    def _compare(self, claim: Claim, tables: Sequence[_Prepared]) -> dict[int, Findings | SyncError]:
        step, context = self._step, self._context
        reserved = int(bool(tables[0].splits) and context.source.shares_snapshots)
        step.cluster.session()
        lanes = claim.resize(reserved + 1, reserved + step.cluster.most_lanes) - reserved
        try:
            with connect(context.source) if tables[0].splits else nullcontext() as session:
                copy = session.begin_copy(tables[0].comparison.spec.info) if session else None
                if session and not reserved:
                    session.close()
                work = [item for table in tables for item in _sides(table, copy)]
                function = HashFunction(assignments(context, pack(work, min(lanes, lanes_worth(work))), 0))
                rows = step.cluster.run(step.holder.id, lambda spark: _shuffle(spark, function, tables))
        finally:
            claim.release()
        found: dict[int, Findings | SyncError] = {}
        for number, _, data in rows:
            outcome, so_far = pickle.loads(data), found.setdefault(number, Findings())
            if isinstance(outcome, SyncError):
                found[number] = outcome
            elif isinstance(so_far, Findings):
                so_far.add(outcome)
        return found

    def _judge(self, claim: Claim, table: _Prepared, findings: Findings) -> Verdict:
        comparison, counts = table.comparison, findings.counts
        real = list(KINDS)
        recent = [f"recent {kind}" for kind in KINDS]
        mark = comparison.stamp.position.mark
        if any(counts[kind] for kind in recent) and not mark and not self._source_moved(claim, comparison):
            real += recent
        if mark and comparison.spec.info.addressable and not table.edited:
            # The target is as the sync left it, and has all the source's older rows: the rest were deleted.
            intact = counts["target"] == comparison.stamp.rows and not counts["missing"]
            real = [kind for kind in real if kind != "extra" or not intact]
        totals = {kind: sum(counts[name] for name in real if name.endswith(kind)) for kind in KINDS}
        keys = {
            kind: [k for name in real if name.endswith(kind) for k in findings.keys.get(name, ())]
            for kind in KINDS
        }
        verdict = Verdict(
            comparison.spec.id,
            "",
            "differs" if any(totals.values()) else "ok",
            counts["source"],
            totals["missing"],
            totals["extra"],
            totals["changed"],
            pending=sum(counts[kind] for kind in (*KINDS, *recent) if kind not in real),
            samples={kind: [_sample(comparison, k) for k in sorted(keys[kind])[:_SAMPLES]] for kind in KINDS},
        )
        if verdict.status == "ok":
            return verdict
        if self._repair:
            most = _most_keys(comparison)
            complete = all(len(findings.keys.get(name, ())) < most or counts[name] <= most for name in real)
            return self._mend(
                claim, comparison, verdict, [k for kind in KINDS for k in keys[kind]] if complete else None
            )
        blind = (
            comparison.recent is None and not (mark and comparison.spec.info.addressable) and not table.edited
        )
        return replace(verdict, notes=(_MAY_BE_STALE,) if blind else ())

    def _source_moved(self, claim: Claim, comparison: Comparison) -> bool:
        """Whether the next sync will find anything new among the recent rows."""
        position, read = comparison.stamp.position, replace(comparison.read, slice=None)

        def moved(session: Session) -> bool:
            if position.cursor:
                return bool(cursors.changed_segments(session, read, position.cursor))
            assert position.windows
            return session.digests(read, [comparison.recent or Slice()]) != [position.windows.open_rows]

        return self._step.ask_source(self._context, claim, moved)

    def _mend(
        self, claim: Claim, comparison: Comparison, verdict: Verdict, keys: list[str] | None
    ) -> Verdict:
        step, job = self._step, self._step.job
        rounds = Rounds(step.cluster, self._context, step.holder.id, claim, job.checkpoint.interval)
        repair = Repair(comparison, None if keys is None else tuple(keys))
        (stamp,) = [result for outcomes in rounds.run([repair]) for _, result in outcomes]
        if isinstance(stamp, SyncError):
            return replace(verdict, status="failed", error=stamp)
        assert isinstance(stamp, Stamp)
        location = self._context.sink.target(comparison.spec.target).location
        step.checkpoints.save(job, Checkpoint(job.owner, verdict.table, location, stamp, stamp.version))
        return replace(verdict, status="ok", repaired=verdict.missing + verdict.extra + verdict.changed)


def describe_differences(verdict: Verdict) -> str:
    counts = ", ".join(f"{getattr(verdict, kind)} {kind}" for kind in KINDS)
    return f"Rows differ from the source: {counts}. Mend them with `verify --repair`."


def _most_keys(comparison: Comparison) -> int:
    return max(_SAMPLES, MOST_KEYS // comparison.buckets)


def _sides(table: _Prepared, copy: str | None) -> list[Work]:
    comparison = table.comparison
    reads: list[Read] = [replace(comparison.read, split=split) for split in table.splits] or [comparison.read]
    rows = max(1, sum(file.rows for file in table.files))
    return [
        *(SourceSide(comparison, read, copy, table.size // len(reads)) for read in reads),
        *(TargetSide(comparison, file, table.size * file.rows // rows // 2) for file in table.files),
    ]


def _shuffle(spark: SparkSession, function: HashFunction, tables: Sequence[_Prepared]) -> list[Any]:
    parcels = map_lanes(spark, function, table="long", bucket="long", data="binary")
    buckets = BucketFunction({table.comparison.number: _most_keys(table.comparison) for table in tables})
    spread = parcels.repartition(len(function.assignments), "table", "bucket")
    return (
        spread.groupBy("table", "bucket")
        .applyInArrow(lambda group: buckets.compare(group), parcels.schema)
        .collect()
    )


def _sample(comparison: Comparison, key: str) -> dict[str, str | None]:
    fields = comparison.key or comparison.fields
    values = printing.parts(key) if comparison.key else printing.parts(key)[:-1]
    return {
        field.source: printing.readable(value, field.type)
        for field, value in zip(fields, values, strict=False)
    }
