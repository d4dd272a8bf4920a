"""Shows that disk use doesn't grow with the number of runs: python -m sync_platform_tests.soak.history"""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path

from sync_platform import build_definitions
from sync_platform.orchestration.upkeep import COMPACTION_JOB
from sync_platform_tests.databases import SqliteDatabase
from sync_platform_tests.project import INCREMENTAL, Project

MOST_GROWTH = 1.1
STORES = {"Dagster": ".sync_platform/dagster/**/*", "state": ".sync_platform/state.db*"}
STORES |= {"checkpoints": ".sync_platform/checkpoints/**/*", "lake": "lake/**/*"}


def soak(runs, every):
    with ExitStack() as stack:
        project = Project(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.callback(project.call, "spark", "stop")
        db = stack.enter_context(SqliteDatabase(project.folder / "source.db"))
        for table in ("whole", "changing", "idle"):
            db.orders(table, 100)
        project.job(db, {"whole": None, "changing": INCREMENTAL, "idle": INCREMENTAL})
        project.engine(**{"history-job-expire-minutes": 0, "cleanup": {"orphan-grace-minutes": 0}})
        totals = []
        for number in range(1, runs + 1):
            db.execute("UPDATE changing SET note = ? WHERE id = 100", f"run {number}")
            project.run()
            if number % every == 0:
                with project.instance() as instance:
                    compaction = build_definitions(project.conf).resolve_job_def(COMPACTION_JOB)
                    compaction.execute_in_process(
                        {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}, instance
                    )
                project.call("cleanup")
                sizes = {
                    name: sum(path.stat().st_size for path in project.folder.glob(pattern) if path.is_file())
                    for name, pattern in STORES.items()
                }
                totals.append(sum(sizes.values()))
                print(f"after {number} runs: {sizes}, {totals[-1]} bytes in all", flush=True)
        project.assert_exact("whole", "changing", "idle")
        assert totals[-1] <= MOST_GROWTH * totals[1], "Disk use grew with the number of runs."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--every", type=int, default=50, help="How many runs pass between cleanups.")
    soak(**vars(parser.parse_args()))
