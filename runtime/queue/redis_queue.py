"""The queue on Redis: RQ jobs in JSON, in one queue for a pool's GPU work and one for the rest."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from redis import ConnectionError as RedisConnectionError
from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from cnntune.runtime.queue.contract import JobQueue, Jobs, Worker
from cnntune.runtime.queue.rq_job import OwnQueue
from cnntune.runtime.queue.rq_worker import SOCKET_SECONDS, RqWorker
from cnntune.runtime.settings import Settings
from cnntune.spec.errors import SetupError

_REST_SECONDS = 2
"""After a failure Redis is left alone for this long, since each call to a frozen one costs a timeout."""

log = logging.getLogger(__name__)


class RedisQueue:
    """The queue on Redis. While Redis is down, pushes are dropped and workers are served by `fallback`."""

    name: Literal["redis", "database"] = "redis"

    def __init__(self, settings: Settings, fallback: JobQueue) -> None:
        assert settings.redis_url is not None
        try:
            self._redis = Redis.from_url(
                settings.redis_url.get_secret_value(),
                socket_timeout=SOCKET_SECONDS,
                socket_connect_timeout=SOCKET_SECONDS,
                retry=Retry(NoBackoff(), 1, (RedisConnectionError,)),
            )
        except ValueError:
            raise SetupError("CNNTUNE_REDIS_URL is not a URL such as redis://:password@host:6379/0.") from None
        self._queues = {gpu: OwnQueue.of(settings.pool, self._redis, gpu=gpu) for gpu in (True, False)}
        self._lease_seconds = settings.lease_seconds
        self._fallback = fallback
        self._failed_at: float | None = None

    def push(self, jobs: Jobs) -> None:
        if not jobs or self._resting:
            return
        with self._tolerating_outage():
            for job_id, gpu in jobs:
                self._queues[gpu].send(job_id)

    def push_missing(self, jobs: Jobs) -> None:
        if not jobs or self._resting:
            return
        with self._tolerating_outage():
            present = {name for queue in self._queues.values() for name in self._redis.lrange(queue.key, 0, -1)}
            for job_id, gpu in jobs:
                if self._queues[gpu].name_of(job_id).encode() not in present:
                    self._queues[gpu].send(job_id)

    def serve(self, worker: Worker) -> None:
        if not self.is_reachable():
            self._fallback.serve(worker)
            return
        queues = [queue for needs_gpu, queue in self._queues.items() if worker.has_gpu or not needs_gpu]
        with self._tolerating_outage():
            RqWorker(worker, queues, self._lease_seconds).serve()
            # RQ returns quietly after an error, so a worker that was not told to stop has met one.
            if worker.get_ready():
                raise RedisError("RQ's worker lost its connection, or was refused.")

    def is_reachable(self) -> bool:
        if not self._resting:
            with self._tolerating_outage():
                # A replica, or a Redis that is out of memory, answers a ping and still refuses every job.
                return bool(self._redis.set(f"{self._queues[False].key}:probe", 1, ex=_REST_SECONDS))
        return False

    @property
    def _resting(self) -> bool:
        return self._failed_at is not None and time.monotonic() - self._failed_at < _REST_SECONDS

    @contextmanager
    def _tolerating_outage(self) -> Iterator[None]:
        try:
            yield
        except RedisError as error:
            if self._failed_at is None:
                log.warning("Redis is unavailable, so jobs come from the database until it is back: %s", error)
            self._failed_at = time.monotonic()
        else:
            self._failed_at = None
