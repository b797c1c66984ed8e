"""The one kind of RQ job. Whoever can write to Redis must not be able to run code on a worker by it."""

import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from redis import Redis
from rq import Queue
from rq.exceptions import DeserializationError, NoSuchJobError
from rq.job import Job
from rq.serializers import JSONSerializer

doing: ContextVar[Callable[[int], str | None]] = ContextVar("doing")
"""The function by which this process's worker does a job. `RqWorker` sets it."""

# Only these fields of a job are read from Redis. RQ's others name callbacks, webhooks, repeats and further jobs.
_READ_FIELDS = {b"data", b"origin", b"description", b"status", b"worker_name", b"created_at", b"enqueued_at"}
_OPTIONS = {"timeout": -1, "result_ttl": 0, "failure_ttl": 3600}
"""A job has no time limit, since the supervisor tells a long one from a hung one. Its result is in SQL."""

log = logging.getLogger(__name__)


class JobFailedError(Exception):
    """Puts a job among RQ's failed ones, with its cause."""


def run_job(job_id: int) -> None:
    """The only function that a job may name."""
    if cause := doing.get()(job_id):
        raise JobFailedError(cause)


_FUNCTION = f"{run_job.__module__}.{run_job.__name__}"


class OwnJob(Job):
    """An RQ job that can only be a plain call of `run_job`. Anything else in Redis counts as no job at all."""

    def restore(self, raw_data: dict[bytes, bytes]) -> None:
        fields = {name: value for name, value in raw_data.items() if name in _READ_FIELDS}
        super().restore(fields | {name.encode(): str(value).encode() for name, value in _OPTIONS.items()})
        if not self._calls_run_job():
            log.warning("Ignored a job in Redis that is not this version of cnntune's.")
            raise NoSuchJobError(self.id)

    def _calls_run_job(self) -> bool:
        try:
            [job_id] = self.args
        except (DeserializationError, TypeError, ValueError):
            return False
        is_plain = (self.func_name, self.instance, self.kwargs) == (_FUNCTION, None, {})
        return is_plain and type(job_id) is int and 0 < job_id < 2**63


class OwnQueue(Queue):
    """An RQ queue of `OwnJob`s in JSON, for one pool's GPU jobs or for its others."""

    job_class = OwnJob

    @classmethod
    def of(cls, pool: str, redis: Redis, *, gpu: bool) -> "OwnQueue":
        kind = "gpu" if gpu else "any"
        return cls(f"cnntune-{pool}-{kind}", redis, serializer=JSONSerializer)

    def name_of(self, job_id: int) -> str:
        """The job's id in RQ, such as `cnntune-default-7`. It is the same in both of a pool's queues."""
        return f"{self.name.rpartition('-')[0]}-{job_id}"

    def send(self, job_id: int) -> None:
        options: dict[str, Any] = {"job_id": self.name_of(job_id), **_OPTIONS}
        self.enqueue_call(_FUNCTION, (job_id,), **options)

    @classmethod
    def lmove(cls, connection: Redis, queue_key: str, timeout: int | None) -> Any:
        """Pops a job. RQ would keep a copy in case the worker dies, but the job's row in SQL already is one."""
        return cls.lpop([queue_key], timeout, connection)
