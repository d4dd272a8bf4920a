"""A Delta table's log, and the stamp that each of our commits names.

delta-rs reads and checkpoints the log. Commits are written here, as one file that is created only if it is
absent. delta-rs can't change the schema and add staged files in one commit, and it rebases a commit on a
rival's where this must fail.
"""

from __future__ import annotations

import json
import re
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from sync_platform.model import documents, failpoints
from sync_platform.model.errors import Conflict, Damaged, SyncError
from sync_platform.model.positions import Staged, Stamp
from sync_platform.sinks.base import Head
from sync_platform.sinks.delta import actions
from sync_platform.sinks.delta.files import PLACED_PREFIX, PRIVATE
from sync_platform.storage.base import Store

if TYPE_CHECKING:
    from deltalake import DeltaTable

LOG = "_delta_log"
COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT_EVERY = 50
_RESYNC = "Move the folder away, or give the table another `target`."


def stamp_name(token: int) -> str:
    return f"{PRIVATE}/{token}.json"


class DeltaLog:
    def __init__(self, store: Store, folder: str) -> None:
        self.store = store
        self.folder = folder
        self._location = f"{store.url}/{folder}"
        self._opened: DeltaTable | None = None

    def _commit_path(self, version: int) -> str:
        return f"{self.folder}/{LOG}/{version:020}.json"

    def lines(self, version: int) -> list[actions.Action]:
        try:
            return [
                json.loads(line) for line in self.store.read(self._commit_path(version)).splitlines() if line
            ]
        except ValueError:
            raise SyncError(f"Commit {version} of {self._location} is damaged", _RESYNC) from None

    def open(self, version: int) -> DeltaTable:
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError

        if self._opened is None or self._opened.version() != version:
            try:
                self._opened = DeltaTable(self._location, version, self.store.delta_options())
            except DeltaError as error:
                raise SyncError(
                    f"Version {version} of {self._location} can't be opened: {error}", _RESYNC
                ) from None
        return self._opened

    def head(self) -> Head | None:
        names = self.store.names(f"{self.folder}/{LOG}")
        version = next((int(match[1]) for name in reversed(names) if (match := COMMIT.fullmatch(name))), None)
        if version is None:
            foreign = [
                n
                for n in self.store.names(self.folder)
                if not n.startswith((PRIVATE, LOG, PLACED_PREFIX, "."))
            ]
            return Head(-1, None, None) if foreign or any(name[0] != "." for name in names) else None
        token = _token(self.lines(version))
        ours = token is not None
        if not ours:
            token = self.open(version).transaction_version(actions.APPLICATION)
        stamp = None
        if token is not None:
            with suppress(FileNotFoundError, Damaged):
                name = stamp_name(token)
                stamp = documents.load(
                    Stamp, self.store.read(f"{self.folder}/{name}"), f"{self._location}/{name}"
                )
        if stamp is None:
            return Head(
                version, self.open(version).metadata().configuration.get(actions.OWNER_PROPERTY), None
            )
        return Head(version, stamp.owner, stamp, edited=not ours and self._edited(stamp, version))

    def _edited(self, stamp: Stamp, version: int) -> bool:
        """Whether another writer changed rows or columns after the stamp. Its compaction is no change."""
        if [field.name for field in self.open(version).schema().fields] != [
            f.name for f in actions.columns(stamp)
        ]:
            return True
        try:
            return any(
                (action.get("add") or action.get("remove") or {}).get("dataChange")
                for later in range(stamp.version + 1, version + 1)
                for action in self.lines(later)
            )
        except FileNotFoundError:
            return True

    def files(self, version: int) -> list[Staged]:
        """The files of a version. Their statistics serve to skip files, and are not fit to commit again."""
        import pyarrow as pa

        table = self.open(version)
        self._check_features(table)
        files = []
        for add in pa.table(table.get_add_actions()).to_pylist():
            bounds = {"minValues": add.get("min") or {}, "maxValues": add.get("max") or {}}
            bounds["nullCount"] = add.get("null_count") or {}
            stats = json.dumps(
                bounds, default=lambda value: value.isoformat() if hasattr(value, "year") else None
            )
            files.append(Staged(unquote(add["path"]), add["num_records"] or 0, add["size_bytes"], stats))
        return sorted(files, key=lambda file: file.name)

    def _check_features(self, table: DeltaTable) -> None:
        protocol, metadata = table.protocol(), table.metadata()
        features = set(protocol.writer_features or ()) - {actions.NTZ, *actions.LEGACY_FEATURES}
        if protocol.min_writer_version not in (1, 2, 7):
            features.add(f"writer version {protocol.min_writer_version}")
        if metadata.partition_columns or metadata.configuration.get("delta.appendOnly") == "true":
            features.add("partition columns or appendOnly")
        if features:
            raise SyncError(
                f"{self._location} has Delta features that this writer lacks: {', '.join(sorted(features))}",
                f"Drop the features. Or: {_RESYNC}",
            )

    def commit(
        self,
        head: Head | None,
        added: Sequence[Staged],
        removed: Sequence[Staged],
        stamp: Stamp,
        data_change: bool = True,
    ) -> Stamp:
        version = head.version + 1 if head else 0
        now = time.time_ns() // 1000
        stamp = replace(stamp, version=version, token=max(now, (head.token or 0) + 1) if head else now)
        while not self.store.create(
            f"{self.folder}/{stamp_name(stamp.token)}", documents.dump(stamp), whole=False
        ):
            stamp = replace(stamp, token=stamp.token + 1)
        failpoints.reach("stamp-written")
        lines = [
            *actions.opening(stamp.token, now // 1000, data_change),
            *self._definition(head, stamp, now // 1000),
            *actions.file_changes(added, removed, now // 1000, data_change),
        ]
        data = "".join(json.dumps(line) + "\n" for line in lines).encode()
        # A table that was wiped and made again may have this version free, but it has none of these files.
        needed = [stamp_name(stamp.token), *(file.name for file in added[:1])]
        needed += [stamp_name(head.stamp.token)] if head and head.stamp else []
        intact = all(self.store.exists(f"{self.folder}/{name}") for name in needed)
        if not intact or (head is not None and not self.store.exists(self._commit_path(head.version))):
            raise Conflict(f"{self._location} was removed or cleaned up during the run")
        # A request that timed out and was repeated finds its own commit there.
        path = self._commit_path(version)
        if not self.store.create(path, data) and self.store.read(path) != data:
            raise Conflict(f"Another writer committed to {self._location} during the run")
        failpoints.reach("log-written")
        if version and version % _CHECKPOINT_EVERY == 0:
            self.checkpoint(version)
        return stamp

    def _definition(self, head: Head | None, stamp: Stamp, now: int) -> list[actions.Action]:
        """The protocol and metadata lines, where the commit changes them."""
        if head is None:
            return [actions.protocol(actions.needs_ntz(stamp)), actions.metadata(stamp, _new_table(now))]
        if head.stamp and not head.edited and actions.columns(head.stamp) == actions.columns(stamp):
            return []
        table = self.open(head.version)
        old = table.metadata()
        kept = {
            "id": old.id,
            "name": old.name,
            "description": old.description,
            "createdTime": old.created_time,
        }
        lines = [actions.metadata(stamp, kept | {"configuration": old.configuration})]
        if actions.needs_ntz(stamp) and actions.NTZ not in (table.protocol().writer_features or ()):
            lines.insert(0, actions.protocol(ntz=True))
        return lines

    def checkpoint(self, version: int) -> None:
        # A checkpoint only speeds up readers, so a commit has not failed for want of one.
        with suppress(Exception):
            self.open(version).create_checkpoint()


def _new_table(now: int) -> dict[str, Any]:
    return {"id": str(uuid.uuid4()), "createdTime": now}


def _token(lines: Sequence[actions.Action]) -> int | None:
    transactions = (line["txn"] for line in lines if "txn" in line)
    return next((int(txn["version"]) for txn in transactions if txn["appId"] == actions.APPLICATION), None)
