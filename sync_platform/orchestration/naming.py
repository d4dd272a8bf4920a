"""The names by which Dagster knows our resources, jobs and runs."""

from __future__ import annotations

from sync_platform.config.project import Job

IO_MANAGER = "sync_platform_io_manager"
CATALOG = "sync_platform_catalog"
SPARK = "sync_platform_spark"
HOLDER = "sync_platform_holder"
RESOURCES = frozenset({IO_MANAGER, CATALOG, SPARK, HOLDER})

INSTALLATION_TAG = "sync_platform/installation"
"""Marks a run as ours, and so as one that history expiry may remove."""
SCHEDULED_TAG = "sync_platform/scheduled"
"""Marks a run that a schedule or a sensor asked for, which a stopped job refuses."""
CATCH_UP_TAG = "sync_platform/catch_up"
RESYNC_TAG = "sync_platform/resync"
REPAIR_TAG = "sync_platform/repair"
RESUMES_TAG = "sync_platform/resumes"
PARTITION_TAG = "dagster/partition"
RANGE_TAGS = ("dagster/asset_partition_range_start", "dagster/asset_partition_range_end")


def identifier(job: Job) -> str:
    return job.name.replace("-", "_")


def sync_job_name(job: Job) -> str:
    return f"sync_{identifier(job)}"


def verify_job_name(job: Job) -> str:
    return f"verify_{identifier(job)}"
