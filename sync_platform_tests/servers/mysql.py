"""MariaDB and MySQL, each with a row-based binary log."""

import os
import secrets
import subprocess
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote

import pymysql
from pymysql.constants import CLIENT

from sync_platform_tests.servers.programs import find
from sync_platform_tests.servers.server import HOST, Server

DEFAULT_SETTINGS = {
    "server-id": 1,
    "log-bin": "binlog",
    "binlog-format": "ROW",
    "binlog-row-image": "FULL",
    "binlog-row-metadata": "FULL",
    "sync-binlog": 0,
    "innodb-flush-log-at-trx-commit": 2,
    "character-set-server": "utf8mb4",
    "default-time-zone": "+00:00",
    "max-allowed-packet": "256M",
    "skip-name-resolve": "ON",
    # Relative to the data folder, because a socket's path may be only about 100 bytes long.
    "socket": "server.sock",
}


class MySQLFamily(Server):
    """`settings` are server options without their dashes; changes to `.settings` apply at the next start."""

    user = "root"
    own_settings: ClassVar[Mapping[str, object]] = {}

    def __init__(self, settings: Mapping[str, object] | None = None, folder: Path | None = None) -> None:
        super().__init__(folder)
        self.settings = dict(settings or {})
        self.password = secrets.token_hex(12)

    def url(self, database: str | None = None, user: str | None = None, password: str | None = None) -> str:
        secret = self.password if password is None else password
        login = f"{quote(user or self.user, safe='')}:{quote(secret, safe='')}"
        return f"mysql://{login}@{HOST}:{self.port}" + (f"/{quote(database, safe='')}" if database else "")

    def connect(self, database: str | None = None) -> "pymysql.Connection[pymysql.cursors.Cursor]":
        return pymysql.connect(
            host=HOST,
            port=self.port,
            user=self.user,
            password=self.password,
            database=database,
            charset="utf8mb4",
            autocommit=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
        )

    def create_database(self, name: str) -> None:
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(f"create database `{name.replace('`', '``')}`")

    def _base_options(self) -> list[str]:
        as_root = ["--user=root"] if os.geteuid() == 0 else []
        return ["--no-defaults", f"--datadir={self.folder / 'data'}", *as_root]

    def _server_options(self) -> list[str]:
        account = f"'{self.user}'@'{HOST}'"
        script = self.folder / "init.sql"
        script.write_text(
            "set sql_log_bin = 0;\n"
            f"create user if not exists {account};\n"
            f"alter user {account} identified by '{self.password}';\n"
            f"grant all on *.* to {account} with grant option;\n"
        )
        fixed = {"bind-address": HOST, "port": self.port, "init-file": script, "tmpdir": self.folder}
        settings = {**DEFAULT_SETTINGS, **self.own_settings, **self.settings, **fixed}
        return [*self._base_options(), *(f"--{name}={value}" for name, value in settings.items())]

    def _ready(self) -> bool:
        try:
            self.connect().close()
        except pymysql.OperationalError:
            return False
        return True


class MariaDB(MySQLFamily):
    def _prepare(self) -> None:
        if not (self.folder / "data").exists():
            self._run(_mariadb("mariadb-install-db"), *self._base_options(), "--skip-test-db", "--force")

    def _command(self) -> Sequence[str | Path]:
        return [_mariadb("mariadbd"), *self._server_options()]


class MySQL(MySQLFamily):
    own_settings: ClassVar[Mapping[str, object]] = {
        "mysqlx": "OFF",
        "gtid-mode": "ON",
        "enforce-gtid-consistency": "ON",
    }

    def _prepare(self) -> None:
        if not (self.folder / "data").exists():
            self._run(_mysqld(), *self._base_options(), "--initialize-insecure")

    def _command(self) -> Sequence[str | Path]:
        return [_mysqld(), *self._server_options()]


def _mariadb(program: str) -> Path:
    return find(program, apt=["mariadb-server-core", "mariadb-client-core"])


@cache
def _mysqld() -> Path:
    def is_mysql(program: Path) -> bool:
        return b"MariaDB" not in subprocess.run([program, "--version"], capture_output=True).stdout

    return find("mysqld", conda="mysql-server", accept=is_mysql)
