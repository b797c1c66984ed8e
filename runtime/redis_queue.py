"""The queue on Redis, as RQ jobs in JSON.

Workers take jobs with RQ's `dequeue_any` and read only their id. RQ's own `Worker` would import and call whatever a job
names, and its registries would be a second record beside SQL.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry
from rq import Queue
from rq.exceptions import DequeueTimeout
from rq.serializers import JSONSerializer

from cnntune.runtime.queue import Jobs
from cnntune.spec.errors import SetupError

JOB_FUNCTION = "cnntune.worker.job_runner.JobRunner.run"

log = logging.getLogger(__name__)


class RedisQueue:
    name: Literal["redis", "database"] = "redis"

    def __init__(self, url: str, pool: str) -> None:
        try:
            self._redis = Redis.from_url(url, socket_timeout=3, socket_connect_timeout=2, retry=Retry(NoBackoff(), 1))
        except ValueError:
            raise SetupError("CNNTUNE_REDIS_URL is not a URL such as redis://:password@host:6379/0.") from None
        self._prefix = f"cnntune-{pool}-"
        self._queues = {
            gpu: Queue(f"{self._prefix}{'gpu' if gpu else 'any'}", self._redis, serializer=JSONSerializer)
            for gpu in (True, False)
        }
        self._down = False

    def push(self, jobs: Jobs) -> None:
        if not jobs:
            return
        with self._tolerating_outage():
            for job_id, gpu in jobs:
                self._queues[gpu].enqueue_call(JOB_FUNCTION, (job_id,), job_id=f"{self._prefix}{job_id}")

    def push_missing(self, jobs: Jobs) -> None:
        if not jobs:
            return
        with self._tolerating_outage():
            present = {name for queue in self._queues.values() for name in queue.get_job_ids()}
            self.push([job for job in jobs if f"{self._prefix}{job[0]}" not in present])

    def pop(self, *, gpu: bool) -> int | None:
        queues = [queue for needs_gpu, queue in self._queues.items() if gpu >= needs_gpu]
        with self._tolerating_outage():
            try:
                popped = Queue.dequeue_any(queues, 1, self._redis, serializer=JSONSerializer)
            except DequeueTimeout:
                return None
            except (ValueError, TypeError, KeyError):
                log.warning("Ignored a malformed job in Redis.")
                return None
            assert popped is not None
            job, queue = popped
            self._redis.pipeline().lrem(queue.intermediate_queue_key, 0, job.id).delete(job.key).execute()
            number = job.id.removeprefix(self._prefix)
            return int(number) if number.isdecimal() and len(number) < 19 else None
        time.sleep(0.5)
        return None

    def is_reachable(self) -> bool:
        with self._tolerating_outage():
            return bool(self._redis.ping())
        return False

    @contextmanager
    def _tolerating_outage(self) -> Iterator[None]:
        try:
            yield
        except RedisError as error:
            if not self._down:
                log.warning("Redis is unavailable, so jobs wait until it is back: %s", error)
            self._down = True
        else:
            self._down = False
