"""The statements of one commit: the table's definition, then its rows, layer by layer."""

from __future__ import annotations

import json
from collections.abc import Sequence

from sync_platform.model.positions import RESCUED, Field, Staged, Stamp
from sync_platform.model.selections import Slice
from sync_platform.sinks.base import Change, Layer
from sync_platform.sinks.database.link import MARK, Existing, Link

_NAMES_PER_STATEMENT = 1000


def columns_of(stamp: Stamp) -> list[Field]:
    return [*stamp.fields, *[Field(RESCUED, "", "string")] * stamp.has_rescued]


class Publication:
    def __init__(
        self,
        link: Link,
        schema: str,
        name: str,
        existing: Existing | None,
        old: Stamp | None,
        stamp: Stamp,
        change: Change,
    ) -> None:
        self._link = link
        self._schema, self._name, self._table = schema, name, link.table(schema, name)
        self._existing = existing
        self._stamp = stamp
        self._change = change
        self._columns = columns_of(stamp)
        self._before = {field.name: field for field in columns_of(old)} if old and existing else {}
        self._last: str | None = None
        self._key = [link.quote(name) for name in change.key]
        self._on = " AND ".join(f"t.{name} = s.{name}" for name in self._key)

    def _type(self, field: Field) -> str:
        return self._link.column_type(field.type, len(self._key) * (field.name in self._change.key))

    @property
    def _rekeyed(self) -> bool:
        wanted = {self._link.fit(name) for name in self._change.key}
        return bool(self._existing and self._change.replace and set(self._existing.key) != wanted)

    def reshaped(self) -> dict[str, str]:
        """The columns whose type in the database changes."""
        link, existing = self._link, self._existing
        assert existing
        size = len(existing.key)
        return {
            field.name: self._type(field)
            for field in self._columns
            if (was := self._before.get(field.name))
            and link.fit(field.name) in existing.columns
            and link.column_type(was.type, size * (link.fit(field.name) in existing.key)) != self._type(field)
        }

    @property
    def empties_first(self) -> bool:
        """Whether `define` takes the rows out, so that those which stay must be given to it again."""
        return bool(self._link.transactional_ddl and self._existing and (self.reshaped() or self._rekeyed))

    @property
    def keeps_old_rows(self) -> bool:
        """Even a table that is replaced keeps, by key, the values of columns that the source has lost."""
        return not self._change.replace or (
            bool(self._key) and any(field.retired for field in self._stamp.fields)
        )

    def define(self, kept: Sequence[Staged]) -> None:
        link, table, existing = self._link, self._table, self._existing
        definitions = {field.name: f"{link.quote(field.name)} {self._type(field)}" for field in self._columns}
        if existing is None:
            self._last = link.create(
                table, list(definitions.values()), self._change.key, MARK + self._stamp.owner
            )
            return
        if self.empties_first:
            link.execute(f"DELETE FROM {table}")
        for name, definition in definitions.items():
            if link.fit(name) not in existing.columns:
                link.execute(f"ALTER TABLE {table} ADD COLUMN {definition.removesuffix(' NOT NULL')}")
        if (types := self.reshaped()) or self._rekeyed:
            link.reshape(self._schema, self._name, types, self._change.key if self._rekeyed else None)
        for file in kept:
            self._insert(file, self._columns)

    def tidy(self) -> None:
        """Drops the columns that a fresh copy no longer has."""
        for name in self._before.keys() - {field.name for field in self._columns}:
            if self._existing and self._link.fit(name) in self._existing.columns:
                self._link.execute(f"ALTER TABLE {self._table} DROP COLUMN {self._link.quote(name)}")

    def apply(self, doomed: Sequence[Staged]) -> int:
        """Returns by how many rows the table grew, or if it was replaced, how many it has."""
        link, change, grown = self._link, self._change, 0
        layers = [Layer(change.files, tuple(doomed)), *change.later]
        empty = self._existing is None or not self.keeps_old_rows
        if self._existing and empty:
            link.execute(f"DELETE FROM {self._table}")
        elif change.clear and change.cursor and self._existing:
            grown -= self._clear(change.cursor, change.clear)
        live = [field for field in self._columns if not field.retired]
        for layer in layers:
            if self._last and not empty and (layer.files or layer.evicted):
                link.execute(self._last)
                self._last = None
            exact = change.clear is not None or change.doomed is not None
            for file in () if empty else (*layer.evicted, *(() if self._key or exact else layer.files)):
                grown -= link.execute(
                    link.delete(self._table, self._staged(file), self._on or self._equal(file))
                )
            for file in layer.files:
                grown += self._insert(file, live) if empty or not self._key else self._upsert(file, live)
            empty = empty and not layer.files
        if change.replace and self._existing and self.keeps_old_rows:
            self._drop_others([file for layer in layers for file in layer.files])
            grown = link.count(self._table)
        if self._last:
            link.execute(self._last)
        return grown

    def _staged(self, file: Staged) -> str:
        return self._link.table(self._schema, file.name)

    def _values(self, file: Staged, fields: Sequence[Field]) -> dict[str, str]:
        has = {RESCUED, *json.loads(file.stats)}
        return {
            self._link.quote(f.name): f"s.{self._link.quote(f.name)}" if f.name in has else "NULL"
            for f in fields
        }

    def _equal(self, file: Staged) -> str:
        names = [name for name in json.loads(file.stats) if name in self._before] + [
            RESCUED
        ] * self._stamp.has_rescued
        return self._link.equal_rows([self._link.quote(name) for name in names])

    def _insert(self, file: Staged, fields: Sequence[Field], where: str = "") -> int:
        values = {name: value for name, value in self._values(file, fields).items() if value != "NULL"}
        return self._link.execute(
            f"INSERT INTO {self._table} ({', '.join(values)}) "
            f"SELECT {', '.join(values.values())} FROM {self._staged(file)} AS s {where}"
        )

    def _upsert(self, file: Staged, fields: Sequence[Field]) -> int:
        """Not a delete and an insert: the row keeps what it has in other columns."""
        if values := self._values(file, [field for field in fields if field.name not in self._change.key]):
            self._link.execute(self._link.update(self._table, self._staged(file), values, self._on))
        return self._insert(
            file, fields, f"WHERE NOT EXISTS (SELECT 1 FROM {self._table} AS t WHERE {self._on})"
        )

    def _drop_others(self, files: Sequence[Staged]) -> None:
        key = ", ".join(self._key)
        kept = " UNION ALL ".join(f"SELECT {key} FROM {self._staged(file)}" for file in files)
        own = " AND ".join(f"s.{name} = {self._table}.{name}" for name in self._key)
        where = f"WHERE NOT EXISTS (SELECT 1 FROM ({kept}) AS s WHERE {own})" if files else ""
        self._link.execute(f"DELETE FROM {self._table} {where}")

    def _clear(self, cursor: str, rows: Slice) -> int:
        link, name = self._link, self._link.quote(cursor)
        kind = next(field.type for field in self._columns if field.name == cursor)
        conditions = [f"{name} IS NULL"] if rows.nulls or rows.unheld else []
        for span in rows.spans:
            (value, low), (_, high) = (link.as_time(name, kind, str(edge)) for edge in (span.low, span.high))
            conditions.append(f"({value} >= {low} AND {value} < {high})")
        for start in range(0, len(rows.parts), _NAMES_PER_STATEMENT):
            conditions.append(
                f"{name} IN ({', '.join(map(link.text, rows.parts[start : start + _NAMES_PER_STATEMENT]))})"
            )
        return link.execute(f"DELETE FROM {self._table} WHERE {' OR '.join(conditions)}")
