"""The first tables."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, Text

revision = "0001"
down_revision = None


def _key(*names: str) -> list[Column[Any]]:
    return [Column(name, Text, primary_key=True) for name in names]


def _required(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in kinds.items()]


def _optional(**kinds: Any) -> list[Column[Any]]:
    return [Column(name, kind) for name, kind in kinds.items()]


def upgrade() -> None:
    op.create_table(
        "sync_holders",
        *_key("id"),
        *_required(host=Text, pid=Integer, heartbeat=Double),
        *_optional(run_id=Text, died=Double, checkpoints_waiting=Integer),
    )
    op.create_table("sync_leases", *_key("name"), Column("holder", Text, nullable=False, index=True))
    op.create_table(
        "sync_claims",
        Column("id", Integer, primary_key=True),
        *_required(server=Text, holder=Text, budget=Integer, least=Integer, granted=Integer),
        sqlite_autoincrement=True,
    )
    op.create_table("sync_catalog_sources", *_key("source"), *_required(refreshed=Double, generation=Text))
    op.create_table(
        "sync_catalog_tables", *_key("source", "schema", "name"), *_required(size=BigInteger, document=Text)
    )
    op.create_table(
        "sync_table_status",
        *_key("job", "schema", "name"),
        *_required(status=Text),
        *_optional(holder=Text, rows_read=BigInteger, rows=BigInteger, seconds=Double, synced_at=Double),
        *_optional(position=Text, location=Text, error=Text, progress=Double),
    )
    op.create_table(
        "sync_throughput",
        *_key("job", "run_id"),
        Column("started", BigInteger, primary_key=True, index=True),
        *_required(rows_read=BigInteger, bytes_read=BigInteger, seconds=Double),
    )
    op.create_table(
        "sync_captures",
        *_key("job", "source"),
        *_required(changes=Text, captured=Double),
        *_optional(slot=Text, settings=Text, retained=BigInteger),
    )
    op.create_table("sync_counters", *_key("name"), *_required(value=BigInteger))
    op.create_table("sync_stops", *_key("job"), *_required(since=Double))
