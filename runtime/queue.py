"""Carries job ids to workers. SQL is the record: a job that is lost here is sent again, and a double is ignored."""

import time
from collections.abc import Callable, Sequence
from typing import Literal, Protocol

from cnntune.runtime.settings import Settings

Jobs = Sequence[tuple[int, bool]]
"""Each job's id, and whether it needs a GPU."""


class JobQueue(Protocol):
    """No method raises when the queue is down."""

    name: Literal["redis", "database"]

    def push(self, jobs: Jobs) -> None: ...

    def push_missing(self, jobs: Jobs) -> None: ...

    def pop(self, *, gpu: bool) -> int | None:
        """Waits about a second for a job that a worker with or without a GPU can do."""

    def is_reachable(self) -> bool: ...


class DatabaseQueue:
    """With no Redis server, or while it is down, workers look for queued jobs themselves."""

    name: Literal["redis", "database"] = "database"

    def __init__(self, queued: Callable[[], Jobs], poll_seconds: float = 0.05) -> None:
        self._queued = queued
        self._poll_seconds = poll_seconds

    def push(self, jobs: Jobs) -> None:
        """The job's row is its delivery."""

    push_missing = push

    def pop(self, *, gpu: bool) -> int | None:
        for _ in range(round(1 / self._poll_seconds)):
            if suitable := [job for job in self._queued() if gpu >= job[1]]:
                return max(suitable, key=lambda job: job[1])[0]
            time.sleep(self._poll_seconds)
        return None

    def is_reachable(self) -> bool:
        return True


def open_queue(settings: Settings, queued: Callable[[], Jobs]) -> JobQueue:
    if settings.redis_url is None:
        return DatabaseQueue(queued)
    from cnntune.runtime.redis_queue import RedisQueue

    return RedisQueue(settings.redis_url.get_secret_value(), settings.pool, DatabaseQueue(queued, poll_seconds=0.5))
