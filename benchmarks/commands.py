"""Runs a contender's commands, and leaves none of their processes behind."""

import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from benchmarks.meter import Meter
from benchmarks.results import Failed

TIMEOUT_SECONDS = 3600
CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Output:
    status: int
    stdout: str
    stderr: str

    def expect(self, status: int = 0) -> "Output":
        if self.status != status:
            reason = (self.stderr.strip() or self.stdout.strip())[-1200:]
            raise Failed(f"exit status {self.status}, not {status}: {reason}")
        return self

    def json(self) -> Any:
        try:
            return json.loads(self.stdout)
        except ValueError:
            raise Failed(f"printed no JSON document: {(self.stdout + self.stderr)[-1200:]}") from None


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """The caller's environment, less any setting that would point a contender at the caller's work."""
    private = ("DAGSTER_", "SYNC_PLATFORM_", "SPARK_", "PYSPARK_", "PYTHONPATH")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(private)}
    return {**inherited, "TZ": "UTC", **(extra or {})}


def run(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    meter: Meter | None = None,
) -> Output:
    # Files rather than pipes: a server that the command starts could hold a pipe open.
    with (
        tempfile.TemporaryFile("w+", errors="replace") as stdout,
        tempfile.TemporaryFile("w+", errors="replace") as stderr,
    ):
        process = subprocess.Popen(
            command, env=environment(env), cwd=cwd, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )
        timeout = threading.Timer(TIMEOUT_SECONDS, kill_tree, [psutil.Process(process.pid)])
        started = time.monotonic()
        timeout.start()
        try:
            if meter:
                meter.follow(process.pid)
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
            if meter:
                meter.read()
            if time.monotonic() - started >= TIMEOUT_SECONDS:
                raise Failed(f"still running after {TIMEOUT_SECONDS} seconds")
        except BaseException:
            kill_tree(psutil.Process(process.pid))
            raise
        finally:
            timeout.cancel()
            process.wait()
        stdout.seek(0)
        stderr.seek(0)
        return Output(process.returncode, stdout.read(), stderr.read())


def kill_tree(root: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
