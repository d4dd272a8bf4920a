"""One recent overview, shared by all who ask."""

from __future__ import annotations

import threading
import time

from sync_platform.config.project import Job
from sync_platform.engine.overview import JobView, overview
from sync_platform.engine.platform import Platform
from sync_platform.model.errors import ConfigError

_FRESH_SECONDS = 1.0


class Views:
    def __init__(self, platform: Platform) -> None:
        self.problem: str | None = None
        """Why the job files don't load. The jobs are then those that last did."""
        self._platform = platform
        self._lock = threading.Lock()
        self._jobs: list[Job] = []
        self._views: list[JobView] = []
        self._due = 0.0

    def get(self) -> list[JobView]:
        with self._lock:
            if (started := time.monotonic()) >= self._due:
                try:
                    self._jobs, self.problem = self._platform.jobs(), None
                except ConfigError as error:
                    self.problem = str(error)
                self._views = overview(self._platform, self._jobs)
                # However many tables and watchers there are, this takes a fifth of a core at most.
                self._due = time.monotonic() + max(_FRESH_SECONDS, 4 * (time.monotonic() - started))
            return self._views
