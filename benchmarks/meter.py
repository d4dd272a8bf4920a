"""Time, CPU, memory and connections of process trees."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

from benchmarks.results import Sample
from benchmarks.workloads import Workload

INTERVAL_SECONDS = 0.2


class Meter:
    """Follows processes and their descendants, even those whose parent has since exited.

    Each process is charged its own CPU time as last read, so a descendant that exits unseen loses at most
    one interval's worth. Call `read` before reaping a process to charge it exactly.
    """

    def __init__(self) -> None:
        self.sample = Sample()
        self._lock = threading.RLock()
        self._roots: set[psutil.Process] = set()
        self._cpu: dict[psutil.Process, float] = {}

    def follow(self, pid: int) -> None:
        with self._lock:
            self._roots.add(psutil.Process(pid))

    def read(self) -> None:
        with self._lock:
            processes = self._roots | set(self._cpu)
            for root in self._roots:
                with suppress(psutil.NoSuchProcess):
                    processes.update(root.children(recursive=True))
            rss = 0
            for process in filter(psutil.Process.is_running, processes):
                with suppress(psutil.NoSuchProcess), process.oneshot():
                    times = process.cpu_times()
                    self.sample.cpu_seconds += times.user + times.system - self._cpu.get(process, 0.0)
                    self._cpu[process] = times.user + times.system
                    rss += 0 if _is_jvm_spawn(process) else process.memory_info().rss
            self.sample.peak_rss_bytes = max(self.sample.peak_rss_bytes, rss)

    @contextmanager
    def measuring(self, workload: Workload) -> Iterator[Sample]:
        """Fills the sample. What the processes followed so far have already used is left out."""
        self.read()
        self.sample.cpu_seconds = 0.0
        done = threading.Event()
        with workload.connection_counter() as connections:
            watcher = threading.Thread(target=self._watch, args=(connections, done))
            watcher.start()
            started = time.perf_counter()
            try:
                yield self.sample
            finally:
                self.sample.seconds = time.perf_counter() - started
                done.set()
                watcher.join()
        self.read()

    def _watch(self, connections: Callable[[], int], done: threading.Event) -> None:
        while not done.wait(INTERVAL_SECONDS):
            self.read()
            self.sample.peak_connections = max(self.sample.peak_connections, connections())


def _is_jvm_spawn(process: psutil.Process) -> bool:
    """Between vfork and exec, a JVM's child reports its parent's memory as its own."""
    parent = process.parent()
    return parent is not None and parent.name() == "java" and process.exe() == parent.exe()
