"""Jobs' schedules. Jobs that are always due together share one run, and so pay for one process."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import dagster as dg

from sync_platform.engine.platform import Platform
from sync_platform.model.names import short_hash
from sync_platform.orchestration import naming, partitions
from sync_platform.orchestration.loaded import LoadedJob, asset_job
from sync_platform.orchestration.naming import JOBS_TAG

UNFINISHED = [
    dg.DagsterRunStatus.QUEUED,
    dg.DagsterRunStatus.NOT_STARTED,
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]


def is_active(instance: dg.DagsterInstance, job_name: str) -> bool:
    return bool(instance.get_runs(dg.RunsFilter(job_name=job_name, statuses=UNFINISHED), limit=1))


def jobs_in(run: dg.DagsterRun, jobs: Sequence[LoadedJob]) -> list[LoadedJob]:
    """Those of the jobs that a run syncs tables of."""
    named = run.tags.get(JOBS_TAG, "").split(",")
    selected = run.asset_selection or frozenset()
    return [
        loaded
        for loaded in jobs
        if run.job_name == naming.sync_job_name(loaded.job)
        or loaded.job.name in named
        or (selected and not selected.isdisjoint(loaded.keys))
    ]


def available(platform: Platform, instance: dg.DagsterInstance, jobs: Sequence[LoadedJob]) -> list[LoadedJob]:
    """The jobs that are not stopped, and have no run going or waiting."""
    runs = instance.get_runs(dg.RunsFilter(statuses=UNFINISHED))
    busy = {
        loaded.job.owner for run in runs for loaded in jobs_in(run, jobs)
    } | platform.status.stopped().keys()
    return [loaded for loaded in jobs if loaded.job.owner not in busy]


def sync_schedules(
    platform: Platform, jobs: Sequence[LoadedJob]
) -> tuple[list[dg.ScheduleDefinition], list[Any]]:
    """The schedules, and the Dagster jobs of the shared ones."""
    groups: dict[str, list[LoadedJob]] = {}
    for loaded in jobs:
        settings = loaded.job.settings
        if settings.schedule and not loaded.job.continuous:
            groups.setdefault(repr((settings.schedule, settings.partitions.calendar())), []).append(loaded)
    schedules, shared = [], []
    for key, group in groups.items():
        name = naming.sync_job_name(group[0].job)
        if len(group) > 1:
            name = f"sync_platform_together_{short_hash(key)}"
            shared.append(asset_job(name, f"Syncs {len(group)} jobs that have one schedule.", group))
        schedules.append(_sync_schedule(platform, name, group))
    return schedules, shared


def _schedule(name: str, cron: str | None, first: LoadedJob, decide: Any) -> dg.ScheduleDefinition:
    return dg.ScheduleDefinition(
        name=f"{name}_schedule",
        cron_schedule=cron,
        job_name=name,
        execution_fn=decide,
        execution_timezone=first.job.settings.partitions.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )


def _sync_schedule(platform: Platform, name: str, group: Sequence[LoadedJob]) -> dg.ScheduleDefinition:
    def decide(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        due = available(platform, context.instance, group)
        if not due:
            return dg.SkipReason("The job is stopped, or its last run is still going.")
        tags = {naming.SCHEDULED_TAG: "true", naming.CATCH_UP_TAG: "true"}
        tags |= {JOBS_TAG: ",".join(loaded.job.name for loaded in due)} if len(group) > 1 else {}
        return dg.RunRequest(
            partition_key=partitions.key_at(group[0].job, context.scheduled_execution_time.timestamp()),
            tags=tags,
            asset_selection=[key for loaded in due for key in loaded.keys] if len(due) < len(group) else None,
        )

    return _schedule(name, group[0].job.settings.schedule, group[0], decide)


def verify_schedule(platform: Platform, loaded: LoadedJob) -> dg.ScheduleDefinition:
    name = naming.verify_job_name(loaded.job)

    def decide(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if loaded.job.owner in platform.status.stopped() or is_active(context.instance, name):
            return dg.SkipReason("The job is stopped, or its last verification is still going.")
        return dg.RunRequest()

    return _schedule(name, loaded.job.settings.verify, loaded, decide)
