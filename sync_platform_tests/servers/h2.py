"""H2's TCP server."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sync_platform.runtime.java import find_java
from sync_platform.sources.jdbc import jars
from sync_platform_tests.servers.programs import cache_folder
from sync_platform_tests.servers.server import HOST, Server

DRIVER = "com.h2database:h2:2.3.232"


class H2(Server):
    user, password = "sa", "h2-secret"

    def url(self, database: str) -> str:
        return f"jdbc:h2:tcp://{HOST}:{self.port}/mem:{database};DB_CLOSE_DELAY=-1"

    def execute(self, database: str, sql: str) -> None:
        (script := self.folder / "script.sql").write_text(sql)
        login = ["-url", self.url(database), "-user", self.user, "-password", self.password]
        self._run(*self._java(), "org.h2.tools.RunScript", *login, "-script", script)

    def _java(self) -> list[str | Path]:
        (jar,) = jars.resolve([DRIVER], Path(), cache_folder(), ()).paths
        return [find_java() / "bin/java", "-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8", "-cp", jar]

    def _command(self) -> Sequence[str | Path]:
        options = ["-tcp", "-tcpPort", str(self.port), "-ifNotExists"]
        return [*self._java(), f"-Dh2.bindAddress={HOST}", "org.h2.tools.Server", *options]

    def _ready(self) -> bool:
        with suppress(OSError), socket.create_connection((HOST, self.port), 1):
            return True
        return False
