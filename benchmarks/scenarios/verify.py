"""`verify` on 5M rows with one changed cell, against a full sync."""

from deltalake import DeltaTable

from benchmarks.bench import Bench
from benchmarks.product import JOB, installation
from benchmarks.results import Entry, Failed, Goal, Results, compare
from benchmarks.scenarios import big

WORK = "Verifying 5M rows"
SYNC, VERIFY = "full sync", "verify, one cell changed"


def measure(bench: Bench) -> None:
    workload = bench.workloads.one_table(big.ROWS)
    with bench.recording(WORK, VERIFY) as entry, installation(workload) as product:
        product.fresh_sync()
        bench.results.add(WORK, SYNC, Entry([product.fresh_sync() for _ in range(bench.repeats)]))
        target = DeltaTable(product.tables_folder / workload.tables[0])
        target.update(updates={"customer": "customer + 1"}, predicate=f"id = {workload.rows // 2}")
        for _ in range(bench.repeats):
            sample, document = product.measure("verify", JOB, status=1)
            if [table.get("changed") for table in document["tables"]] != [1]:
                raise Failed(f"one changed row was reported as {document['tables']}")
            entry.samples.append(sample)


def goals(results: Results) -> list[Goal]:
    slowdown = compare(results.get(WORK, VERIFY), results.get(WORK, SYNC))
    return [Goal("time, verify / full sync", slowdown, maximum=2)]
