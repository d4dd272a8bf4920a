"""PostgreSQL's log, through a slot and a publication of the same name."""

from __future__ import annotations

import re
import time
from collections.abc import Generator, Mapping, Sequence

import pyarrow as pa

from sync_platform.config.urls import Address
from sync_platform.model.changes import Changes, Notice
from sync_platform.model.errors import SyncError
from sync_platform.model.names import short_hash
from sync_platform.model.tables import Column, TableId, TableInfo
from sync_platform.model.values import Cells
from sync_platform.sources.log import ChangeLog, Enrolled, Wanted
from sync_platform.sources.postgres import publication
from sync_platform.sources.postgres.connection import quote_text
from sync_platform.sources.postgres.reflection import relations
from sync_platform.sources.postgres.replication import Stream, parse_lsn
from sync_platform.sources.postgres.source import PostgresSession
from sync_platform.sources.postgres.text import from_printed

_OLDEST_VERSION = 130000
_TABLES_PER_STATEMENT = 200
_OPTIONS = "(publish = 'insert, update, delete, truncate', publish_via_partition_root = true)"


def _prefix(installation: str) -> str:
    return f"sync_{short_hash(installation, 6)}_"


class PostgresLog(ChangeLog):
    def __init__(self, address: Address, owner: str) -> None:
        installation, job = owner.split("/")
        # Slots are shared by all the databases of a server.
        unique = short_hash(f"{owner}/{address.database}")
        self.slot = self._name = (
            f"{_prefix(installation)}{re.sub('[^a-z0-9]', '_', job.lower())[:40]}_{unique}"
        )
        self._address = address
        self._stream: Stream | None = None

    def problems(self, session: PostgresSession) -> list[SyncError]:
        ((version, level, standby, user, database, replicates, creates, room, published),) = (
            session.query(f"""
            SELECT current_setting('server_version_num')::int, current_setting('wal_level'),
                pg_is_in_recovery(),
                quote_ident(current_user), quote_ident(current_database()),
                (SELECT bool_or(rolsuper AND rolname = current_user OR rolreplication AND rolname =
                    current_user
                    OR rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')) FROM pg_roles),
                has_database_privilege(current_database(), 'CREATE'),
                (SELECT count(*) FILTER (WHERE slot_name <> '{self._name}') FROM pg_replication_slots)
                    < current_setting('max_replication_slots')::int,
                EXISTS (SELECT FROM pg_publication WHERE pubname = '{self._name}')""")
        )
        restart = "Then restart the server."
        checks = [
            (version >= _OLDEST_VERSION, "Capture needs PostgreSQL 13 or later", "Upgrade the server."),
            (not standby, "This server is a standby", "Capture from the primary."),
            (
                level == "logical",
                f"wal_level is {level}",
                f"Run: ALTER SYSTEM SET wal_level = logical; {restart}",
            ),
            (replicates, f"{user} may not replicate", f"Run: ALTER ROLE {user} REPLICATION;"),
            (
                room,
                "No replication slot is free",
                f"Run: ALTER SYSTEM SET max_replication_slots = <a higher number>; {restart}",
            ),
            (
                creates or published,
                f"{user} may not create a publication",
                f"Run: GRANT CREATE ON DATABASE {database} TO {user}; Or, as the tables' owner: "
                f"CREATE PUBLICATION {self._name} WITH {_OPTIONS};",
            ),
        ]
        return [SyncError(cause, remedy) for passed, cause, remedy in checks if not passed]

    def _judge(
        self, session: PostgresSession, tables: Sequence[Wanted]
    ) -> dict[TableId, publication.Facts | SyncError]:
        facts = publication.facts_of(session, self._name, [wanted.info.id for wanted in tables])
        return {
            wanted.info.id: publication.refusal_of(wanted, own, session.table(wanted.info), self._name) or own
            for wanted in tables
            if (own := facts.get(wanted.info.id))
        }

    def refusals(self, session: PostgresSession, tables: Sequence[Wanted]) -> dict[TableId, SyncError]:
        return {
            t: verdict
            for t, verdict in self._judge(session, tables).items()
            if isinstance(verdict, SyncError)
        }

    def enrol(
        self, session: PostgresSession, tables: Sequence[Wanted]
    ) -> dict[TableId, Enrolled | SyncError]:
        def write(sql: str) -> None:
            session.execute(f"BEGIN READ WRITE; {sql}; COMMIT")

        whole = "pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot"
        query = (
            f"SELECT {whole}, pg_has_role(pubowner, 'USAGE') FROM pg_publication "
            f"WHERE pubname = '{self._name}'"
        )
        if not (found := session.query(query)):
            write(f"CREATE PUBLICATION {self._name} WITH {_OPTIONS}")
        complete, owned = found[0] if found else (True, True)
        if not complete:
            raise SyncError(
                "The publication leaves changes out", f"Run: ALTER PUBLICATION {self._name} SET {_OPTIONS};"
            )
        verdicts = self._judge(session, tables)
        fit = {table for table, verdict in verdicts.items() if isinstance(verdict, publication.Facts)}
        published = {
            TableId(*row)
            for row in session.query(f"""
                SELECT n.nspname::text, c.relname::text FROM pg_publication p
                JOIN pg_publication_rel r ON r.prpubid = p.oid JOIN pg_class c ON c.oid = r.prrelid
                JOIN pg_namespace n ON n.oid = c.relnamespace WHERE p.pubname = '{self._name}'""")
        }
        if owned and fit != published:
            for verb, changed in (("DROP", sorted(published - fit)), ("ADD", sorted(fit - published))):
                names = [f"{session.quote(table.schema)}.{session.quote(table.name)}" for table in changed]
                for start in range(0, len(names), _TABLES_PER_STATEMENT):
                    some = ", ".join(names[start : start + _TABLES_PER_STATEMENT])
                    write(f"ALTER PUBLICATION {self._name} {verb} TABLE {some}")
            verdicts = self._judge(session, tables)
        outside = SyncError(
            "The table is not in the job's publication",
            f"As the publication's owner, add it with: ALTER PUBLICATION {self._name} ADD TABLE ...",
        )
        return {
            table: verdict
            if isinstance(verdict, SyncError)
            else (Enrolled(verdict.membership, verdict.marks) if verdict.membership else outside)
            for table, verdict in verdicts.items()
        }

    def resume(self, session: PostgresSession, position: str | None) -> tuple[str, str | None]:
        found = session.query(
            "SELECT confirmed_flush_lsn::text, wal_status = 'lost' OR restart_lsn IS NULL, "
            f"pg_current_wal_insert_lsn()::text FROM pg_replication_slots WHERE slot_name = '{self._name}'"
        )
        gap = f"The replication slot {self._name} is gone"
        for confirmed, lost, end in found:
            if lost:
                gap = f"The server removed WAL that the slot {self._name} needed"
            elif position and parse_lsn(confirmed) <= parse_lsn(position) <= parse_lsn(end):
                return position, None
            else:
                gap = f"The slot {self._name} was made again, or read by someone else"
            # A slot that is older than its publication can't be read at all, so none is taken over.
            self.close()
            session.query(f"SELECT pg_drop_replication_slot('{self._name}')::text")
        self.close()
        created = session.query(
            f"SELECT lsn::text FROM pg_create_logical_replication_slot('{self._name}', 'pgoutput')"
        )
        return created[0][0], gap

    def end(self, session: PostgresSession, exact: bool) -> str:
        # With synchronous_commit off, a commit shows before it is flushed, for at most three of these delays.
        ((flushed, inserted, delay),) = session.query(
            "SELECT pg_current_wal_flush_lsn()::text, pg_current_wal_insert_lsn()::text, setting::int "
            "FROM pg_settings WHERE name = 'wal_writer_delay'"
        )
        deadline = time.monotonic() + 4 * delay / 1000 * exact
        while parse_lsn(flushed) < parse_lsn(inserted) and time.monotonic() < deadline:
            time.sleep(0.01)
            ((flushed,),) = session.query("SELECT pg_current_wal_flush_lsn()::text")
        return str(flushed)

    def read(
        self, since: str, until: str, tables: Mapping[TableId, Wanted], seconds: float
    ) -> Generator[Changes | Notice | str]:
        if self._stream and self._stream.position != parse_lsn(since):
            self.close()
        self._stream = self._stream or Stream(self._address, self._name, parse_lsn(since))
        return self._stream.read(parse_lsn(until), tables, seconds)

    def acknowledge(self, position: str) -> None:
        if self._stream:
            self._stream.acknowledge(parse_lsn(position))

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.close()

    def unsettled(self, session: PostgresSession, tables: Sequence[TableInfo], position: str) -> set[str]:
        # What a writer did before its table was published is not in the log. And a commit is in the log a
        # little before it shows, but it keeps its locks until then.
        rows = session.query(f"""
            SELECT DISTINCT virtualtransaction || ' of process ' || coalesce(pid, 0) FROM pg_locks
            WHERE mode = 'RowExclusiveLock' AND granted
                AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                AND relation IN (SELECT unnest(ARRAY{publication.LEAVES})
                    FROM {relations([table.id for table in tables])})""")
        return {name for (name,) in rows}

    def retained(self, session: PostgresSession, position: str | None) -> int:
        rows = session.query(
            "SELECT (pg_current_wal_lsn() - restart_lsn)::int8 FROM pg_replication_slots "
            f"WHERE slot_name = '{self._name}'"
        )
        return int(rows[0][0] or 0) if rows else 0

    def leftovers(self, session: PostgresSession, installation: str) -> list[str]:
        rows = session.query(f"""
            SELECT name FROM (SELECT slot_name::text FROM pg_replication_slots WHERE database =
                current_database()
                UNION SELECT pubname::text FROM pg_publication) AS t(name)
            WHERE starts_with(name, {quote_text(_prefix(installation))})""")
        return [name for (name,) in rows]

    def drop(self, session: PostgresSession) -> None:
        session.query(
            f"SELECT pg_drop_replication_slot(slot_name)::text FROM pg_replication_slots "
            f"WHERE slot_name = '{self._name}'"
        )
        session.execute(f"BEGIN READ WRITE; DROP PUBLICATION IF EXISTS {self._name}; COMMIT")

    def rewritten(self, old: Mapping[str, str], new: Mapping[str, str]) -> str | None:
        return publication.rewritten(old, new)

    def added_empty(self, old: Mapping[str, str], new: Mapping[str, str], column: str) -> bool:
        return publication.added_empty(old, new, column)

    def cells(self, values: pa.Array, column: Column) -> Cells:
        return from_printed(values, column.type)
