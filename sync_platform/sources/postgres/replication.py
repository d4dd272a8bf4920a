"""A logical replication connection."""

from __future__ import annotations

import selectors
import struct
import time
from collections.abc import Generator, Mapping
from contextlib import suppress

import psycopg
from psycopg import pq

from sync_platform.config.urls import Address
from sync_platform.model.changes import Changes, Notice
from sync_platform.model.errors import SyncError
from sync_platform.model.tables import TableId
from sync_platform.sources.log import BUFFER_BYTES, Wanted
from sync_platform.sources.postgres.connection import TEXT_SETTINGS, failure, libpq_url, refusal
from sync_platform.sources.postgres.pgoutput import Decoder

_DATA = ord("w")
_DATA_HEADER = 25
_QUIET_SECONDS = 0.05
_REPORT_SECONDS = 5.0


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)


def format_lsn(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


class Stream:
    def __init__(self, address: Address, slot: str, since: int) -> None:
        self.position = self._durable = since
        self._decoder = Decoder()
        settings = [
            dict(address.options).get("options", ""),
            *(f"-c{k}={v}" for k, v in TEXT_SETTINGS.items()),
        ]
        url = libpq_url(address, replication="database", options=" ".join(settings))
        try:
            self._connection = psycopg.connect(url, autocommit=True)
        except psycopg.Error as error:
            raise refusal(address, error) from None
        self._link = self._connection.pgconn
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._link.socket, selectors.EVENT_READ)
        options = f"proto_version '1', publication_names '{slot}'"
        result = self._link.exec_(
            f"START_REPLICATION SLOT {slot} LOGICAL {format_lsn(since)} ({options})".encode()
        )
        if result.status != pq.ExecStatus.COPY_BOTH:
            self._connection.close()
            raise failure(Exception(result.error_message.decode(errors="replace")))

    def read(
        self, until: int, tables: Mapping[TableId, Wanted], seconds: float
    ) -> Generator[Changes | Notice | str]:
        decoder, receive = self._decoder, self._link.get_copy_data
        decoder.want(tables)
        cut = reported = time.monotonic()
        try:
            while decoder.in_transaction or self.position < until:
                size, data = receive(1)
                if size > 0 and data[0] == _DATA:
                    decoder.feed(bytes(data[_DATA_HEADER:]))
                    if decoder.size > BUFFER_BYTES:
                        yield from decoder.drain()
                    if decoder.in_transaction:
                        continue
                    self.position = max(self.position, decoder.committed)
                    if time.monotonic() - cut > seconds:
                        yield from decoder.drain()
                        yield format_lsn(self.position)
                        cut = time.monotonic()
                elif size > 0:
                    # The server has sent all that commits before this, even if none of it was for us.
                    sent, _, asks = struct.unpack_from(">Qq?", data, 1)
                    self.position = self.position if decoder.in_transaction else max(self.position, sent)
                    if asks:
                        self._report()
                elif size == 0:
                    quiet = not self._selector.select(_QUIET_SECONDS)
                    if quiet or time.monotonic() - reported > _REPORT_SECONDS:
                        self._report(ask=True)
                        reported = time.monotonic()
                    self._link.consume_input()
                else:
                    ending = self._link.get_result()
                    reason = ending.error_message.decode(errors="replace") if ending else ""
                    raise failure(Exception(reason))
        except psycopg.Error as error:
            raise self._lost(error) from None
        yield from decoder.drain()
        yield format_lsn(self.position)

    @staticmethod
    def _lost(error: Exception) -> SyncError:
        return SyncError(f"The replication connection was lost: {error}".strip(), "Run the job again.", True)

    def _report(self, ask: bool = False) -> None:
        self._link.put_copy_data(struct.pack(">cQQQq?", b"r", *[self._durable] * 3, 0, ask))
        self._link.flush()

    def acknowledge(self, position: int) -> None:
        self._durable = position
        try:
            self._report()
        except psycopg.Error as error:
            raise self._lost(error) from None

    def close(self) -> None:
        # Closing with unread data resets the connection, and the server might miss the last acknowledgement.
        deadline = time.monotonic() + 1
        with suppress(psycopg.Error):
            self._link.put_copy_end()
            self._link.flush()
            while time.monotonic() < deadline and (size := self._link.get_copy_data(1)[0]) >= 0:
                if not size:
                    self._selector.select(_QUIET_SECONDS)
                    self._link.consume_input()
        self._selector.close()
        self._connection.close()
