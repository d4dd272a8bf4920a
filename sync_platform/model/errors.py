"""The errors that reach users. Each names its cause and its remedy, and says whether a retry may help."""

from __future__ import annotations

import errno
import re
from collections.abc import Iterable
from urllib.parse import quote


class SyncError(Exception):
    """The base of all errors. It pickles, so it crosses from a Spark task to the run unchanged."""

    def __init__(self, cause: str, remedy: str = "", retryable: bool = False) -> None:
        super().__init__(cause, remedy, retryable)
        self.cause = cause
        self.remedy = remedy
        self.retryable = retryable

    def __str__(self) -> str:
        return f"{self.cause.rstrip('.')}. {self.remedy}" if self.remedy else self.cause


class ConfigError(SyncError):
    """Bad usage or config. Commands exit with status 2."""


class Unreachable(SyncError):
    """A service gave no connection, so every table that needs it would fail in the same way."""


class ConnectionsExhausted(Unreachable):
    """The source is up, but has no connection to spare."""


class Conflict(SyncError):
    """The target changed between the plan and the commit. Nothing was committed."""

    def __init__(self, cause: str, remedy: str = "Run the job again.", retryable: bool = True) -> None:
        super().__init__(cause, remedy, retryable)


class Fenced(SyncError):
    """A writer with a later lease has committed to the target. `epoch` is that lease's number."""

    epoch = 0


class Gap(SyncError):
    """Changes that a table needs are gone from the log, or from the change files."""


class Damaged(SyncError):
    """A stored document is cut short, or fails its checksum."""


class NewerFormat(SyncError):
    """A later release wrote this state. It is left untouched."""


_URL_PASSWORD = re.compile(r"(://[^:/@\s]*:)\S*(@)")
_OPTION_PASSWORD = re.compile(r"(?i)([?;&:]password=)[^;&\s]+")
_SHORTEST_SECRET = 4


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """`text` without the given secrets, and without the password of any URL in it."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***").replace(quote(secret, safe=""), "***")
    return _OPTION_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***\2", text))


def explain(error: BaseException, secrets: Iterable[str] = ()) -> SyncError:
    """Any exception as a `SyncError` that is safe to show and to store."""
    if isinstance(error, SyncError):
        known = error
    elif isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        known = SyncError(f"The disk is full ({error})", "Free some space, then run the job again.")
    elif isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR):
        known = SyncError(f"A file can't be used ({error})", "Mend the path or its permissions.")
    elif isinstance(error, ConnectionError | TimeoutError):
        known = SyncError(f"A connection failed ({error})", "Run the job again.", True)
    else:
        known = SyncError(
            f"{type(error).__name__}: {error}", "Run the job again, and report this if it happens again."
        )
    safe = type(known)(redact(known.cause, secrets), known.remedy, known.retryable)
    if isinstance(known, Fenced) and isinstance(safe, Fenced):
        safe.epoch = known.epoch
    return safe
