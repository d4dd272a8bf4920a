"""What the engine asks of a sink."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sync_platform.model.positions import Field, Staged, Stamp
from sync_platform.model.selections import Slice
from sync_platform.model.tables import TableId

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Head:
    """A target's latest state."""

    version: int
    owner: str | None
    stamp: Stamp | None
    """None when the target was never ours, or its position has been lost."""
    edited: bool = False
    """Someone else has changed rows or columns since the stamp."""

    @property
    def token(self) -> int | None:
        return self.stamp.token if self.stamp else None


@dataclass(frozen=True)
class Change:
    """The rows of one commit, and which of the target's rows they displace."""

    files: tuple[Staged, ...]
    replace: bool = False
    """All of the target's rows go."""
    key: tuple[str, ...] = ()
    """A target row goes when a new row has its key. With no key, it goes when a new row equals it."""
    cursor: str | None = None
    clear: Slice | None = None
    """The target's rows go whose `cursor` is in this slice."""
    later: tuple[Staged, ...] = ()
    """Rows that were read after `files`, and displace theirs too."""
    evicted: tuple[Staged, ...] = ()
    """Rows that displace the target's and those in `files`, and are not added."""
    doomed: Callable[[pa.Table], pa.Array] | None = None
    """Marks more of the target's rows to go. With this, equal rows don't displace each other."""


@dataclass(frozen=True)
class Leftover:
    """Files that nothing needs any more."""

    paths: tuple[str, ...]
    size: int
    reason: str


class Target(ABC):
    """One table in a sink. An instance serves one piece of work, and is not shared between threads."""

    location: str

    @abstractmethod
    def head(self) -> Head | None:
        """None when there is no table. It is cheap: unchanged tables call it and nothing else."""

    @abstractmethod
    def stage(self, tables: Iterable[pa.Table]) -> tuple[Staged, ...]:
        """Stores rows durably and out of readers' sight, in bounded memory. A failure leaves none."""

    @abstractmethod
    def holds(self, files: Iterable[Staged]) -> bool:
        """Whether staged rows are still there."""

    @abstractmethod
    def discard(self, files: Iterable[Staged]) -> None: ...

    @abstractmethod
    def commit(self, head: Head | None, change: Change, stamp: Stamp) -> Stamp:
        """Publishes the change and the stamp together, or neither, and returns the stamp as stored.

        Raises `Conflict` if the target is no longer at `head`. After any other error the outcome is unknown
        until `head` is read again. The change's files stay staged until they are discarded.
        """

    @abstractmethod
    def files(self, version: int) -> list[Staged]:
        """The parts that make up the table at a version."""

    @abstractmethod
    def scan(self, file: Staged, fields: Sequence[Field]) -> Iterator[pa.Table]:
        """One part's rows, in bounded batches."""

    def parquet_paths(self, version: int) -> list[str] | None:
        """The files of a version, if Spark can read them with no further jars or credentials."""
        return None

    @abstractmethod
    def save(self, head: Head, folder: str) -> tuple[Staged, ...]:
        """Keeps the current rows in a savepoint's folder, whatever becomes of the table."""

    @abstractmethod
    def has_saved(self, folder: str, files: Sequence[Staged]) -> bool: ...

    @abstractmethod
    def recall(self, folder: str, files: Sequence[Staged]) -> tuple[Staged, ...]:
        """Stages the rows that `save` kept."""

    @abstractmethod
    def compact(self, head: Head) -> int:
        """Makes the table quick to open and to scan, and returns how many files it did away with."""

    @abstractmethod
    def leftovers(self, head: Head | None, before: float, needed: Iterable[Staged]) -> list[Leftover]:
        """What has been of no use since `before`, other than the `needed` staged files."""

    @abstractmethod
    def remove(self, leftover: Leftover) -> None: ...


class Sink(ABC):
    """A place for targets. It pickles, and travels to Spark tasks in their closure."""

    @abstractmethod
    def __init__(self, path: str, options: Mapping[str, str], base: Path) -> None: ...

    @abstractmethod
    def target(self, name: TableId) -> Target:
        """Touches nothing."""

    @abstractmethod
    def drop_saved(self, folder: str) -> None:
        """Removes what `Target.save` kept."""
