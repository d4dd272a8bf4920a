"""Apache SeaTunnel's Zeta engine in local mode: the JDBC source into Parquet files."""

import json
import os
from pathlib import Path

import yaml

from benchmarks import checksums, commands
from benchmarks.bench import Bench, scratch
from benchmarks.meter import Meter
from benchmarks.peers import environments
from benchmarks.results import Sample
from benchmarks.workloads import Workload
from sync_platform_tests.servers.programs import find
from sync_platform_tests.servers.server import HOST, free_port

NAME = "seatunnel"
VERSION = "2.3.8"
HEAP = "8g"
ARTIFACTS = [
    f"org.apache.seatunnel:seatunnel-starter:{VERSION}",
    f"org.apache.seatunnel:seatunnel-transforms-v2:{VERSION}",
    f"org.apache.seatunnel:seatunnel-hadoop3-3.1.4-uber:{VERSION}:optional",
    f"org.apache.seatunnel:connector-jdbc:{VERSION}",
    f"org.apache.seatunnel:connector-file-local:{VERSION}",
    environments.POSTGRES_DRIVER,
]
PLUGINS = "seatunnel.source.Jdbc = connector-jdbc\nseatunnel.sink.LocalFile = connector-file-local\n"
LOGGING = """
rootLogger.level = WARN
rootLogger.appenderRef.console.ref = console
appender.console.name = console
appender.console.type = Console
appender.console.target = SYSTEM_ERR
"""


def measure(bench: Bench, work: str, workload: Workload) -> None:
    with bench.recording(work, NAME) as entry:
        entry.note = f"{VERSION}, Zeta in local mode, to Parquet, heap of at most {HEAP}"
        entry.samples.extend(_once(workload) for _ in range(bench.repeats))


def _once(workload: Workload) -> Sample:
    with scratch() as home:
        (home / "job.json").write_text(json.dumps(_job(workload, home)))
        command = [*_install(home), "--master", "local", "--config", str(home / "job.json")]
        meter = Meter()
        with meter.measuring(workload) as sample:
            output = commands.run(command, env={"SEATUNNEL_HOME": str(home)}, cwd=home, meter=meter)
        output.expect()
        checksums.check(workload, home / "lake")
    return sample


def _install(home: Path) -> list[str]:
    """Lays out a SeaTunnel home as its distribution does, and returns the command that starts it."""
    for jar in environments.jars(NAME, ARTIFACTS):
        kind = "connectors" if "connector-" in jar.name else "starter" if "starter" in jar.name else "lib"
        (home / kind).mkdir(exist_ok=True)
        (home / kind / jar.name).symlink_to(jar)
    (home / "connectors" / "plugin-mapping.properties").write_text(PLUGINS)
    (home / "log4j2.properties").write_text(LOGGING)
    properties = {"log4j2.configurationFile": home / "log4j2.properties", "java.io.tmpdir": home}
    for name, settings in _engine_settings(home).items():
        path = properties[f"{name.replace('-', '.')}.config"] = home / f"{name}.yaml"
        path.write_text(yaml.safe_dump({name: settings}))
    return [
        str(find("java", conda="openjdk", apt=["default-jdk-headless"])),
        f"-Xmx{HEAP}",
        "-XX:+UseParallelGC",
        "-Dhazelcast.phone.home.enabled=false",
        *(f"-D{name}={value}" for name, value in properties.items()),
        "-cp",
        os.pathsep.join([f"{home}/lib/*", f"{home}/starter/*"]),
        "org.apache.seatunnel.core.starter.seatunnel.SeaTunnelClient",
    ]


def _engine_settings(home: Path) -> dict[str, object]:
    port = free_port()
    off = {"enabled": False}
    return {
        "hazelcast": {
            "cluster-name": "bench",
            "network": {
                "port": {"port": port, "port-count": 1},
                "interfaces": {"enabled": True, "interfaces": [HOST]},
                "rest-api": off,
                "join": {
                    "multicast": dict(off),
                    "auto-detection": dict(off),
                    "tcp-ip": {"enabled": True, "member-list": [f"{HOST}:{port}"]},
                },
            },
            "properties": {
                "hazelcast.phone.home.enabled": "false",
                "hazelcast.socket.bind.any": "false",
                "hazelcast.logging.type": "log4j2",
                "hazelcast.tcp.join.port.try.count": 1,
                "hazelcast.wait.seconds.before.join": 0,
            },
        },
        "hazelcast-client": {
            "cluster-name": "bench",
            "network": {"cluster-members": [f"{HOST}:{port}"], "auto-detection": off},
            "properties": {"hazelcast.logging.type": "log4j2"},
        },
        "seatunnel": {
            "engine": {
                "classloader-cache-mode": True,
                "slot-service": {"dynamic-slot": True},
                "checkpoint": {
                    "interval": 300_000,
                    "timeout": 3_600_000,
                    "storage": {"type": "localfile", "plugin-config": {"namespace": f"{home}/checkpoints/"}},
                },
                "telemetry": {"metric": off},
            }
        },
    }


def _job(workload: Workload, home: Path) -> dict[str, object]:
    paths = [f"{workload.database}.{workload.schema}.{table}" for table in workload.tables]
    source = {
        "plugin_name": "Jdbc",
        "url": f"jdbc:postgresql://{HOST}:{workload.server.port}/{workload.database}",
        "driver": "org.postgresql.Driver",
        "user": workload.server.user,
        "password": workload.server.password,
        "fetch_size": 10_000,
        "split.size": 500_000,
        "table_list": [{"table_path": path} for path in paths],
    }
    sink = {
        "plugin_name": "LocalFile",
        "path": f"{home}/lake/${{table_name}}",
        "tmp_path": f"{home}/staging/${{table_name}}",
        "file_format_type": "parquet",
        "compress_codec": "snappy",
    }
    return {"env": {"job.mode": "BATCH", "parallelism": commands.CORES}, "source": [source], "sink": [sink]}
