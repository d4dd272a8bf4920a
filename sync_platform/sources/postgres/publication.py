"""Which tables a publication can safely hold, and what the log won't say of them."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sync_platform.model.errors import SyncError
from sync_platform.model.tables import TableId
from sync_platform.sources.log import Wanted
from sync_platform.sources.postgres.connection import quote_text
from sync_platform.sources.postgres.reflection import relations
from sync_platform.sources.postgres.source import PostgresSession

_COLUMNS = "pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped"
# Not pg_partition_tree, which would wait for each partition's lock.
LEAVES = """(WITH RECURSIVE tree(oid) AS (
    SELECT c.oid UNION ALL SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = tree.oid) TABLE tree)"""
_IDENTITY = """CASE WHEN l.relreplident = 'f' THEN '"full"'::json ELSE (
    SELECT json_agg(a.attname) FROM pg_index i
    JOIN pg_attribute a ON a.attrelid = l.oid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
    WHERE i.indrelid = l.oid AND i.indisvalid AND i.indimmediate
        AND CASE l.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END) END"""
_OTHER_MODE = "Sync it in another mode."


@dataclass(frozen=True)
class Facts:
    membership: str | None
    owned: bool
    inherited: bool
    deferrable: bool
    generated: list[str]
    leaves: list[dict[str, Any]]
    marks: dict[str, str]


def facts_of(session: PostgresSession, publication: str, tables: Sequence[TableId]) -> dict[TableId, Facts]:
    leaf = f"""json_build_object('oid', l.oid, 'file', l.relfilenode, 'identity', {_IDENTITY},
        'logged', l.relkind = 'r' AND l.relpersistence = 'p')"""
    rows = session.query(f"""
        SELECT n.nspname::text, c.relname::text, c.oid::text, c.relkind = 'p',
            (SELECT concat(r.oid, '/', p.xmin) FROM pg_publication_rel r JOIN pg_publication p ON
                p.oid = r.prpubid
                WHERE r.prrelid = c.oid AND p.pubname = {quote_text(publication)}),
            pg_has_role(c.relowner, 'USAGE'),
            c.relkind = 'r' AND c.relhassubclass AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid),
            EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary AND NOT indimmediate),
            (SELECT json_agg(json_build_array(
                a.attname, a.attnum, a.xmin::text, a.atthasmissing, a.attgenerated <> '', a.atttypid))
                FROM {_COLUMNS})::text,
            CASE WHEN c.relkind = 'r' THEN (SELECT json_agg({leaf}) FROM pg_class l WHERE l.oid = c.oid)
                ELSE (SELECT json_agg({leaf}) FROM {LEAVES} t JOIN pg_class l USING (oid)
                    WHERE l.relkind <> 'p') END::text,
            CASE WHEN c.relkind = 'p' THEN (SELECT json_agg(t.oid) FROM {LEAVES} t
                WHERE pg_relation_size(t.oid) = 0) END::text
        FROM {relations(tables)}""")
    labels: dict[str, dict[str, str]] = {}
    for kind, label, text in session.query("""
        SELECT t.oid::text, e.oid::text, left(md5(e.enumlabel), 8) FROM pg_enum e
        JOIN pg_type t ON e.enumtypid IN (t.oid, t.typelem, t.typbasetype)"""):
        labels.setdefault(kind, {})[f"label {label}"] = text
    found = {}
    for schema, name, oid, partitioned, membership, owned, inherited, deferrable, *lists in rows:
        columns, leaves, empty = (json.loads(text or "[]") for text in lists)
        marks = {"table": oid} | {f"empty {part}": "" for part in empty}
        marks |= {f"part {leaf['oid']}" if partitioned else "file": leaf["file"] for leaf in leaves}
        for column, number, written, has_default, _, kind in columns:
            marks |= {f"column {column}": f"{number}/{written}/{int(has_default)}"} | labels.get(kind, {})
        generated = [column[0] for column in columns if column[4]]
        found[TableId(schema, name)] = Facts(
            membership, owned, inherited, deferrable, generated, leaves, marks
        )
    return found


def refusal_of(wanted: Wanted, facts: Facts, name: str, publication: str) -> SyncError | None:
    """`name` is the table's in SQL."""
    if wanted.info.kind != "table" or facts.inherited or not all(leaf["logged"] for leaf in facts.leaves):
        return SyncError(
            "Only an ordinary or a partitioned table that is logged can be captured", _OTHER_MODE
        )
    if facts.deferrable:
        return SyncError(
            "The primary key is DEFERRABLE, so it is no replica identity, and the table was not published",
            "Make the key NOT DEFERRABLE, or sync the table in another mode.",
        )
    for identity in (leaf["identity"] for leaf in facts.leaves):
        if identity != "full" and not set(wanted.key) <= set(identity or ()):
            return SyncError(
                "The table's replica identity doesn't hold its key, so the table was not published",
                f"Run: ALTER TABLE {name} REPLICA IDENTITY FULL; and the same for any partition.",
            )
    if generated := [column for column in facts.generated if column not in wanted.left_out]:
        return SyncError(
            f"The log doesn't carry generated columns: {', '.join(generated)}",
            "List them in `exclude-columns`. A `transform` can compute them again.",
        )
    if facts.membership is None and not facts.owned:
        return SyncError(
            "Only the table's owner can publish it",
            f"As that role, run: ALTER PUBLICATION {publication} ADD TABLE {name};",
        )
    return None


def _marks(marks: Mapping[str, str], kind: str) -> dict[str, str]:
    return {name.partition(" ")[2]: value for name, value in marks.items() if name.startswith(f"{kind} ")}


def _same_files(old: Mapping[str, str], new: Mapping[str, str]) -> bool:
    return old.get("file") == new.get("file")


def rewritten(old: Mapping[str, str], new: Mapping[str, str]) -> str | None:
    if old["table"] != new["table"]:
        return "The table was dropped and made again"
    before, now = _marks(old, "part"), _marks(new, "part")
    if any(now.get(part) != file for part, file in before.items()):
        return "A partition was detached, dropped, truncated or rewritten"
    if now.keys() - before.keys() - _marks(new, "empty").keys():
        return "A partition with rows was added"
    if any(_marks(new, "label").get(label, text) != text for label, text in _marks(old, "label").items()):
        return "An enum's label was renamed"
    before, now = _marks(old, "column"), _marks(new, "column")
    kept = [(before[name], now[name]) for name in before.keys() & now.keys()]
    if any(was.partition("/")[0] != mark.partition("/")[0] for was, mark in kept):
        return "A column was replaced by another of its name"
    # A new file alone is TRUNCATE, which the log has, or VACUUM FULL, which changes no row.
    if not _same_files(old, new) and any(was != mark for was, mark in kept):
        return "A column was altered, and the table rewritten"
    return None


def added_empty(old: Mapping[str, str], new: Mapping[str, str], column: str) -> bool:
    number, _, has_default = new[f"column {column}"].split("/")
    last = max(int(mark.partition("/")[0]) for mark in _marks(old, "column").values())
    # A partitioned table keeps such a default in its partitions, where the marks don't look.
    return int(number) > last and has_default == "0" and "file" in new and _same_files(old, new)
