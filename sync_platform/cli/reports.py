"""`discover` and `status`."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sync_platform.cli import display
from sync_platform.cli.invocation import AnyJobName, Invocation, invocation
from sync_platform.cli.selection import select
from sync_platform.config.project import Job
from sync_platform.config.scalars import parse_duration
from sync_platform.model.errors import ConfigError

if TYPE_CHECKING:
    from sync_platform.engine.platform import Platform

Document = dict[str, Any]


def _report(
    call: Invocation,
    name: str | None,
    describe: Callable[[Job], Document],
    show: Callable[[Document], None],
    ok: Callable[[Document], bool],
) -> None:
    """One job's document, or with no name, a document that lists every job's."""
    documents = [describe(job) for job in ([call.platform.job(name)] if name else call.platform.jobs())]

    def show_all() -> None:
        for document in documents:
            show(document)
            display.print_errors(
                document["tables"] or [{"schema": "", "name": document["job"], "error": document["error"]}]
            )
        if not documents:
            print("There are no jobs. Write one with `sync-platform init`.")

    for warning in dict.fromkeys(warning for document in documents for warning in document["warnings"]):
        display.warn(warning)
    call.finish(documents[0] if name else {"jobs": documents}, show_all, all(map(ok, documents)))


def _healthy(document: Document) -> bool:
    return not document["error"] and all(t["status"] not in ("failed", "differs") for t in document["tables"])


def discover(context: typer.Context, job: AnyJobName = None) -> None:
    """Refresh the catalog cache, and list the tables."""
    call, started = invocation(context), time.time()

    def describe(found: Job) -> Document:
        # Jobs that share a source share one refresh.
        selection, sink = (
            select(call.platform, found, max_age=time.time() - started),
            call.platform.sink(found),
        )
        tables = [
            display.entry(
                match.listing.id,
                "ok",
                location=sink.target(match.target).location,
                mode=match.settings.mode,
                key=list(info.key if match.settings.key is None else match.settings.key),
                columns=[{"name": c.name, "type": c.type, "source_type": c.native} for c in info.columns],
            )
            for match in selection.matches
            for info in [selection.tables[match.listing.id].info]
        ]
        tables = selection.unreachable() if selection.error else tables + selection.absent
        error = selection.error and str(selection.error)
        return {"job": found.name, "tables": tables, "warnings": selection.warnings, "error": error}

    def show(document: Document) -> None:
        tables = [table for table in document["tables"] if table["status"] == "ok"]
        rows = (
            [display.name_of(t), t["mode"], len(t["columns"]), ", ".join(t["key"]), t["location"]]
            for t in tables
        )
        display.print_table(["Table", "Mode", "Columns", "Key", "Target"], rows)
        print(f"{document['job']}: {display.plural(len(tables), 'table')}")

    _report(call, job, describe, show, _healthy)


def _status_of(platform: Platform, job: Job) -> Document:
    from sync_platform.state.status import TableStatus

    now, known, sink = time.time(), platform.status.tables(job.owner), platform.sink(job)
    cached = platform.catalog.cached(job)
    tables = [
        display.entry(
            match.listing.id,
            status.status,
            rows_read=status.rows_read or 0,
            lag_seconds=status.synced_at and round(now - status.synced_at, 3),
            location=sink.target(match.target).location,
            error=status.error,
            rows=status.rows,
            rows_per_second=round((status.rows_read or 0) / status.seconds) if status.seconds else None,
            position=status.position,
        )
        for match in platform.match(job, cached or {})[0]
        for status in [known.get(match.listing.id, TableStatus())]
    ]
    warnings = [warning] if (warning := platform.backup_warning()) else []
    if cached is None:
        warnings.append(f"The tables of {job.name} are not known yet. Run it, or `sync-platform discover`.")
    stopped = job.owner in platform.status.stopped()
    return {"job": job.name, "stopped": stopped, "tables": tables, "warnings": warnings, "error": None}


def status(
    context: typer.Context,
    job: AnyJobName = None,
    max_lag: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Exit with 1 if a table was last synced longer ago, e.g. 15m."),
    ] = None,
) -> None:
    """Show each table's state, position, rate, lag and last error."""
    from sync_platform.state import holders

    call = invocation(context)
    try:
        limit = None if max_lag is None else parse_duration(max_lag)
    except ValueError as error:
        raise ConfigError(f"--max-lag: {error}") from None
    reaped = False

    def describe(found: Job) -> Document:
        nonlocal reaped
        if not reaped:
            reaped = True
            holders.reap(call.platform.state, call.platform.cluster.cancel)
        document = _status_of(call.platform, found)
        lags = [table["lag_seconds"] for table in document["tables"]] or [None]
        if limit is not None and (late := sum(lag is None or lag > limit for lag in lags)):
            document["error"] = f"{display.plural(late, 'table')} not synced in the last {max_lag}"
            document["warnings"].append(f"{found.name}: {document['error']}")
        return document

    def show(document: Document) -> None:
        print(f"{document['job']}{' (stopped)' * document['stopped']}")
        rows = (
            [
                display.name_of(t),
                t["status"],
                t["rows"],
                t["rows_per_second"],
                display.duration(t["lag_seconds"]),
                t["position"],
            ]
            for t in document["tables"]
        )
        display.print_table(["Table", "Status", "Rows", "Rows/s", "Lag", "Position"], rows)

    _report(call, job, describe, show, _healthy)
