"""Source databases for tests, read through drivers that the product's conversions have no part in."""

import sqlite3
import uuid
from contextlib import suppress
from datetime import datetime, timedelta
from pathlib import Path

import psycopg
import pymysql

from sync_platform.catalog.sources import source_type
from sync_platform.config.urls import parse_url
from sync_platform.sources.base import SourceSetup

START = datetime(2026, 1, 1)
DRIVERS = {
    "postgresql": "org.postgresql:postgresql:42.7.4",
    "mariadb": "org.mariadb.jdbc:mariadb-java-client:3.5.3",
}


def source_of(url, base):
    address = parse_url(url, base)
    return source_type(address)(address, SourceSetup())


def through_jdbc(db, url=None):
    """A job's `source` that reaches the database by its JDBC driver."""
    address = parse_url(url or db.url, Path())
    scheme = address.scheme.replace("mysql", "mariadb")
    url = f"jdbc:{scheme}://{address.host}:{address.port}/{address.database}?user={address.user}"
    return {"url": url, "password": address.password, "jars": [DRIVERS[scheme]]}


class Database:
    placeholder = "%s"
    timestamp = "DATETIME(6)"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def quote(self, name):
        return '"' + name.replace('"', '""') + '"'

    def execute(self, sql, *values):
        cursor = self.connection.cursor()
        cursor.execute(sql, *([self.adapted(values)] if values else []))
        return cursor

    def adapted(self, values):
        return values

    def query(self, sql, *values):
        return [tuple(row) for row in self.execute(sql, *values).fetchall()]

    def insert(self, table, rows):
        name = self.quote(table).replace("%", "%%" if self.placeholder == "%s" else "%")
        for start in range(0, len(rows), 1000):
            part = rows[start : start + 1000]
            marks = ", ".join(["(" + ", ".join([self.placeholder] * len(part[0])) + ")"] * len(part))
            self.execute(f"INSERT INTO {name} VALUES {marks}", *(value for row in part for value in row))

    def orders(self, table="orders", rows=20, key="PRIMARY KEY"):
        """A table of `id`, `note` and `at`, in which `at` goes up by a day with each row."""
        self.execute(
            f"CREATE TABLE {self.quote(table)} (id INTEGER {key}, note VARCHAR(200), at {self.timestamp})"
        )
        self.insert(table, [(n, f"note {n}", START + timedelta(n - rows)) for n in range(1, rows + 1)])

    def rows(self, table, columns="*", where="1=1"):
        return self.query(f"SELECT {columns} FROM {self.quote(table)} WHERE {where}")


class PostgresDatabase(Database):
    schema = "public"
    timestamp = "TIMESTAMP"

    def __init__(self, server):
        self.server, self.name = server, f"d{uuid.uuid4().hex[:12]}"
        server.create_database(self.name)
        self.url, self.connection = server.url(self.name), server.connect(self.name)

    def __exit__(self, *_):
        with suppress(psycopg.Error):
            self.execute(
                "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots "
                "WHERE database = current_database()"
            )
        super().__exit__()

    def cut_connections(self):
        self.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE application_name = 'sync_platform' AND datname = current_database()"
        )

    def connect(self):
        return self.server.connect(self.name)

    def reader(self, limit=-1):
        """A new user who may only read: the name, and the URL."""
        user = f"u{uuid.uuid4().hex[:12]}"
        self.execute(f"CREATE ROLE {user} LOGIN PASSWORD 'reader-secret' CONNECTION LIMIT {limit}")
        self.execute(f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {user}")
        return user, self.server.url(self.name, user, "reader-secret")

    def sessions(self, user):
        return {pid for (pid,) in self.query("SELECT pid FROM pg_stat_activity WHERE usename = %s", user)}


class MySqlDatabase(Database):
    def __init__(self, server):
        self.server = server
        self.name = self.schema = f"d{uuid.uuid4().hex[:12]}"
        server.create_database(self.name)
        self.url, self.connection = server.url(self.name), server.connect(self.name)
        self.execute("SET time_zone = '+00:00', sql_mode = ''")

    def quote(self, name):
        return "`" + name.replace("`", "``") + "`"

    def connect(self):
        return self.server.connect(self.name)

    def cut_connections(self):
        others = (
            "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"
        )
        for (number,) in self.query(others):
            with suppress(pymysql.Error):
                self.execute(f"KILL {number}")

    def reader(self, limit=0):
        user = f"u{uuid.uuid4().hex[:12]}"
        for host in ("%", "localhost"):
            self.execute(
                f"CREATE USER '{user}'@'{host}' IDENTIFIED BY 'reader-secret' "
                f"WITH MAX_USER_CONNECTIONS {limit}"
            )
            self.execute(f"GRANT SELECT ON {self.name}.* TO '{user}'@'{host}'")
        return user, self.server.url(self.name, user, "reader-secret")

    def sessions(self, user):
        return {
            n for (n,) in self.query("SELECT id FROM information_schema.processlist WHERE user = %s", user)
        }


class SqliteDatabase(Database):
    schema = "main"
    placeholder = "?"
    timestamp = "DATETIME"

    def __init__(self, path):
        self.url = f"sqlite:///{path}"
        self.connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self.connection.execute("PRAGMA journal_mode = WAL")
        self.connection.execute("PRAGMA synchronous = OFF")

    def adapted(self, values):
        return [value if isinstance(value, int | float | bytes | None) else str(value) for value in values]
