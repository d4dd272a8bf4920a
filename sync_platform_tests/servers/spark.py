"""The processes of a standalone Spark cluster."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sync_platform.runtime.java import find_java, spark_home
from sync_platform_tests.servers.server import HOST, Server, free_port


class Master(Server):
    @property
    def url(self) -> str:
        return f"spark://{HOST}:{self.port}"

    def _daemon(self, name: str, *arguments: str | Path) -> list[str | Path]:
        java = [
            find_java() / "bin/java",
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "-Dspark.master.rest.enabled=false",
        ]
        addresses = ["--host", HOST, "--port", str(self.port), "--webui-port", str(free_port())]
        return [
            *java,
            "-cp",
            f"{spark_home()}/jars/*",
            f"org.apache.spark.deploy.{name}",
            *addresses,
            *arguments,
        ]

    def _command(self) -> Sequence[str | Path]:
        return self._daemon("master.Master")

    def _environment(self) -> dict[str, str]:
        home = {"SPARK_HOME": str(spark_home()), "JAVA_HOME": str(find_java()), "SPARK_SCALA_VERSION": "2.13"}
        return home | {"SPARK_LOCAL_IP": HOST, "SPARK_LOCAL_DIRS": str(self.folder)}

    def _ready(self) -> bool:
        with suppress(OSError), socket.create_connection((HOST, self.port), 1):
            return True
        return False


class Worker(Master):
    def __init__(self, master: Master) -> None:
        super().__init__()
        self._master = master

    def _command(self) -> Sequence[str | Path]:
        return self._daemon(
            "worker.Worker", "--cores", "1", "--work-dir", self.folder / "work", self._master.url
        )
