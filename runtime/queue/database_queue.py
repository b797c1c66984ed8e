"""With no Redis server, or while it is down, workers look for queued jobs themselves."""

import time
from collections.abc import Callable
from typing import Literal

from cnntune.runtime.queue.contract import Jobs, Worker


class DatabaseQueue:
    name: Literal["redis", "database"] = "database"

    def __init__(self, queued: Callable[[], Jobs], poll_seconds: float = 0.05) -> None:
        self._queued = queued
        self._poll_seconds = poll_seconds

    def push(self, jobs: Jobs) -> None:
        """The job's row is its delivery."""

    push_missing = push

    def serve(self, worker: Worker) -> None:
        if suitable := [job for job in self._queued() if worker.has_gpu >= job[1]]:
            worker.do(max(suitable, key=lambda job: job[1])[0])
        else:
            time.sleep(self._poll_seconds)

    def is_reachable(self) -> bool:
        return True
