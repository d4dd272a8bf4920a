"""Which tables a logged statement may have changed. In doubt, it is any that the statement mentions."""

from __future__ import annotations

import re
from collections.abc import Collection

from sync_platform.model.tables import TableId

_NOISE = re.compile(r"(`(?:[^`]|``)*`)|'(?:[^'\\]|\\.)*'|/\*M?!\d*|/\*.*?\*/|\*/|(?:--\s|#)[^\n]*", re.DOTALL)
_PART = r'(?:`(?:[^`]|``)+`|"(?:[^"]|"")+"|[\w$]+)'
_NAME = re.compile(rf"({_PART})(?:\s*\.\s*({_PART}))?")
_TRUNCATE = re.compile(rf"(?i)TRUNCATE\s+(?:TABLE\s*)?({_NAME.pattern})\s*;?$")
_CREATE = re.compile(rf"(?i)CREATE\s+(?:OR\s+REPLACE\s+)?TABLE\s*(?!IF\s+NOT\s)({_NAME.pattern})")
_DROP_DATABASE = re.compile(rf"(?i)DROP\s+(?:DATABASE|SCHEMA)\s*(?:IF\s+EXISTS\s*)?({_PART})")
_INDEX_ONLY = re.compile(
    rf"(?i)ALTER\s+TABLE\s*{_NAME.pattern}\s*(ADD|DROP)\s+(INDEX|KEY)\b[^,(]*(\([^()]*\))?\s*$"
)
_ALTER = re.compile(rf"(?i)ALTER\s+(?:\w+\s+)*?TABLE\s*(?:IF\s+EXISTS\s*)?({_NAME.pattern})")
_MOVES_ROWS = re.compile(r"(?i)\b(EXCHANGE|RENAME|CONVERT)\b")
_WRITES = re.compile(
    r"(?i)(INSERT|UPDATE|DELETE|REPLACE|LOAD|WITH|SET|ALTER|RENAME|TRUNCATE|DROP\s+TABLES?)\b"
)


def _bare(part: str) -> str:
    return (part[1:-1].replace(part[0] * 2, part[0]) if part[0] in '`"' else part).lower()


def _mentioned(text: str, schema: str, tables: Collection[TableId]) -> list[TableId]:
    names = set()
    for first, second in _NAME.findall(text):
        names.add((schema.lower(), _bare(first)))
        if second:
            names.add((_bare(first), _bare(second)))
    return [table for table in tables if (table.schema.lower(), table.name.lower()) in names]


def affected(statement: str, schema: str, tables: Collection[TableId]) -> tuple[list[TableId], list[TableId]]:
    """The tables that were truncated, and those that may have changed in any other way."""
    text = _NOISE.sub(lambda match: match[1] or " ", statement).strip()
    if match := _TRUNCATE.match(text):
        found = _mentioned(match[1], schema, tables)
        # Whether case tells names apart is up to the server, so only a name that is spelled alike is certain.
        certain = [t for t in found if t.name == (match[3] or match[2]).strip('`"')]
        certain = [t for t in certain if t.schema == (match[2].strip('`"') if match[3] else schema)]
        return certain, [table for table in found if table not in certain]
    if match := _DROP_DATABASE.match(text):
        return [], [table for table in tables if table.schema.lower() == _bare(match[1])]
    if _INDEX_ONLY.match(text):
        return [], []
    if match := _CREATE.match(text) or (None if _MOVES_ROWS.search(text) else _ALTER.match(text)):
        return [], _mentioned(match[1], schema, tables)
    return [], _mentioned(text, schema, tables) if _WRITES.match(text) else []
