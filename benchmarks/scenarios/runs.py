"""200 runs in a row of a small job: whether the Spark server's resources level off."""

from dataclasses import replace

import psutil

from benchmarks import checksums, commands
from benchmarks.bench import Bench
from benchmarks.meter import Meter
from benchmarks.product import JOB, installation
from benchmarks.results import Failed, Goal, Results, ratio
from benchmarks.scenarios import small
from sync_platform_tests.servers.programs import find

WORK = "200 runs in a row"
TABLES = 5
RESOURCES = ("JVM threads", "Metaspace MiB", "Python processes")
GROWTH = "last / halfway"


def measure(bench: Bench) -> None:
    workload = bench.workloads.small_tables(small.TABLES)
    workload = replace(workload, tables=workload.tables[:TABLES])
    last = bench.workloads.scaled(200, least=4)
    readings = {max(1, last // 20), last // 4, last // 2, last}
    with bench.recording(WORK, "ours") as entry, installation(workload) as product:
        product.write_job(tables={f"{workload.schema}.{table}": None for table in workload.tables})
        product.call("spark", "start").expect()
        pid = product.server_pid()
        if pid is None:
            raise Failed("`spark start` left no server running")
        for number in range(1, last + 1):
            meter = Meter()
            meter.follow(pid)
            with meter.measuring(workload) as sample:
                output = product.call("run", JOB, "--json", meter=meter)
            sample.data_seconds = output.expect().json()["data_seconds"]
            entry.samples.append(sample)
            if number in readings:
                checksums.check(workload, product.tables_folder)
                for resource, value in zip(RESOURCES, _resources(pid), strict=True):
                    entry.facts[f"{resource} at run {number}"] = value
        for resource in RESOURCES:
            halfway, end = (entry.facts[f"{resource} at run {number}"] for number in (last // 2, last))
            entry.facts[f"{resource}, {GROWTH}"] = round(ratio(end, max(halfway, 1)) or 0, 3)


def goals(results: Results) -> list[Goal]:
    """To level off is to grow by at most a tenth over the second half of the runs."""
    entry = results.get(WORK, "ours")
    return [Goal(f"{name}, {GROWTH}", entry.fact(f"{name}, {GROWTH}"), maximum=1.1) for name in RESOURCES]


def _resources(pid: int) -> tuple[float, float, float]:
    root = psutil.Process(pid)
    names = {process: process.name() for process in [root, *root.children(recursive=True)]}
    jvm = next(process for process, name in names.items() if name == "java")
    threads = jvm.num_threads()
    jstat = find("jstat", conda="openjdk", apt=["default-jdk-headless"])
    header, values = (
        commands.run([jstat, "-gc", str(jvm.pid)], env={"LC_ALL": "C"}).expect().stdout.splitlines()
    )
    metaspace_kib = float(values.split()[header.split().index("MU")])
    return threads, round(metaspace_kib / 1024, 1), sum(name.startswith("python") for name in names.values())
