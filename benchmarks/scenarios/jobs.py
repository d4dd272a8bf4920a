"""The 1,000 tables as 200 jobs that are due on the same minute, against one job, both under `up`."""

import subprocess
import time
from datetime import UTC, datetime

import requests

from benchmarks import checksums, commands
from benchmarks.bench import Bench
from benchmarks.product import Product, installation
from benchmarks.results import Failed, Goal, Results, Sample, compare
from benchmarks.scenarios import small
from benchmarks.serving import await_ui, up
from benchmarks.workloads import Workload

WORK = "1,000 small tables on a schedule"
ONE, MANY = "as one job", "as 200 jobs"
CONCURRENT = "most runs at once"
MAX_CONCURRENT_RUNS = 4  # the product's default
STARTUP_SECONDS = 60  # the least time that `up` is given before the jobs are due
FAILURE_CHECK_SECONDS = 60
RUNS_QUERY = "{ runsOrError { ... on Runs { results { startTime endTime } } } }"


def measure(bench: Bench) -> None:
    workload = bench.workloads.small_tables(small.TABLES)
    for name, jobs in ((ONE, 1), (MANY, bench.workloads.scaled(200))):
        with bench.recording(WORK, name) as entry:
            entry.note = "from the due minute until `status` shows every table ok"
            for _ in range(bench.repeats):
                sample, concurrent = _once(workload, jobs)
                entry.samples.append(sample)
                entry.facts[CONCURRENT] = max(concurrent, entry.facts.get(CONCURRENT, 0))


def goals(results: Results) -> list[Goal]:
    many = results.get(WORK, MANY)
    return [
        Goal("time, 200 jobs / one job", compare(many, results.get(WORK, ONE)), maximum=4),
        Goal(CONCURRENT, many.fact(CONCURRENT), maximum=MAX_CONCURRENT_RUNS),
    ]


def _once(workload: Workload, jobs: int) -> tuple[Sample, int]:
    with installation(workload) as product:
        warm_up = product.write_job("warm-up", tables=_tables(workload, 0, 10))
        product.call("run", "warm-up").expect()
        warm_up.unlink()
        product.new_target()
        _write_jobs(product, jobs)
        product.call("discover").expect()
        due = (int(time.time()) + STARTUP_SECONDS) // 60 * 60 + 60
        moment = datetime.fromtimestamp(due, UTC)
        _write_jobs(product, jobs, schedule=f"{moment.minute} {moment.hour} * * *")
        with up(product) as (process, address):
            meter = product.meter()
            meter.follow(process.pid)
            await_ui(process, address, due)
            time.sleep(max(0, due - time.time()))
            with meter.measuring(workload) as sample:
                _await_tables(product, process)
                finished = time.time()
            sample.seconds = finished - due
            concurrent = _most_runs_at_once(address)
        checksums.check(workload, product.tables_folder)
    return sample, concurrent


def _tables(workload: Workload, first: int, step: int) -> dict[str, None]:
    return {f"{workload.schema}.{table}": None for table in workload.tables[first::step]}


def _write_jobs(product: Product, jobs: int, **settings: object) -> None:
    for number in range(jobs):
        product.write_job(f"job{number}", tables=_tables(product.workload, number, jobs), **settings)


def _await_tables(product: Product, process: subprocess.Popen[bytes]) -> None:
    """Watches the folders, which is cheap. Asks `status` at the end, and rarely to catch a failure."""
    waiting = [product.tables_folder / table / "_delta_log" for table in product.workload.tables]
    started = asked = time.monotonic()
    while process.poll() is None and time.monotonic() - started < commands.TIMEOUT_SECONDS:
        while waiting and any(waiting[-1].glob("*.json")):
            waiting.pop()
        if not waiting or time.monotonic() - asked > FAILURE_CHECK_SECONDS:
            jobs = product.call("status", "--json").json()["jobs"]
            asked = time.monotonic()
            tables = [table for job in jobs for table in job["tables"]]
            if failed := [table for table in tables if table["status"] == "failed"]:
                raise Failed(f"{len(failed)} tables failed, such as {failed[0]}")
            if not waiting and all(table["status"] == "ok" for table in tables):
                return
        time.sleep(0.2)
    raise Failed("the tables were not all synced when `up` ended or time ran out")


def _most_runs_at_once(address: str) -> int:
    answer = requests.post(f"{address}/graphql", json={"query": RUNS_QUERY}, timeout=120).json()
    runs = [run for run in answer["data"]["runsOrError"]["results"] if run["startTime"]]
    spans = [(run["startTime"], run["endTime"] or float("inf")) for run in runs]
    return max((sum(start <= moment < end for start, end in spans) for moment, _ in spans), default=0)
