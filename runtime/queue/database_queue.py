"""With no Redis server, or while it is down, workers look for queued jobs themselves."""

import time
from collections.abc import Callable
from typing import Literal

from cnntune.runtime.queue.contract import Jobs, Worker


class DatabaseQueue:
    """A queue that is only the table of jobs, which idle workers poll."""

    name: Literal["redis", "database"] = "database"

    def __init__(self, queued: Callable[[], Jobs], poll_seconds: float = 0.05) -> None:
        self._queued = queued
        self._poll_seconds = poll_seconds

    def push(self, jobs: Jobs) -> None:
        """Does nothing, since workers find a job by its row."""

    push_missing = push

    def serve(self, worker: Worker) -> None:
        queued = self._queued()
        suitable = [job_id for job_id, needs_gpu in queued if not needs_gpu]
        if worker.has_gpu:
            # Those that need a GPU go first, since other workers cannot take them.
            suitable = [job_id for job_id, needs_gpu in queued if needs_gpu] + suitable
        if suitable:
            worker.do(suitable[0])
        else:
            time.sleep(self._poll_seconds)

    def is_reachable(self) -> bool:
        return True
