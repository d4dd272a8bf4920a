"""What every scenario is given."""

import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.results import Entry, Results
from benchmarks.workloads import Workloads


@dataclass(frozen=True)
class Bench:
    workloads: Workloads
    results: Results
    repeats: int
    peers: Collection[str]

    @contextmanager
    def recording(self, work: str, contender: str) -> Iterator[Entry]:
        """Saves the entry at the end. An error is recorded as its result, and the benchmark goes on."""
        print(f"{work}: {contender}", file=sys.stderr)
        entry = Entry()
        try:
            yield entry
        except Exception as error:
            entry.error = f"{type(error).__name__}: {error}"
        self.results.add(work, contender, entry)
        outcome = entry.error or ", ".join(f"{sample.seconds:.2f} s" for sample in entry.samples)
        print(f"{work}: {contender}: {outcome or 'done'}", file=sys.stderr)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="sync-platform-bench-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)
