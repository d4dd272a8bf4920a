"""What each table last did, what each step moved, and which jobs are stopped."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import groupby
from typing import Any

import sqlalchemy as sa

from sync_platform.model.tables import TableId
from sync_platform.state.database import StateDatabase
from sync_platform.state.schema import step_metrics, stops, table_status


@dataclass(frozen=True)
class TableStatus:
    status: str = "pending"
    rows_read: int | None = None
    rows: int | None = None
    seconds: float | None = None
    synced_at: float | None = None
    position: str | None = None
    location: str | None = None
    error: str | None = None


class StatusBoard:
    """Jobs are named by their owner, so installations can share a state database."""

    def __init__(self, database: StateDatabase) -> None:
        self._database = database

    def tables(self, owner: str) -> dict[TableId, TableStatus]:
        return {
            TableId(row.schema, row.name): TableStatus(*(getattr(row, f.name) for f in fields(TableStatus)))
            for row in self._database.read(sa.select(table_status).filter_by(job=owner))
        }

    def update(self, owner: str, changes: Mapping[TableId, Mapping[str, Any]]) -> None:
        """Sets the given columns of each table's row, and leaves the others."""
        rows = sorted(
            ({"job": owner, **vars(table), **values} for table, values in changes.items()), key=sorted
        )

        def store(connection: sa.Connection) -> None:
            for _, alike in groupby(rows, key=sorted):
                self._database.upsert(connection, table_status, list(alike))

        if rows:
            self._database.write(store)

    def judge(self, owner: str, table: TableId, difference: str | None) -> None:
        """Records what `verify` found, unless the table is being synced or has failed."""
        settled = (
            table_status.update()
            .filter_by(job=owner, **vars(table))
            .where(table_status.c.status.in_(("ok", "differs")))
        )
        self._database.execute(settled.values(status="differs" if difference else "ok", error=difference))

    def remove(self, owner: str, tables: Iterable[TableId]) -> None:
        for table in tables:
            self._database.execute(table_status.delete().filter_by(job=owner, **vars(table)))

    def owners(self, status: str | None = None) -> set[str]:
        """The jobs that have a table, or one with this status."""
        query = sa.select(table_status.c.job).distinct()
        return {row.job for row in self._database.read(query.filter_by(status=status) if status else query)}

    def record_step(self, owner: str, **metrics: Any) -> None:
        self._database.execute(step_metrics.insert().values(job=owner, finished=time.time(), **metrics))

    def expire_steps(self, owners_prefix: str, before: float, dry_run: bool) -> int:
        old = step_metrics.c.job.startswith(owners_prefix, autoescape=True) & (
            step_metrics.c.finished < before
        )
        if dry_run:
            return int(self._database.read(sa.select(sa.func.count()).where(old))[0][0])
        return self._database.execute(step_metrics.delete().where(old))

    def stopped(self) -> dict[str, float]:
        """When each stopped job was stopped."""
        rows: Sequence[Any] = self._database.read(sa.select(stops))
        return {row.job: row.since for row in rows}

    def stop(self, owner: str) -> None:
        self._database.write(
            lambda c: self._database.upsert(c, stops, [{"job": owner, "since": time.time()}])
        )

    def resume(self, owner: str) -> None:
        self._database.execute(stops.delete().filter_by(job=owner))
