"""Peak memory at 50M rows, and on rows of 4 MiB, against that at 5M rows."""

from benchmarks.bench import Bench
from benchmarks.product import measure_ours
from benchmarks.results import Goal, Results, compare
from benchmarks.scenarios import big

LONG = "50M rows, PostgreSQL"
WIDE = "500 rows of 4 MiB"


def measure(bench: Bench) -> None:
    measure_ours(bench, big.WORK, bench.workloads.one_table(big.ROWS))
    measure_ours(bench, LONG, bench.workloads.one_table(50_000_000))
    measure_ours(bench, WIDE, bench.workloads.wide_table(500))


def goals(results: Results) -> list[Goal]:
    base = results.get(big.WORK, "ours")
    return [
        Goal(
            f"peak RSS, {name} / 5M", compare(results.get(work, "ours"), base, "peak_rss_bytes"), maximum=1.3
        )
        for name, work in (("50M rows", LONG), ("wide rows", WIDE))
    ]
