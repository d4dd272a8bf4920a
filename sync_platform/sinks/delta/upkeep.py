"""Keeps a Delta table quick and its folder small. The caller holds the table's lease."""

from __future__ import annotations

import re
from collections.abc import Collection
from itertools import chain
from urllib.parse import unquote

from sync_platform.sinks.base import Head, Leftover
from sync_platform.sinks.delta.files import FILE_ROWS, PLACED_PREFIX, PRIVATE, DataFiles
from sync_platform.sinks.delta.log import COMMIT, LOG, DeltaLog, stamp_name
from sync_platform.storage.base import Entry

_SMALL_BYTES = 8 << 20
_FEWEST_TO_COMPACT = 4
_COMMITS_PER_CHECKPOINT = 10
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint\.parquet")


def compact(log: DeltaLog, data: DataFiles, head: Head) -> int:
    if head.stamp is None or head.edited:
        return 0
    version, saved = head.version, 0
    small = [file for file in log.files(version) if file.size < _SMALL_BYTES and file.rows < FILE_ROWS // 4]
    if len(small) >= _FEWEST_TO_COMPACT:
        staged = data.stage(chain.from_iterable(data.scan(file, head.stamp.fields) for file in small))
        try:
            if len(staged) < len(small):
                version = log.commit(head, data.place(staged), small, head.stamp, data_change=False).version
                saved = len(small) - len(staged)
        finally:
            data.discard(staged)
    names = log.store.names(f"{log.folder}/{LOG}")
    checkpointed = max((int(match[1]) for name in names if (match := _CHECKPOINT.fullmatch(name))), default=0)
    if version - checkpointed >= _COMMITS_PER_CHECKPOINT:
        log.checkpoint(version)
    return saved


def leftovers(log: DeltaLog, head: Head | None, before: float, needed: Collection[str]) -> list[Leftover]:
    """Every version that was current at `before` or later stays readable."""
    entries = [entry._replace(path=entry.path[len(log.folder) + 1 :]) for entry in log.store.walk(log.folder)]
    commits = {int(m[1]): e for e in entries if (m := COMMIT.fullmatch(e.path.removeprefix(f"{LOG}/")))}
    keep = set(needed)
    if head and head.stamp:
        keep |= {stamp_name(head.stamp.token), *(file.name for file in log.files(head.version))}
    recent = [version for version, entry in commits.items() if entry.modified >= before]
    for version in recent:
        keep |= {unquote(action["remove"]["path"]) for action in log.lines(version) if "remove" in action}
    oldest = min([*(version - 1 for version in recent), head.stamp.version if head and head.stamp else 0])
    checkpoints = (_CHECKPOINT.fullmatch(entry.path.removeprefix(f"{LOG}/")) for entry in entries)
    start = max((int(match[1]) for match in checkpoints if match and int(match[1]) <= oldest), default=0)

    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        if (
            entry.modified < before
            and entry.path not in keep
            and (reason := _reason(entry.path, head, start))
        ):
            groups.setdefault(reason, []).append(entry)
    return [
        Leftover(tuple(entry.path for entry in group), sum(entry.size for entry in group), reason)
        for reason, group in groups.items()
    ]


def _reason(path: str, head: Head | None, first_version: int) -> str | None:
    folder, _, name = path.rpartition("/")
    if folder == PRIVATE:
        return "positions of earlier commits" if name.endswith(".json") else "staged files of a run that died"
    if folder == LOG:
        superseded = name[:20].isdecimal() and int(name[:20]) < first_version
        return "Delta log entries before a checkpoint" if superseded or name.endswith(".tmp") else None
    ours = name.startswith(PLACED_PREFIX) or (head and name.startswith("part-") and name.endswith(".parquet"))
    return "Delta files that no recent version refers to" if ours and not folder else None
