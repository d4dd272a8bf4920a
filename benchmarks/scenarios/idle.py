"""1,000 incremental tables, synced again when nothing has changed."""

from benchmarks.bench import Bench
from benchmarks.product import Product, installation
from benchmarks.results import Entry, Goal, Results, compare
from benchmarks.scenarios import small

WORK = "1,000 incremental tables"
FIRST, SECOND = "first run", "second run, no changes"
COMMITS = "new Delta commits"
INCREMENTAL = {"mode": "incremental", "cursor": "updated_at"}


def measure(bench: Bench) -> None:
    workload = bench.workloads.small_tables(small.TABLES)
    with bench.recording(WORK, SECOND) as second, installation(workload) as product:
        product.fresh_sync(defaults=INCREMENTAL)
        first = Entry()
        second.facts[COMMITS] = 0
        for _ in range(bench.repeats):
            first.samples.append(product.fresh_sync(defaults=INCREMENTAL))
            bench.results.add(WORK, FIRST, first)
            before = _commits(product)
            second.samples.append(product.sync())
            second.facts[COMMITS] += len(_commits(product) - before)


def goals(results: Results) -> list[Goal]:
    first, second = results.get(WORK, FIRST), results.get(WORK, SECOND)
    return [
        Goal(COMMITS, second.fact(COMMITS), maximum=0),
        Goal("data phase, second run / first", compare(second, first, "data_seconds"), below=0.5),
    ]


def _commits(product: Product) -> set[str]:
    return set(map(str, product.tables_folder.glob("*/_delta_log/*.json")))
