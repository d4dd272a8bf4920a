"""Puts the assets, jobs, schedules, sensors and resources together."""

from __future__ import annotations

import gc
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import dagster as dg

from sync_platform.catalog.client import Tables
from sync_platform.config.matching import Match
from sync_platform.config.project import Folders, Job
from sync_platform.engine.platform import Platform
from sync_platform.model.errors import SyncError
from sync_platform.orchestration import naming, schedules, sensors, upkeep
from sync_platform.orchestration.assets import table_assets
from sync_platform.orchestration.checks import table_checks
from sync_platform.orchestration.following import follow_job, follow_sensor
from sync_platform.orchestration.io_manager import io_manager_for
from sync_platform.orchestration.loaded import LoadedJob, asset_job
from sync_platform.orchestration.observer import Observer
from sync_platform.orchestration.resources import shared_resources
from sync_platform.orchestration.savepoints import savepoint_jobs

log = logging.getLogger(__name__)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Building definitions makes millions of objects and no garbage, so collecting meanwhile only costs."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def load(
    platform: Platform, job: Job, tables: Tables, matches: Sequence[Match], observer: Observer, checks: bool
) -> LoadedJob:
    with _without_collection():
        assets = table_assets(platform, job, matches, tables, observer)
        return LoadedJob(
            job, matches, assets, table_checks(platform, job, matches, observer) if checks else []
        )


def resources(platform: Platform, jobs: Sequence[LoadedJob]) -> dict[str, Any]:
    tables: dict[dg.AssetKey, tuple[Job, Match]] = {}
    for loaded in jobs:
        for key, match in zip(loaded.keys, loaded.matches, strict=True):
            if (other := tables.setdefault(key, (loaded.job, match))[0]) is not loaded.job:
                cause = f"{key.to_user_string()} is also an asset of the job {other.name}"
                raise loaded.job.error(("asset-key",), cause, "Add {job} to the template.")
    return {
        naming.IO_MANAGER: io_manager_for(platform, tables),
        **shared_resources(platform, {key: job.name for key, (job, _) in tables.items()}),
    }


def sync_job(loaded: LoadedJob) -> Any:
    return asset_job(naming.sync_job_name(loaded.job), f"Syncs the tables of {loaded.job.name}.", [loaded])


def verify_job(loaded: LoadedJob) -> Any:
    description = f"Compares the tables of {loaded.job.name} with their source."
    return asset_job(naming.verify_job_name(loaded.job), description, [loaded], checks=True)


def _load_all(platform: Platform) -> Iterator[LoadedJob]:
    for job in platform.jobs():
        try:
            tables = platform.catalog.tables(job)
        except SyncError as error:
            # A source that is down, or whose secret is missing here, must not keep the others from loading.
            log.warning("The job %s is left out: %s", job.name, error)
            continue
        matches, unmatched = platform.match(job, tables)
        for pattern in unmatched:
            log.warning("%s", pattern.message)
        if matches:
            yield load(platform, job, tables, matches, Observer(), checks=job.settings.verify is not None)


def definitions_for(
    conf: str | os.PathLike[str] | None, home: str | os.PathLike[str] | None
) -> dg.Definitions:
    platform = Platform(Folders.locate(conf, home))
    try:
        jobs = list(_load_all(platform))
    finally:
        platform.secrets.release()
    following = [
        (loaded.job, follow_job(platform, loaded.job, Observer())) for loaded in jobs if loaded.job.continuous
    ]
    verified = [loaded for loaded in jobs if loaded.checks]
    every_schedule, shared = schedules.sync_schedules(platform, jobs)
    every_schedule += [schedules.verify_schedule(platform, loaded) for loaded in verified]
    every_schedule += upkeep.upkeep_schedules(platform)
    syncing = [*map(sync_job, jobs), *shared]
    every_sensor = [
        sensors.recovery_sensor(platform, jobs, syncing),
        sensors.catalog_sensor(platform, jobs),
        upkeep.orphan_sensor(platform),
        *([follow_sensor(platform, following)] if following else []),
    ]
    instigators = {schedule.name for schedule in every_schedule} | {sensor.name for sensor in every_sensor}
    return dg.Definitions(
        assets=[asset for loaded in jobs for asset in loaded.assets],
        asset_checks=[check for loaded in verified for check in loaded.checks],
        jobs=[
            *syncing,
            *(definition for _, definition in following),
            *map(verify_job, verified),
            *upkeep.upkeep_jobs(platform, instigators),
            *savepoint_jobs(platform),
        ],
        schedules=every_schedule,
        sensors=every_sensor,
        resources=resources(platform, jobs),
    )
