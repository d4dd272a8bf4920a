"""The kinds of value that settings share."""

from __future__ import annotations

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

LATE = "late"
"""Marks a setting that may hold a secret. Its references are resolved when it is used, not at load."""

_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60, "h": 3600}
_SECONDS |= {"hour": 3600, "d": 86400, "day": 86400}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]*)")
_CRON_FIELD = re.compile(r"(\*|\w+(-\w+)?)(/[1-9]\d*)?")
_CRON_LIMITS = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 7))
_CRON_NAMES = {3: "jan feb mar apr may jun jul aug sep oct nov dec", 4: "sun mon tue wed thu fri sat"}
_CRON_WORDS = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


class Settings(BaseModel):
    model_config = ConfigDict(
        alias_generator=lambda name: name.replace("_", "-"),
        extra="forbid",
        frozen=True,
        hide_input_in_errors=True,
        allow_inf_nan=False,
    )


def parse_duration(text: Any) -> float:
    """Seconds in a text such as `90s`, `15m` or `2 hours`."""
    if not isinstance(text, str) or text == "0":
        return float(text)
    match = _AMOUNT.fullmatch(text.strip().lower())
    unit = match and (_SECONDS.get(match[2]) or _SECONDS.get(match[2].removesuffix("s")))
    if not match or not unit:
        raise ValueError(f"{text!r} is not a duration; write a number and a unit, such as 90s, 15m, 2h or 1d")
    return float(match[1]) * unit


def _parse_size(text: Any) -> int:
    match = _AMOUNT.fullmatch(str(text).strip().lower().replace("_", ""))
    if not match or match[2] not in _BYTES:
        raise ValueError(f"{text!r} is not a size; write bytes, or a number and a unit such as 64MB")
    return int(float(match[1]) * _BYTES[match[2]])


def check_cron(text: str) -> str:
    fields = _CRON_WORDS.get(text.lower(), text).split()
    valid = len(fields) == len(_CRON_LIMITS) and all(
        _valid_cron_part(part, n) for n, field in enumerate(fields) for part in field.split(",")
    )
    if not valid:
        raise ValueError(f'{text!r} is not a cron schedule; write five fields, such as "*/15 * * * *"')
    return " ".join(fields)


def _valid_cron_part(part: str, position: int) -> bool:
    match = _CRON_FIELD.fullmatch(part)
    low, high = _CRON_LIMITS[position]
    names = ["*", *_CRON_NAMES.get(position, "").split()]
    return bool(match) and all(
        low <= int(word) <= high if word.isdecimal() else word.lower() in names
        for word in part.partition("/")[0].split("-")
    )


def check_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}", text):
        raise ValueError(f"{text!r} is not a valid name; use up to 100 letters, digits, - and _")
    return text


Duration = Annotated[float, BeforeValidator(parse_duration)]
Size = Annotated[int, BeforeValidator(_parse_size), Field(gt=0)]
Cron = Annotated[str, AfterValidator(check_cron)]
Name = Annotated[str, AfterValidator(check_name)]
