"""An RQ worker that runs its jobs in the supervisor's process, so that the trainer stays warm between them.

This module and `rq_job` override methods that RQ calls on itself. None is private, but a new release could stop
calling one without any error here. `tests/fleet/test_rq_overrides.py` fails if that happens.
"""

import logging
import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from types import FrameType

from redis import RedisError
from redis.client import Pipeline
from rq import Queue, SimpleWorker
from rq.exceptions import DequeueTimeout
from rq.job import Job
from rq.serializers import JSONSerializer
from rq.worker import WorkerStatus

from cnntune.runtime.queue.contract import Worker
from cnntune.runtime.queue.rq_job import OwnJob, OwnQueue, doing

SOCKET_SECONDS = 2
_WAIT_SECONDS = 1
"""How long one wait for a job lasts, before the worker looks at whether it is to stop."""
_CLEANING_SECONDS = 60
"""How often RQ removes expired entries from its registries."""
_BEATS_A_LEASE = 5

log = logging.getLogger(__name__)


class RqWorker(SimpleWorker):
    """Gives RQ's jobs to a `Worker`. Unlike RQ's own, it returns when Redis fails, and has a heartbeat in a job."""

    job_class = OwnJob
    queue_class = OwnQueue

    def __init__(self, worker: Worker, queues: Sequence[OwnQueue], lease_seconds: float) -> None:
        super().__init__(queues, worker.id, serializer=JSONSerializer, maintenance_interval=_CLEANING_SECONDS)
        self._worker = worker
        self._lease_seconds = math.ceil(lease_seconds)
        self._running: Job | None = None
        self._fault: Exception | None = None
        self._ended = threading.Event()

    def serve(self) -> None:
        """Does jobs until the worker is to stop, or Redis fails."""
        doing.set(self._do)
        try:
            # RQ would log a traceback for each outage.
            self.work(logging_level="CRITICAL")
        finally:
            self._ended.set()
            if self._fault:
                raise self._fault

    def dequeue_job_and_maintain_ttl(
        self, timeout: int | None, max_idle_time: int | None = None
    ) -> tuple[Job, Queue] | None:
        """Waits for a job. RQ's own version would retry a lost connection for ever, and never let the worker stop."""
        self.set_state(WorkerStatus.IDLE)
        while self._fault is None and self._get_ready():
            try:
                return OwnQueue.dequeue_any(self.queues, _WAIT_SECONDS, self.connection, OwnJob, self.serializer)
            except DequeueTimeout:
                continue
            except (ValueError, TypeError):
                log.warning("Ignored something in the queue that is not a job.")
        return None

    def execute_job(self, job: Job, queue: Queue) -> None:
        self._running = job
        try:
            super().execute_job(job, queue)
        finally:
            self._running = None

    def register_birth(self) -> None:
        # The name is this process's own: a key that has it is from before an outage.
        self.connection.delete(self.key)
        super().register_birth()  # type: ignore[no-untyped-call]
        self.connection.sadd(Queue.redis_queues_keys, *self.queue_keys())

    def subscribe(self) -> None:
        """Starts the heartbeat in place of RQ's listener for commands, since searches are steered through SQL."""
        threading.Thread(target=self._beat, name="rq-heartbeat", daemon=True).start()

    def check_for_suspension(self, burst: bool) -> None:
        """Ignores `rq suspend`, which may be meant for another program on the same Redis."""

    def request_stop(self, signum: int, frame: FrameType | None) -> None:
        self._worker.stop()

    def heartbeat(self, timeout: int | None = None, pipeline: Pipeline | None = None) -> None:
        super().heartbeat(self._lease_seconds, pipeline)

    def get_heartbeat_ttl(self, job: Job, working_time: float = 0.0) -> int:
        return self._lease_seconds

    @property
    def connection_timeout(self) -> int:
        return SOCKET_SECONDS

    def _beat(self) -> None:
        while not self._ended.wait(self._lease_seconds / _BEATS_A_LEASE):
            # RQ refuses a birth with a ValueError if the main thread has just written the worker's key.
            with suppress(RedisError, ValueError):
                if not self.connection.hexists(self.key, "birth"):
                    # Redis was flushed, or this process was frozen for longer than its lease.
                    self.register_birth()
                    self.set_state(self.get_state())
                job = self._running
                executions = list(self.executions.values())
                if job and executions:
                    self.maintain_heartbeats(job, executions[-1])
                else:
                    self.heartbeat()

    def _get_ready(self) -> bool:
        with self._keeping_fault():
            return self._worker.get_ready()

    def _do(self, job_id: int) -> str | None:
        with self._keeping_fault():
            return self._worker.do(job_id)

    @contextmanager
    def _keeping_fault(self) -> Iterator[None]:
        """RQ swallows every exception, so the worker's own are raised again once it has returned."""
        try:
            yield
        except Exception as error:
            self._fault = error
            raise
