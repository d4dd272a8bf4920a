"""What is stored about a table's progress: in the target with its rows, and in checkpoints."""

from __future__ import annotations

from dataclasses import dataclass, field

from sync_platform.model.selections import Digest, Slice, Split
from sync_platform.model.tables import TableId

RESCUED = "_sync_rescued"
DELETED = "_sync_deleted_at"


@dataclass(frozen=True)
class Field:
    """A column of the target."""

    name: str
    source: str
    type: str
    native: str = ""
    retired: bool = False
    """The source no longer has this column. The target keeps the values that it had."""


@dataclass(frozen=True)
class Hold:
    """A cursor value that can't be trusted yet, because rows below it may still commit."""

    high: str
    not_before: float
    transactions: tuple[str, ...] = ()


@dataclass(frozen=True)
class CursorPosition:
    """Rows below `floor` are done with. The digests tell whether anything else has changed."""

    type: str
    floor: str | None
    high: str | None
    overlap: Digest
    """Of the rows from `floor` to `high`."""
    ahead: Digest
    """Of the rows above `high`: those dated in the future."""
    nulls: Digest
    holds: tuple[Hold, ...] = ()


@dataclass(frozen=True)
class WindowPosition:
    covered: tuple[tuple[float, float], ...] = ()
    """The stretches of time that have been synced, sorted and apart."""
    open_since: float | None = None
    """The next scheduled run starts at the window that holds this time."""
    holds: tuple[Hold, ...] = ()
    open_rows: Digest | None = None
    """Of the rows that the next scheduled run will read, so that `verify` can tell if they have changed."""


@dataclass(frozen=True)
class LogPosition:
    """The table has every change of a capture's stream, up to the end of a segment."""

    stream: str
    segment: int
    at: str
    """The same place in the database's terms: an LSN, or a binlog file, offset and GTIDs."""
    marks: dict[str, str] = field(default_factory=dict)
    """What the source knows of the table's storage, which shows the changes that its log leaves out."""
    young: tuple[str, ...] = ()
    """Columns that were added empty since the copy. Changes from before then lack them."""


@dataclass(frozen=True)
class Position:
    cursor: CursorPosition | None = None
    windows: WindowPosition | None = None
    mark: str | None = None
    """The source's note of when it was read, by which it can tell the rows changed since."""
    log: LogPosition | None = None
    parts: dict[str, str] | None = None
    """The version of each file or partition that the target has."""


@dataclass(frozen=True)
class Stamp:
    """Committed atomically with a target's rows. This is the truth about a table's position."""

    owner: str
    table: TableId
    fingerprint: dict[str, str]
    fields: tuple[Field, ...]
    position: Position
    synced_at: float
    epoch: int = 0
    """The number of the lease under which this was committed."""
    attempt: str = ""
    """Names the piece of work that committed, so that a repeat of it knows that it is done."""
    rows_read: int = 0
    token: int = 0
    version: int = 0
    rows: int = 0
    has_rescued: bool = False
    inputs: tuple[Field, ...] = ()
    """The columns that a transform was given. `fields` are then those that it gave back."""

    @property
    def source_fields(self) -> tuple[Field, ...]:
        return self.inputs or self.fields


@dataclass(frozen=True)
class Staged:
    """Rows that a sink holds durably, but readers don't see yet."""

    name: str
    rows: int
    size: int
    stats: str = ""
    rescued: int = 0


@dataclass(frozen=True)
class Plan:
    """What one sync of one table reads, and what it commits."""

    stamp: Stamp
    base_token: int | None
    """The token of the commit that this was planned from."""
    replace: bool
    base_edited: bool = False
    slice: Slice | None = None
    clear: Slice | None = None
    """The target's rows in this slice go, whether or not they are read again."""
    windows: tuple[float, float] | None = None
    most_rows: int | None = None
    changes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class FinishedSplit:
    files: tuple[Staged, ...]
    witness: str
    """Lets the source tell later whether the split still holds the same rows."""
    bytes_read: int = 0


@dataclass(frozen=True)
class Copy:
    """A split copy in progress."""

    plan: Plan
    signature: str
    splits: tuple[Split, ...]
    finished: dict[int, FinishedSplit] = field(default_factory=dict)


@dataclass(frozen=True)
class Checkpoint:
    owner: str
    table: TableId
    location: str
    stamp: Stamp | None = None
    version: int | None = None
    """The version of the target that holds the stamp's rows."""
    copy: Copy | None = None


@dataclass(frozen=True)
class SavedTable:
    """One table of a savepoint: all that is needed to put its rows and position back."""

    stamp: Stamp
    target: TableId
    files: tuple[Staged, ...]


@dataclass(frozen=True)
class Savepoint:
    owner: str
    name: str
    created_at: float
    folder: str
    """Where the sink keeps the files."""
    tables: tuple[SavedTable, ...]
    has_rows: bool = True
    """False when the sink can't keep rows, and so this only records positions."""
