"""Exact, current copies of database tables. `build_definitions` is the way in from Dagster."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from os import PathLike

    from dagster import Definitions

__all__ = ["build_definitions"]


def build_definitions(conf: str | PathLike[str], home: str | PathLike[str] | None = None) -> Definitions:
    """Dagster definitions for the jobs in the folder `conf`, ready to merge into any Dagster project.

    `home` holds local state. It defaults to `$SYNC_PLATFORM_HOME`, then to `.sync_platform` beside `conf`.
    """
    # Spark tasks import this package too, and must not pay for Dagster.
    from sync_platform.orchestration.build import definitions_for

    return definitions_for(conf, home)
