"""One conf folder and its home: the settings, and the stores and services that they name."""

from __future__ import annotations

import logging
from functools import cached_property
from typing import TYPE_CHECKING

from sync_platform.catalog.client import CatalogClient, Tables, listings
from sync_platform.config.matching import Match, Unmatched, match_tables
from sync_platform.config.project import (
    Folders,
    Job,
    check_distinct,
    find_job_file,
    job_files,
    load_engine,
    load_job,
)
from sync_platform.config.urls import Address
from sync_platform.model.errors import ConfigError
from sync_platform.model.plugins import load_plugin
from sync_platform.secrets.references import Secrets
from sync_platform.spark.cluster import Cluster
from sync_platform.state.checkpoints import CheckpointFiles, open_checkpoint_store
from sync_platform.state.database import StateDatabase
from sync_platform.state.holders import Holder
from sync_platform.state.status import StatusBoard

if TYPE_CHECKING:
    from sync_platform.sinks.base import Sink

log = logging.getLogger(__name__)


class Platform:
    """Making one reads `engine.yaml` and writes nothing. Each store opens when it is first used."""

    def __init__(self, folders: Folders) -> None:
        self.folders = folders
        self.settings = load_engine(folders, Secrets(folders.base).expand)
        self.secrets = Secrets(folders.base, self.settings.vault)
        self.cluster = Cluster(folders.home, self.settings.spark, self.secrets)

    def job(self, name: str) -> Job:
        return load_job(find_job_file(self.folders, name), self.settings, self.secrets.expand)

    def jobs(self) -> list[Job]:
        """Reads the job files as they are now."""
        files = job_files(self.folders).items()
        jobs = {name: load_job(path, self.settings, self.secrets.expand) for name, path in files}
        check_distinct(jobs)
        return list(jobs.values())

    def sink(self, job: Job) -> Sink:
        settings, key = job.settings.sink, "type"
        try:
            kind = load_plugin("sink", settings.type.lower())
            key = "storage-options" if settings.storage_options else "path"
            sink: Sink = kind(
                settings.path, self.secrets.options(settings.storage_options), self.folders.base
            )
        except ConfigError as error:
            raise job.error(("sink", key), error.cause, error.remedy) from None
        return sink

    @cached_property
    def state(self) -> StateDatabase:
        url = self.settings.state.url
        default = Address("sqlite", database=str(self.folders.home / "state.db"))
        return StateDatabase(self.secrets.address(url) if url else default)

    @cached_property
    def status(self) -> StatusBoard:
        return StatusBoard(self.state)

    @cached_property
    def catalog(self) -> CatalogClient:
        return CatalogClient(self.state, self.secrets, self.holder)

    @cached_property
    def checkpoint_files(self) -> CheckpointFiles:
        storage, folders = self.settings.checkpoint.storage, self.folders
        return CheckpointFiles(open_checkpoint_store(storage, self.secrets, folders.base, folders.home))

    def holder(self, run_id: str | None = None) -> Holder:
        return Holder(self.state, self.cluster.cancel, run_id)

    def match(self, job: Job, tables: Tables) -> tuple[list[Match], list[Unmatched]]:
        return match_tables(job, listings(tables))

    def backup_warning(self) -> str | None:
        wanted = self.settings.backup_count
        if not wanted or (found := self.state.standbys()) >= wanted:
            return None
        return (
            f"backup-count is {wanted}, but the state database has {found} streaming standbys. "
            "Put it on PostgreSQL with that many, or lower backup-count."
        )

    def close(self) -> None:
        self.cluster.detach()
        if "state" in vars(self):
            self.state.close()
