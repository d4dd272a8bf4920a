"""One MariaDB table of 5M rows, against dlt with ConnectorX."""

from benchmarks.bench import Bench
from benchmarks.peers import dlt
from benchmarks.product import measure_ours
from benchmarks.results import Goal, Results, compare

WORK = "5M rows, MariaDB"


def measure(bench: Bench) -> None:
    workload = bench.workloads.mariadb_table(5_000_000)
    measure_ours(bench, WORK, workload)
    if dlt.NAME in bench.peers:
        dlt.measure(bench, WORK, workload, backends=["connectorx"])
    workload.server.close()


def goals(results: Results) -> list[Goal]:
    return [
        Goal("time, ours / dlt", compare(results.get(WORK, "ours"), results.get(WORK, dlt.NAME)), below=1)
    ]
