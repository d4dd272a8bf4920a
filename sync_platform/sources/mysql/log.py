"""The row binlog of MySQL and MariaDB."""

from __future__ import annotations

import re
import struct
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pymysql

from sync_platform.config.urls import Address
from sync_platform.model.changes import Changes, Notice
from sync_platform.model.errors import Gap, SyncError
from sync_platform.model.tables import Column, TableId, TableInfo
from sync_platform.model.values import Cells, arrow_type, from_text
from sync_platform.sources.log import BUFFER_BYTES, ChangeLog, Enrolled, Wanted
from sync_platform.sources.mysql.binlog import Cascade, Catalog, Decoder, Place, gtid_set
from sync_platform.sources.mysql.connection import Connection
from sync_platform.sources.mysql.reflection import quote_text, scope_of
from sync_platform.sources.mysql.row_events import CODECS, Described
from sync_platform.sources.mysql.source import MySqlSession

_DUMP, _DUMP_GTID, _NON_BLOCKING, _THROUGH_GTID = 0x12, 0x1E, 1, 4
_UNAVAILABLE, _DENIED = 1236, (1045, 1227)
_REQUIRED = {"binlog_format": "ROW", "binlog_row_image": "FULL", "binlog_row_metadata": "FULL"}
_REQUIRED |= {
    "binlog_transaction_compression": "OFF",
    "log_bin_compress": "OFF",
    "binlog_row_value_options": "",
}
_VARIABLES = (*_REQUIRED, "log_bin", "version", "server_id", "server_uuid", "gtid_mode", "gtid_binlog_pos")
_ACTS = "NOT IN ('RESTRICT', 'NO ACTION')"


