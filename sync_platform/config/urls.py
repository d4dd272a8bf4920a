"""Database URLs, in the spellings that people paste."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode

from sync_platform.model.errors import ConfigError

_SCHEMES = {"postgres": "postgresql", "sqlite3": "sqlite"}
_SERVER = re.compile(
    r"(?P<host>\[[^\]]+\]|[^:/?]*)(?::(?P<port>\d{1,5}))?(?:/(?P<db>[^?]*))?(?:\?(?P<query>.*))?"
)
_EXAMPLE = (
    "Write it like postgresql://user@host:5432/database, mysql://user@host/database or sqlite:///file.db."
)


@dataclass(frozen=True)
class Address:
    scheme: str
    host: str = ""
    port: int | None = None
    database: str = ""
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    options: tuple[tuple[str, str], ...] = field(default=(), repr=False)

    def render(self, with_password: bool = False) -> str:
        if self.scheme == "sqlite":
            return f"sqlite:///{self.database}"
        login = quote(self.user or "", safe="")
        if with_password and self.password:
            login += ":" + quote(self.password, safe="")
        host = f"[{self.host}]" if ":" in self.host else self.host
        return (
            f"{self.scheme}://{login + '@' if login else ''}{host}{f':{self.port}' if self.port else ''}"
            f"/{quote(self.database, safe='')}"
            f"{'?' + urlencode(self.options, quote_via=quote) if self.options else ''}"
        )

    def __str__(self) -> str:
        return replace(self, options=()).render()


def parse_url(url: str, base: Path) -> Address:
    """Reads a SQLAlchemy, libpq or JDBC URL. A password may hold `@`, `#` or `/` without escapes."""
    text = re.sub(r"(?i)^jdbc:sqlite:(?!//)", "sqlite:///", url.strip())
    scheme, found, rest = re.sub(r"(?i)^jdbc:", "", text).partition("://")
    if not found or not re.fullmatch(r"[\w+]+", scheme):
        raise ConfigError("This is not a database URL", _EXAMPLE)
    scheme = scheme.lower().partition("+")[0]
    scheme = _SCHEMES.get(scheme, scheme)
    if scheme == "sqlite":
        path = rest.partition("?")[0]
        if not path.startswith("/") or path in ("/", "/:memory:"):
            raise ConfigError("A SQLite URL needs three slashes, then a file", _EXAMPLE)
        return Address(scheme, database=str((base / Path(path[1:]).expanduser()).resolve()))
    # An @ among the options, as in ?user=me@corp, does not end a login.
    options_start = re.search(r"/[^/?@]*\?\w+=", rest)
    at = rest.rfind("@", 0, options_start.start() if options_start else len(rest))
    user, _, password = rest[: max(at, 0)].partition(":")
    server = _SERVER.fullmatch(rest[at + 1 :])
    if not server:
        raise ConfigError("The URL's host or port is not valid", _EXAMPLE)
    options = dict(parse_qsl(server["query"] or ""))
    escaped = not re.search(r"%(?![0-9a-fA-F]{2})", password)
    return Address(
        scheme,
        unquote(server["host"].strip("[]")),
        int(server["port"]) if server["port"] else None,
        unquote(server["db"] or ""),
        options.pop("user", None) or unquote(user) or None,
        options.pop("password", None) or (unquote(password) if escaped else password) or None,
        tuple(options.items()),
    )
