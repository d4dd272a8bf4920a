"""Source databases for tests, read through drivers that the product's conversions have no part in."""

import sqlite3
import uuid
from datetime import datetime, timedelta

START = datetime(2026, 1, 1)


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