class MySqlLog(ChangeLog):
    def __init__(self, address: Address) -> None:
        self._address = address
        self._connection: Connection | None = None
        self._variables: dict[str, str] = {}
        self._catalog: Catalog | None = None
        self._signatures: list[str] = []

    def _ask(self, session: MySqlSession) -> dict[str, str]:
        names = ", ".join(f"'{name}'" for name in _VARIABLES)
        self._variables = dict(session.query(f"SHOW GLOBAL VARIABLES WHERE variable_name IN ({names})"))
        return self._variables

    @property
    def _is_mariadb(self) -> bool:
        return "MariaDB" in self._variables["version"]

    def _status(self, session: MySqlSession) -> tuple[Any, ...]:
        version = tuple(map(int, re.findall(r"\d+", self._variables["version"])[:2]))
        renamed = not self._is_mariadb and version >= (8, 2)
        return session.query("SHOW BINARY LOG STATUS" if renamed else "SHOW MASTER STATUS")[0]

    def problems(self, session: MySqlSession) -> list[SyncError]:
        variables = self._ask(session)
        if variables["log_bin"] != "ON":
            return [
                SyncError(
                    "The binary log is off", "Set log_bin and server_id in my.cnf, and restart the server."
                )
            ]
        problems = [
            SyncError(
                f"{name} is {variables[name]}", f"Run: SET GLOBAL {name} = '{value}'; and set it in my.cnf."
            )
            for name, value in _REQUIRED.items()
            if variables.get(name, value) != value
        ]
        if "binlog_row_metadata" not in variables:
            problems.append(
                SyncError("The binlog has no column names", "Upgrade to MySQL 8.0 or MariaDB 10.5.")
            )
        user, _, host = session.query("SELECT CURRENT_USER()")[0][0].rpartition("@")
        grants = " ".join(grant for (grant,) in session.query("SHOW GRANTS") if " ON *.* " in grant)
        for grant, spellings in (
            ("SLAVE", "REPLICATION (SLAVE|REPLICA)"),
            ("CLIENT", "REPLICATION CLIENT|BINLOG MONITOR"),
        ):
            if not re.search(f"ALL PRIVILEGES|{spellings}", grants):
                remedy = f"Run: GRANT REPLICATION {grant} ON *.* TO '{user}'@'{host}';"
                problems.append(SyncError(f"{user} lacks REPLICATION {grant}", remedy))
        return problems

    def _read_catalog(self, session: MySqlSession, tables: Sequence[Wanted]) -> Catalog:
        infos = {wanted.info.id: wanted.info for wanted in tables}
        charsets = {
            (TableId(schema, table), name): charset
            for schema, table, name, charset in session.query(
                "SELECT table_schema, table_name, column_name, character_set_name "
                f"FROM information_schema.columns WHERE {scope_of('', list(infos))}"
            )
        }
        columns = {
            table: {
                column.name: Described(column, charsets.get((table, column.name))) for column in info.columns
            }
            for table, info in infos.items()
        }
        return Catalog(columns, self._cascades(session, sorted({table.schema for table in infos})))

    def _cascades(self, session: MySqlSession, schemas: Sequence[str]) -> dict[TableId, list[Cascade]]:
        scope = ", ".join(map(quote_text, schemas)) or "NULL"
        rules = {
            (schema, table, name): (bool(updates), bool(deletes))
            for schema, table, name, updates, deletes in session.query(
                f"SELECT constraint_schema, table_name, constraint_name, update_rule "
                f"{_ACTS}, delete_rule {_ACTS} "
                f"FROM information_schema.referential_constraints WHERE constraint_schema IN ({scope})"
            )
        }
        edges: set[tuple[TableId, TableId, tuple[str, ...] | None]] = set()
        for schema, table, name, parent_schema, parent, column in session.query(
            "SELECT table_schema, table_name, constraint_name, "
            "referenced_table_schema, referenced_table_name, "
            "referenced_column_name FROM information_schema.key_column_usage "
            f"WHERE table_schema IN ({scope}) AND referenced_table_name IS NOT NULL"
        ):
            # MariaDB hides the rules from a user who may only read, and then any of them may cascade.
            updates, deletes = rules.get((schema, table, name), (True, True))
            pair = (TableId(parent_schema, parent), TableId(schema, table))
            edges |= {(*pair, columns) for columns, acts in (((column,), updates), (None, deletes)) if acts}
        cascades: dict[TableId, list[Cascade]] = {}
        for parent, child, columns in edges:
            reached = {child}
            while more := {below for above, below, _ in edges if above in reached} - reached:
                reached |= more
            cascades.setdefault(parent, []).append(Cascade(frozenset(reached), columns))
        return cascades

    def refusals(self, session: MySqlSession, tables: Sequence[Wanted]) -> dict[TableId, SyncError]:
        signatures = [f"{wanted.info.id}{wanted.info.signature}" for wanted in tables]
        if self._catalog is None or signatures != self._signatures:
            self._catalog, self._signatures = self._read_catalog(session, tables), signatures
        ignored = [set(filter(None, names.split(","))) for names in self._status(session)[2:4]]
        special = {
            TableId(*row)
            for row in session.query(
                "SELECT table_schema, table_name FROM information_schema.tables WHERE table_type = "
                f"'SYSTEM VERSIONED' AND {scope_of('', [wanted.info.id for wanted in tables])}"
            )
        }
        found = {}
        for wanted in tables:
            table = wanted.info.id
            if wanted.info.kind != "table" or table in special:
                found[table] = SyncError(
                    "A view or a system-versioned table can't be captured", "Use another mode."
                )
            elif (ignored[0] and table.schema not in ignored[0]) or table.schema in ignored[1]:
                found[table] = SyncError(
                    f"The binlog leaves {table.schema} out", "Mend binlog-do-db or binlog-ignore-db."
                )
            for name, described in self._catalog.columns[table].items():
                if (described.charset or "utf8") not in CODECS and name not in wanted.left_out:
                    found[table] = SyncError(
                        f"Column {name} is in {described.charset}, which can't be read "
                        f"from the binlog exactly",
                        "Convert it to utf8mb4, or use another mode.",
                    )
        return found

    def enrol(self, session: MySqlSession, tables: Sequence[Wanted]) -> dict[TableId, Enrolled | SyncError]:
        refused = self.refusals(session, tables)
        return {wanted.info.id: refused.get(wanted.info.id, Enrolled()) for wanted in tables}

    def _here(self, session: MySqlSession) -> Place:
        variables, status = self._ask(session), self._status(session)
        gtids = None
        if self._is_mariadb:
            ((text,),) = session.query("SELECT @@gtid_binlog_pos")
            gtids = {gtid.partition("-")[0]: gtid for gtid in text.split(",") if gtid}
        elif variables.get("gtid_mode") == "ON":
            origins = (origin.strip().partition(":") for origin in status[4].split(",") if origin)
            gtids = {name.replace("-", ""): re.split("[-:]", ranges)[-1] for name, _, ranges in origins}
        return Place(
            variables.get("server_uuid") or variables["server_id"], status[0], int(status[1]), 0, gtids
        )

    def resume(self, session: MySqlSession, position: str | None) -> tuple[str, str | None]:
        here = self._here(session)
        if position is None:
            return str(here), "The binlog had not been read"
        place = Place.parse(position)
        if place.server != here.server:
            if place.gtids and here.gtids is not None:
                return str(Place(here.server, "", 0, 0, place.gtids)), None
            return str(here), "This is another server, and without GTIDs its binlog can't be joined"
        sizes = {name: int(size) for name, size, *_ in session.query("SHOW BINARY LOGS")}
        if place.file and sizes.get(place.file, -1) < place.offset:
            return str(here), f"The binlog file {place.file} was purged or reset"
        return position, None

    def end(self, session: MySqlSession, exact: bool) -> str:
        file, offset, *_ = self._status(session)
        return str(Place("", file, int(offset)))

    def _events(self, connection: Connection, place: Place) -> Iterator[bytes]:
        """Until the log's end. As server 0, this displaces no replica. PyMySQL has no public way to ask."""
        link: Any = connection.link()
        command, request = (
            _DUMP,
            struct.pack("<IHI", max(place.offset, 4), _NON_BLOCKING, 0) + place.file.encode(),
        )
        if not place.file and self._is_mariadb:
            connection.query(
                f"SET @slave_connect_state = {quote_text(','.join((place.gtids or {}).values()))}"
            )
        elif not place.file:
            origins = [
                bytes.fromhex(origin) + struct.pack("<QQQ", 1, 1, int(last) + 1)
                for origin, last in (place.gtids or {}).items()
            ]
            known = struct.pack("<Q", len(origins)) + b"".join(origins)
            command = _DUMP_GTID
            request = struct.pack("<HIIQI", _NON_BLOCKING | _THROUGH_GTID, 0, 0, 4, len(known)) + known
        try:
            link._execute_command(command, request)
            while (packet := link._read_packet().get_all_data())[0] == 0:
                yield packet[1:]
        except pymysql.Error as error:
            if error.args[0] == _UNAVAILABLE:
                raise Gap(f"The binlog can't be read from our position: {error.args[-1]}") from None
            remedy = "Grant REPLICATION SLAVE." if error.args[0] in _DENIED else "Run the job again."
            raise SyncError(
                f"MySQL broke off the binlog: {error.args[-1]}", remedy, error.args[0] not in _DENIED
            ) from None

    def read(
        self, since: str, until: str, tables: Mapping[TableId, Wanted], seconds: float
    ) -> Generator[Changes | Notice | str]:
        assert self._catalog
        place, end, cut = Place.parse(since), Place.parse(until).order, time.monotonic()
        self._connection = connection = Connection(self._address)
        try:
            ((checksum,),) = connection.query("SELECT @@global.binlog_checksum")
            connection.query(
                "SET @master_binlog_checksum = @@global.binlog_checksum, "
                "@source_binlog_checksum = @@global.binlog_checksum, @mariadb_slave_capability = 4"
            )
            decoder = Decoder(place, tables, self._catalog, checksum != "NONE")
            # Until it is past the old position, a reader that joined by GTID has no offset to trust.
            by_offset = bool(place.file)
            for event in self._events(connection, place):
                decoder.feed(event)
                if decoder.size > BUFFER_BYTES:
                    yield from decoder.drain()
                if decoder.between and place.born:
                    if place.order >= end:
                        break
                    if by_offset and time.monotonic() - cut > seconds:
                        yield from decoder.drain()
                        yield str(place)
                        cut = time.monotonic()
            else:
                if by_offset or not decoder.between or place.order[:2] != end[:2]:
                    raise SyncError(
                        "The binlog ended early: the server is stopping", "Run the job again.", True
                    )
                place.offset = end[2]
        finally:
            self.close()
        if decoder.saw_definitions:
            self._catalog = None
        yield from decoder.drain()
        yield str(place)

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def unsettled(self, session: MySqlSession, tables: Sequence[TableInfo], position: str) -> set[str]:
        # A commit is in the binlog a little before it shows.
        place = Place.parse(position)
        self._ask(session)
        waiting: object
        if self._is_mariadb:
            status = dict(session.query("SHOW STATUS LIKE 'binlog_snapshot_%'"))
            shown = Place("", status["Binlog_snapshot_file"], int(status["Binlog_snapshot_position"]))
            waiting = shown.order < place.order and session.query(
                "SELECT 1 FROM information_schema.global_status "
                "WHERE variable_name = 'Rpl_semi_sync_master_status' AND variable_value = 'ON'"
            )
        else:
            waiting = (
                bool(place.gtids)
                and not session.query(
                    f"SELECT "
                    f"GTID_SUBSET('{gtid_set(place.gtids or {}).replace(':1-', ':')}', @@gtid_executed)"
                )[0][0]
            )
        return {f"before {place.file}:{place.offset}"} if waiting else set()

    def retained(self, session: MySqlSession, position: str | None) -> int:
        if position is None:
            return 0
        place = Place.parse(position)
        sizes = [int(size) for name, size, *_ in session.query("SHOW BINARY LOGS") if name >= place.file]
        return max(0, sum(sizes) - place.offset)

    def cells(self, values: pa.Array, column: Column) -> Cells:
        if values.type == pa.string():
            return from_text(values, column.type)
        return Cells(values.cast(arrow_type(column.type)))
