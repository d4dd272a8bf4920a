"""Reads CSV, JSON Lines and Hive's text files. Every value stays text, so none is changed by a guess."""

from __future__ import annotations

import codecs
import csv
import gzip
import io
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from typing import IO, Any

import pyarrow as pa

from sync_platform.model.errors import SyncError
from sync_platform.sources.batching import in_batches

_DELIMITERS = ",;\t|"
_NOT_TEXT = {
    b"PK\x03\x04": "a zip file or a spreadsheet",
    b"PAR1": "a Parquet file",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
}
_HEADER_FIRST = "If other lines are above the header, set `skip-lines` in the source's `options`."
_JSON_ROWS = 20_000
_JSON_BYTES = 4 << 20


@contextmanager
def _lines(file: IO[bytes], name: str, options: Mapping[str, str]) -> Iterator[Iterator[str]]:
    start = file.read(4)
    file.seek(0)
    if start[:2] == b"\x1f\x8b":
        file = gzip.GzipFile(fileobj=file)  # type: ignore[assignment]
        start = file.read(4)
        file.seek(0)
    if kind := _NOT_TEXT.get(start):
        raise SyncError(f"{name} is {kind}, not text", "Export it as CSV, or give it its own suffix.")
    encoding = options.get("encoding", "utf-8-sig")
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32" if start in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE) else "utf-16"
    elif start.startswith(codecs.BOM_UTF8):
        encoding = "utf-8-sig"
    elif b"\0" in start[:2] and "encoding" not in options:
        encoding = "utf-16-be" if start[0] == 0 else "utf-16-le"
    try:
        yield (line for line in io.TextIOWrapper(file, encoding, newline="") if line != "\x1a")
    except UnicodeError:
        remedy = (
            "Save it as UTF-8, or name its encoding in the source's `options`, such as `encoding: cp1252`."
        )
        raise SyncError(f"{name} is not {encoding.removesuffix('-sig')} text", remedy) from None
    except LookupError:
        raise SyncError(f"{encoding!r} is not an encoding", "Mend the source's `options`.") from None
    except (EOFError, gzip.BadGzipFile):
        raise SyncError(f"{name} is cut short or damaged", "Write it again.") from None


def _table(names: list[str], rows: Iterator[tuple[str | None, ...]]) -> Iterator[pa.Table]:
    yield pa.table({name: pa.array([], pa.string()) for name in names})
    for columns in in_batches(rows):
        yield pa.table([pa.array(values, pa.string()) for values in columns], names)


def _header(cells: list[str], name: str) -> list[str]:
    names = [cell.strip() for cell in cells]
    while len(names) > 1 and not names[-1]:
        names.pop()
    # A data frame's index has no name.
    names[0] = names[0] or "column1"
    if "" in names:
        raise SyncError(f"{name}: column {names.index('') + 1} has no name in the header", _HEADER_FIRST)
    if repeated := next((column for column in names if names.count(column) > 1), None):
        raise SyncError(f"{name} has two columns named {repeated!r}", f"Rename one. {_HEADER_FIRST}")
    return names


def read_csv(file: IO[bytes], name: str, options: Mapping[str, str]) -> Iterator[pa.Table]:
    """The first table is empty, and has the columns. An empty value is NULL."""
    csv.field_size_limit(2**31 - 1)
    with _lines(file, name, options) as lines:
        above = int(options.get("skip-lines", 0))
        skipped, first = next(
            ((n, line) for n, line in enumerate(lines) if n >= above and line.strip()), (0, None)
        )
        delimiter = options.get("delimiter")
        if first and (declared := re.fullmatch(r'"?sep=(.)"?\s*', first)):
            skipped, first, delimiter = skipped + 1, next(lines, None), declared[1]
        if first is None:
            return
        if first.startswith("```"):
            raise SyncError(f"{name} starts with a Markdown fence", "Remove the fence around the text.")
        delimiter = delimiter or max(_DELIMITERS, key=re.sub(r'"[^"]*"', "", first).count)
        delimiter = delimiter.replace("\\t", "\t")
        padded = first.count(f"{delimiter} ") == first.count(delimiter) > 0
        reader = csv.reader(chain([first], lines), delimiter=delimiter, skipinitialspace=padded, strict=True)

        def rows() -> Iterator[tuple[str | None, ...]]:
            blanks = 0
            for cells in reader:
                if not cells or (len(cells) == 1 < len(names) and not cells[0].strip()):
                    blanks += 1
                    continue
                if len(cells) < len(names) or any(cells[len(names) :]):
                    raise SyncError(
                        f"{name}:{reader.line_num + skipped} has {len(cells)} values, and "
                        f"its header has {len(names)}",
                        f"Mend the line, with quotes around a value that holds "
                        f"{delimiter!r}. {_HEADER_FIRST}",
                    )
                # With one column, an empty line is how a NULL is written.
                yield from [(None,)] * (blanks if len(names) == 1 else 0)
                blanks = 0
                yield tuple(cell or None for cell in cells[: len(names)])

        try:
            names = _header(next(reader), name)
            yield from _table(names, rows())
        except csv.Error as error:
            remedy = 'Close the quote. Inside one, write " twice.'
            raise SyncError(f"{name}:{reader.line_num + skipped} is not CSV: {error}", remedy) from None


def read_hive_text(file: IO[bytes], name: str, options: Mapping[str, str]) -> Iterator[pa.Table]:
    """As in Hive, a short line ends in NULLs."""
    names, delimiter, null = json.loads(options["names"]), options["delimiter"], options["null"]

    def rows(lines: Iterator[str]) -> Iterator[tuple[str | None, ...]]:
        for number, line in enumerate(lines):
            if number >= int(options.get("skip", 0)):
                cells = [None if cell == null else cell for cell in line.rstrip("\r\n").split(delimiter)]
                yield tuple(cells[: len(names)] + [None] * (len(names) - len(cells)))

    with _lines(file, name, options) as lines:
        yield from _table(names, rows(lines))


class _Number(str):
    """A number, as it was written."""


def _json_text(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{"
            + ",".join(f"{json.dumps(k, ensure_ascii=False)}:{_json_text(v)}" for k, v in value.items())
            + "}"
        )
    if isinstance(value, list):
        return "[" + ",".join(map(_json_text, value)) + "]"
    return str(value) if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)


def _records(records: list[dict[str, Any]]) -> pa.Table:
    names = dict.fromkeys(name for record in records for name in record)
    texts = {name: [record.get(name) for record in records] for name in names or [""]}
    return pa.table(
        {
            name: pa.array(
                [v if v is None or isinstance(v, str) else _json_text(v) for v in values], pa.string()
            )
            for name, values in texts.items()
        }
    )


def read_json_lines(file: IO[bytes], name: str, options: Mapping[str, str]) -> Iterator[pa.Table]:
    """Each table has the keys of its own lines. What is nested stays JSON."""
    decode = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=_Number).decode
    records, size = [], 0
    with _lines(file, name, options) as lines:
        for number, line in enumerate(lines, 1):
            try:
                if not line.strip():
                    continue
                if not isinstance(record := decode(line), dict):
                    raise ValueError("it is not an object")
            except (ValueError, RecursionError) as error:
                raise SyncError(
                    f"{name}:{number} is not JSON Lines: {error}", "Put one object on each line."
                ) from None
            records.append(record)
            if len(records) >= _JSON_ROWS or (size := size + len(line)) > _JSON_BYTES:
                yield _records(records)
                records, size = [], 0
    if records:
        yield _records(records)
