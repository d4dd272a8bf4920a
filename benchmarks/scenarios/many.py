"""10,000 tables in one run: the time per table against that at 1,000, and loading their definitions."""

import sys

from benchmarks import commands
from benchmarks.bench import Bench
from benchmarks.meter import Meter
from benchmarks.product import JOB, installation, measure_ours
from benchmarks.results import Failed, Goal, Results, compare, ratio
from benchmarks.scenarios import small

WORK = "10,000 small tables"
TABLES = 10_000
LOADING = "loading definitions"
LOAD = """
import sync_platform.definitions
repository = sync_platform.definitions.defs.get_repository_def()
repository.load_all_definitions()
print(len(repository.asset_graph.get_all_asset_keys()))
"""


def measure(bench: Bench) -> None:
    fewer = bench.workloads.small_tables(small.TABLES)
    measure_ours(bench, small.WORK, fewer)
    workload = bench.workloads.small_tables(TABLES)
    measure_ours(bench, WORK, workload)
    with bench.recording(WORK, LOADING) as entry, installation(workload) as product:
        entry.note = "a new process, with the catalog cached"
        product.write_job()
        product.call("discover", JOB).expect()
        env = {"SYNC_PLATFORM_CONF": str(product.conf), "SYNC_PLATFORM_HOME": str(product.home)}
        for _ in range(bench.repeats):
            meter = Meter()
            with meter.measuring(workload) as sample:
                output = commands.run([sys.executable, "-c", LOAD], env=env, cwd=product.folder, meter=meter)
            if (assets := output.expect().json()) < len(workload.tables):
                raise Failed(f"{assets} assets for {len(workload.tables)} tables")
            entry.samples.append(sample)
    bench.results.get(WORK, "ours").facts["tables"] = len(workload.tables)
    bench.results.get(small.WORK, "ours").facts["tables"] = len(fewer.tables)


def goals(results: Results) -> list[Goal]:
    many, fewer = results.get(WORK, "ours"), results.get(small.WORK, "ours")
    growth = ratio(compare(many, fewer), ratio(many.fact("tables"), fewer.fact("tables")))
    return [
        Goal("time per table, at 10,000 / at 1,000", growth, maximum=1.3),
        Goal("seconds to load definitions", results.get(WORK, LOADING).median(), below=15),
        Goal("the UI's asset list and a table's page stay usable", None),
    ]
