"""The floor: one psql per core runs `COPY BINARY` and throws the bytes away."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import commands
from benchmarks.bench import Bench, scratch
from benchmarks.meter import Meter
from benchmarks.results import Failed, Sample
from benchmarks.workloads import Workload
from sync_platform_tests.servers.postgres import Postgres

NAME = "copy"


def measure(bench: Bench, work: str, workload: Workload) -> None:
    with bench.recording(work, NAME) as entry:
        entry.note = f"{commands.CORES} parallel COPY BINARY to nowhere"
        entry.samples.extend(_once(bench.workloads.postgres, workload) for _ in range(bench.repeats))


def _once(server: Postgres, workload: Workload) -> Sample:
    meter = Meter()

    def psql(script: Path) -> commands.Output:
        command = [*server.psql_command(workload.database), "-f", str(script)]
        return commands.run(command, env={"PGPASSWORD": server.password}, meter=meter).expect()

    copies = [f"\\copy {source} to '{os.devnull}' (format binary)\n" for source in _sources(server, workload)]
    with scratch() as folder, ThreadPoolExecutor(commands.CORES) as pool:
        scripts = [folder / f"{lane}.sql" for lane in range(commands.CORES)]
        for lane, script in enumerate(scripts):
            script.write_text("".join(copies[lane :: commands.CORES]))
        with meter.measuring(workload) as sample:
            outputs = list(pool.map(psql, scripts))
    rows = sum(int(line.removeprefix("COPY ")) for output in outputs for line in output.stdout.splitlines())
    if rows != (expected := workload.rows * len(workload.tables)):
        raise Failed(f"copied {rows} rows of {expected}")
    sample.data_seconds = sample.seconds
    return sample


def _sources(server: Postgres, workload: Workload) -> list[str]:
    """Whole tables, or a lone table's page ranges, which read faster than ranges of its key."""
    tables = [f"{workload.schema}.{table}" for table in workload.tables]
    if len(tables) > 1:
        return tables
    with server.connect(workload.database) as connection:
        ((pages,),) = connection.execute("select relpages from pg_class where oid = %s::regclass", tables)
    step = pages // commands.CORES + 1
    return [
        f"(select * from {tables[0]} where ctid >= '({low},0)' and ctid < '({low + step},0)')"
        for low in range(0, pages, step)
    ]
