"""1,000 tables of 1,000 rows, on each of Dagster's storages and against every peer."""

from benchmarks.bench import Bench
from benchmarks.peers import copy_floor, dlt, seatunnel, spark_jdbc
from benchmarks.product import installation, measure_ours
from benchmarks.results import Goal, Results, compare

WORK = "1,000 small tables"
TABLES = 1000


def measure(bench: Bench) -> None:
    workload = bench.workloads.small_tables(TABLES)
    measure_ours(bench, WORK, workload)
    postgres = bench.workloads.postgres
    postgres.create_database("dagster")
    storages: dict[str, dict[str, object]] = {
        "stock SQLite": {},
        "PostgreSQL": {"storage": {"postgres": {"postgres_url": postgres.url("dagster")}}},
    }
    for storage, settings in storages.items():
        with bench.recording(WORK, f"ours, Dagster on {storage}") as entry, installation(workload) as product:
            product.use_dagster_home(settings)
            product.fresh_sync()
            entry.samples.extend(product.fresh_sync() for _ in range(bench.repeats))
    for peer in (dlt, spark_jdbc, seatunnel, copy_floor):
        if peer.NAME in bench.peers:
            peer.measure(bench, WORK, workload)


def goals(results: Results) -> list[Goal]:
    ours = results.get(WORK, "ours")
    peers = {name: results.get(WORK, name) for name in (dlt.NAME, spark_jdbc.NAME, seatunnel.NAME)}
    return [
        Goal("time, dlt / ours", compare(peers[dlt.NAME], ours), minimum=5),
        Goal("data phase, dlt / ours", compare(peers[dlt.NAME], ours, "data_seconds"), minimum=15),
        Goal("time, spark-jdbc / ours", compare(peers[spark_jdbc.NAME], ours), minimum=5),
        Goal("time, ours / seatunnel", compare(ours, peers[seatunnel.NAME]), below=1),
        *(
            Goal(f"CPU seconds, ours / {name}", compare(ours, peer, "cpu_seconds"), maximum=0.5)
            for name, peer in peers.items()
        ),
    ]
