"""Plain Spark: the JDBC reader into Parquet files."""

import json

from benchmarks import checksums, commands
from benchmarks.bench import Bench, scratch
from benchmarks.meter import Meter
from benchmarks.peers import environments
from benchmarks.results import Sample
from benchmarks.workloads import Workload
from sync_platform_tests.servers.server import HOST

NAME = "spark-jdbc"
VERSION = "4.2.1"


def measure(bench: Bench, work: str, workload: Workload) -> None:
    with bench.recording(work, NAME) as entry:
        entry.note = f"{VERSION}, to Parquet; the data phase leaves out the session's start"
        entry.samples.extend(_once(workload) for _ in range(bench.repeats))


def _once(workload: Workload) -> Sample:
    python = environments.python(NAME, [f"pyspark=={VERSION}"])
    (driver,) = environments.jars("postgres-driver", [environments.POSTGRES_DRIVER])
    with scratch() as folder:
        job = {
            "url": f"jdbc:postgresql://{HOST}:{workload.server.port}/{workload.database}",
            "user": workload.server.user,
            "password": workload.server.password,
            "driver": str(driver),
            "schema": workload.schema,
            "tables": workload.tables,
            "rows": workload.rows,
            "cores": commands.CORES,
            "target": str(folder / "lake"),
        }
        (folder / "job.json").write_text(json.dumps(job))
        command = [python, environments.SCRIPTS / "run_spark_jdbc.py", folder / "job.json"]
        env = {"SPARK_LOCAL_IP": HOST, "SPARK_LOCAL_DIRS": str(folder), "PYSPARK_PYTHON": str(python)}
        meter = Meter()
        with meter.measuring(workload) as sample:
            output = commands.run(command, env=env, cwd=folder, meter=meter)
        sample.data_seconds = output.expect().json()["data_seconds"]
        checksums.check(workload, folder / "lake")
    return sample
