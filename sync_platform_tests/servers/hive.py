"""A Hive metastore on Derby, run from the jars that come with PySpark."""

import socket
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pymetastore.hive_metastore.ThriftHiveMetastore import Client
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport import TSocket, TTransport

from sync_platform.runtime.java import spark_home
from sync_platform_tests.servers.programs import find
from sync_platform_tests.servers.server import HOST, Server


class Metastore(Server):
    @contextmanager
    def client(self) -> Iterator[Any]:
        with closing(TTransport.TBufferedTransport(TSocket.TSocket(HOST, self.port))) as transport:
            transport.open()
            yield Client(TBinaryProtocol(transport))

    def calls(self) -> list[str]:
        """Those since this was last asked."""
        log = self.folder / "calls.log"
        made = log.read_text().split()
        log.write_text("")
        return made

    def _command(self) -> Sequence[str | Path]:
        settings = {
            "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
            "datanucleus.schema.autoCreateAll": "true",
            "hive.metastore.schema.verification": "false",
            "hive.metastore.warehouse.dir": self.folder / "warehouse",
            "hive.stats.autogather": "false",
        }
        return [
            find("java", conda="openjdk", apt=["default-jdk-headless"]),
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            "--add-opens=java.base/java.net=ALL-UNNAMED",
            *(f"-D{name}={value}" for name, value in settings.items()),
            "-cp",
            f"{spark_home()}/jars/*",
            Path(__file__).with_name("LoopbackMetastore.java"),
            str(self.port),
        ]

    def _ready(self) -> bool:
        with suppress(OSError), socket.create_connection((HOST, self.port), 1):
            return True
        return False
