"""The run queue of our own Dagster home, in which continuous jobs take no place."""

from __future__ import annotations

from typing import Any

import dagster as dg

from sync_platform.orchestration.internals import launch_now
from sync_platform.orchestration.naming import FOLLOW_TAG

_GOING = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


class RunQueue(dg.QueuedRunCoordinator):  # type: ignore[misc,unused-ignore]
    def get_run_queue_config(self) -> Any:
        config = super().get_run_queue_config()
        following = self._instance.get_runs_count(dg.RunsFilter(statuses=_GOING, tags={FOLLOW_TAG: "true"}))
        return config._replace(max_concurrent_runs=config.max_concurrent_runs + following)

    def submit_run(self, context: dg.SubmitRunContext) -> dg.DagsterRun:
        if FOLLOW_TAG in context.dagster_run.tags:
            return launch_now(self._instance, context)
        return super().submit_run(context)
