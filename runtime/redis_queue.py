"""The queue on Redis, as RQ jobs in JSON.

Workers pop a job's id and never read its body. RQ's own `Worker` would import and call whatever a job names, and its
registries would be a second record beside SQL.
"""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry
from rq import Queue
from rq.job import Job
from rq.serializers import JSONSerializer

from cnntune.runtime.queue import JobQueue, Jobs
from cnntune.spec.errors import SetupError

JOB_FUNCTION = "cnntune.worker.jobs.runner.JobRunner.run"
_REST_SECONDS = 2
"""After a failure Redis is left alone for this long, since each call to a frozen one costs a timeout."""

log = logging.getLogger(__name__)


class RedisQueue:
    name: Literal["redis", "database"] = "redis"

    def __init__(self, url: str, pool: str, fallback: JobQueue) -> None:
        try:
            self._redis = Redis.from_url(url, socket_timeout=3, socket_connect_timeout=2, retry=Retry(NoBackoff(), 1))
        except ValueError:
            raise SetupError("CNNTUNE_REDIS_URL is not a URL such as redis://:password@host:6379/0.") from None
        self._prefix = f"cnntune-{pool}-"
        self._queues = {
            gpu: Queue(f"{self._prefix}{'gpu' if gpu else 'any'}", self._redis, serializer=JSONSerializer)
            for gpu in (True, False)
        }
        self._fallback = fallback
        self._failed_at: float | None = None

    def push(self, jobs: Jobs) -> None:
        if not jobs or self._resting:
            return
        with self._tolerating_outage():
            self._enqueue(jobs)

    def push_missing(self, jobs: Jobs) -> None:
        if not jobs or self._resting:
            return
        with self._tolerating_outage():
            present = {name for queue in self._queues.values() for name in self._redis.lrange(queue.key, 0, -1)}
            missing = [job for job in jobs if f"{self._prefix}{job[0]}".encode() not in present]
            self._enqueue(missing)

    def pop(self, *, gpu: bool) -> int | None:
        if not self._resting:
            with self._tolerating_outage():
                return self._pop([queue.key for needs_gpu, queue in self._queues.items() if gpu >= needs_gpu])
        return self._fallback.pop(gpu=gpu)

    def is_reachable(self) -> bool:
        if not self._resting:
            with self._tolerating_outage():
                return bool(self._redis.ping())
        return False

    def _enqueue(self, jobs: Jobs) -> None:
        for job_id, gpu in jobs:
            self._queues[gpu].enqueue_call(JOB_FUNCTION, (job_id,), job_id=f"{self._prefix}{job_id}")

    def _pop(self, keys: list[str]) -> int | None:
        popped: Any = self._redis.blpop(keys, 1)
        if popped is None:
            return None
        ours = re.fullmatch(rf"{self._prefix}([0-9]{{1,18}})", popped[1].decode(errors="replace"))
        if ours is None:
            log.warning("Ignored a job in Redis that is not cnntune's.")
            return None
        self._redis.delete(Job.redis_job_namespace_prefix + ours[0])
        return int(ours[1])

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
