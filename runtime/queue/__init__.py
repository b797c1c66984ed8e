"""Carries jobs to workers. SQL is the record: a job that is lost here is sent again, and a double is ignored."""

from collections.abc import Callable

from cnntune.runtime.queue.contract import JobQueue, Jobs
from cnntune.runtime.queue.database_queue import DatabaseQueue
from cnntune.runtime.settings import Settings

_FALLBACK_POLL_SECONDS = 0.5
"""Slower than on one machine, since a whole fleet polls the database while Redis is down."""


def open_queue(settings: Settings, queued: Callable[[], Jobs]) -> JobQueue:
    """RQ if the settings name a Redis. `queued` reads the untaken jobs from the database."""
    if settings.redis_url is None:
        return DatabaseQueue(queued)
    from cnntune.runtime.queue.redis_queue import RedisQueue

    return RedisQueue(settings, fallback=DatabaseQueue(queued, poll_seconds=_FALLBACK_POLL_SECONDS))
