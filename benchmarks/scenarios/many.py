"""10,000 tables in one run: the time per table against that at 1,000, and loading their definitions."""

import sys
import time

from benchmarks import commands
from benchmarks.bench import Bench
from benchmarks.meter import Meter
from benchmarks.product import JOB, Product, installation, measure_ours
from benchmarks.results import Failed, Goal, Results, compare, ratio
from benchmarks.scenarios import small
from benchmarks.serving import await_ui, up
from sync_platform_tests.servers.browser import browser_page

WORK = "10,000 small tables"
TABLES = 10_000
LOADING = "loading definitions"
ASSET_LIST, TABLE_PAGE = "the UI's asset list", "a table's page"
USABLE_SECONDS = 15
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
        _open_pages(bench, product)
    bench.results.get(WORK, "ours").facts["tables"] = len(workload.tables)
    bench.results.get(small.WORK, "ours").facts["tables"] = len(fewer.tables)


def _open_pages(bench: Bench, product: Product) -> None:
    """Each sample is a new browser, with nothing cached, until the page shows a table."""
    schema, table = product.workload.schema, product.workload.tables[0]
    pages = {
        ASSET_LIST: ("assets?view=flat", table),
        TABLE_PAGE: (f"assets/{JOB}/{schema}/{table}", "updated_at"),
    }
    with up(product) as (process, address):
        await_ui(process, address, time.time() + 300)
        for name, (path, text) in pages.items():
            with bench.recording(WORK, name) as entry:
                for _ in range(bench.repeats):
                    with browser_page() as page, Meter().measuring(product.workload) as sample:
                        page.goto(f"{address}/{path}")
                        page.get_by_text(text).first.wait_for(timeout=300_000)
                    entry.samples.append(sample)


def goals(results: Results) -> list[Goal]:
    many, fewer = results.get(WORK, "ours"), results.get(small.WORK, "ours")
    growth = ratio(compare(many, fewer), ratio(many.fact("tables"), fewer.fact("tables")))
    return [
        Goal("time per table, at 10,000 / at 1,000", growth, maximum=1.3),
        Goal("seconds to load definitions", results.get(WORK, LOADING).median(), below=15),
        *(
            Goal(f"seconds for {name}", results.get(WORK, name).median(), below=USABLE_SECONDS)
            for name in (ASSET_LIST, TABLE_PAGE)
        ),
    ]
