"""A single-node HDFS cluster with WebHDFS, run from Hadoop's Maven artifacts."""

import os
from collections.abc import Sequence
from pathlib import Path

import requests

from sync_platform_tests.servers import maven
from sync_platform_tests.servers.programs import cache_folder, find
from sync_platform_tests.servers.server import HOST, Server, free_port

VERSION = "3.4.1"
ARTIFACTS = [
    *(f"org.apache.hadoop:hadoop-client-{part}:{VERSION}" for part in ("minicluster", "api", "runtime")),
    "javax.xml.bind:jaxb-api:2.3.1",  # WebHDFS needs it, and Java dropped it in 11
]


class Hdfs(Server):
    """A NameNode and a DataNode in one JVM. `.port` is `.http_port`, and `.user` is the superuser."""

    user = "hdfs"

    def __init__(self, folder: Path | None = None) -> None:
        super().__init__(folder)
        self.http_port = self.port
        self.rpc_port = free_port()
        self._datanode_ports = [free_port() for _ in range(3)]

    def _command(self) -> Sequence[str | Path]:
        classpath = os.pathsep.join(map(str, maven.jars(cache_folder() / "hadoop", ARTIFACTS)))
        data, http, ipc = self._datanode_ports
        settings = {
            "fs.defaultFS": f"hdfs://{HOST}:{self.rpc_port}",
            "hadoop.tmp.dir": self.folder / "data",
            "dfs.replication": 1,
            "dfs.namenode.http-address": f"{HOST}:{self.http_port}",
            "dfs.namenode.safemode.extension": 0,
            "dfs.namenode.safemode.min.datanodes": 1,
            "dfs.namenode.datanode.registration.ip-hostname-check": "false",
            "dfs.datanode.hostname": HOST,
            "dfs.datanode.address": f"{HOST}:{data}",
            "dfs.datanode.http.address": f"{HOST}:{http}",
            "dfs.datanode.ipc.address": f"{HOST}:{ipc}",
        }
        return [
            find("java", conda="openjdk", apt=["default-jdk-headless"]),
            "-Xmx512m",
            "-XX:TieredStopAtLevel=1",
            "--add-opens=java.base/java.lang=ALL-UNNAMED",
            f"-Djava.io.tmpdir={self.folder}",
            "-cp",
            classpath,
            Path(__file__).with_name("SingleNodeHdfs.java"),
            *(f"{name}={value}" for name, value in settings.items()),
        ]

    def _environment(self) -> dict[str, str]:
        return {"HADOOP_USER_NAME": self.user}

    def _ready(self) -> bool:
        query = {"qry": "Hadoop:service=NameNode,name=FSNamesystemState"}
        try:
            beans = requests.get(f"http://{HOST}:{self.port}/jmx", params=query, timeout=5).json()["beans"]
        except requests.RequestException:
            return False
        return any(bean["FSState"] == "Operational" and bean["CapacityRemaining"] > 0 for bean in beans)
