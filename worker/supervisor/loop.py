"""The light half of a worker: it takes jobs, keeps their leases, and watches over the trainer that does them."""

import itertools
import logging
import math
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from cnntune.dataset.packed import decoded_cache
from cnntune.models import jobs, scheduling, workers
from cnntune.models.database import Database
from cnntune.models.recovery import JobFailure
from cnntune.models.tables import WorkerRow
from cnntune.runtime.hardware import Share
from cnntune.runtime.logs import redact
from cnntune.runtime.queue import open_queue
from cnntune.runtime.settings import Settings
from cnntune.spec.errors import SetupError, UnavailableError
from cnntune.worker.supervisor.channel import Message
from cnntune.worker.supervisor.full_disks import FullDisks
from cnntune.worker.supervisor.trainer_process import TrainerProcess

_GRACE_SECONDS = 5
"""How long a trainer may overstay in a job that it should have left, before it is killed."""
_LOAD_TRIES = 3
_STEP_ASIDE_SECONDS = 0.1
"""How long a worker that could not take a job waits, so that another one gets the next."""
_SCHEMA_POLL_SECONDS, _QUIET_SCHEMA_POLLS = 0.1, 50
"""A database that is not ready is polled so often, and a warning is logged after so many polls."""
_RETRY_SECONDS = 0.3
_OUTAGE_REST_SECONDS = 1
_LOGGED_CHARACTERS, _LOAD_ERROR_CHARACTERS = 2000, 3000
"""How much of the end of a trainer's output is shown for a failed job, and for a failed start."""

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Supervisor:
    """Takes jobs from the queue, and has its trainer process do them.

    The main thread watches the trainer, and replaces one that crashes, hangs or grows. A heartbeat thread renews the
    worker's and the job's leases, and learns from that when a job is no longer wanted.
    """

    def __init__(
        self,
        settings: Settings,
        share: Share,
        trainer: TrainerProcess | None = None,
        warn: Callable[[str], None] = log.warning,
    ) -> None:
        self._warn = warn
        self._settings = settings
        self._share = share
        self._database = Database(settings.database)
        self._queue = open_queue(settings, lambda: scheduling.queued_jobs(self._database, settings.pool))
        self.id = f"{socket.gethostname()}-{secrets.token_hex(3)}"
        self.has_gpu = share.gpu is not None
        self._trainer = trainer or TrainerProcess(share, settings.environment())
        self._full_disks = FullDisks(self._database, self.id)
        self._device: str | None = None
        self._loaded_bytes = 0
        self._stopping = threading.Event()
        self._ended = threading.Event()
        self._job_id: int | None = None
        self._unwanted_job_id: int | None = None
        self._log = logging.LoggerAdapter(log, {"worker": self.id})

    def run(self) -> None:
        """Works until SIGTERM or SIGINT, on which the trial in hand is checkpointed and handed back."""
        for stop_signal in (signal.SIGTERM, signal.SIGINT):
            signal.signal(stop_signal, lambda *_: self.stop())
        heart = threading.Thread(target=self._beat, name="heartbeat", daemon=True)
        try:
            self._await_schema()
            heart.start()
            while self.get_ready():
                with self._tolerating_outage():
                    self._queue.serve(self)
        finally:
            self._ended.set()
            self._trainer.kill()
            decoded_cache.tidy(self._settings.home / "cache" / decoded_cache.FOLDER)
        heart.join(5)
        with suppress(UnavailableError):
            workers.retire(self._database, self.id)
        self._log.info("Stopped.")

    def stop(self) -> None:
        self._stopping.set()

    def get_ready(self) -> bool:
        if not self._stopping.is_set() and (self._device is None or not self._trainer.alive):
            self._await_trainer()
        return not self._stopping.is_set()

    def do(self, job_id: int) -> str | None:
        with self._tolerating_outage():
            if self._stopping.is_set():
                return None
            if failure := self._do(job_id):
                return failure.cause
        return None

    def _await_schema(self) -> None:
        for tries in itertools.count():
            with suppress(UnavailableError):
                if self._database.is_current():
                    return
            if tries == _QUIET_SCHEMA_POLLS:
                self._log.warning("Waiting for the database to answer, and for `cnntune migrate`.")
            if self._stopping.wait(_SCHEMA_POLL_SECONDS):
                raise SystemExit(0)

    @contextmanager
    def _tolerating_outage(self) -> Iterator[None]:
        try:
            yield
        except UnavailableError as error:
            self._log.warning("%s", error)
            self._stopping.wait(_OUTAGE_REST_SECONDS)

    def _do(self, job_id: int) -> JobFailure | None:
        search_id = self._until_answered(
            lambda: jobs.take(self._database, job_id, self.id, self._settings.lease_seconds)
        )
        if search_id is None:
            if another := scheduling.refill(self._database, self._settings.pool):
                # Perhaps this worker is barred from the search, and the new job is for another one.
                self._queue.push(another)
                self._stopping.wait(_STEP_ASIDE_SECONDS)
            return None
        self._job_id = job_id
        try:
            self._trainer.channel.send(job=job_id, search=search_id)
            failure = self._watch(job_id)
        finally:
            self._job_id = None
        if failure:
            context = {"worker": self.id, "search": search_id}
            log.warning("A job ended early: %s\n%s", failure.cause, failure.log[-_LOGGED_CHARACTERS:], extra=context)
        self._until_answered(lambda: jobs.end(self._database, job_id, failure))
        self._full_disks.note(search_id, failure)
        growth_mb = (self._trainer.private_bytes() - self._loaded_bytes) / 2**20
        if self._device and growth_mb > self._settings.trainer_growth_mb:
            self._log.info("The trainer has grown by %d MB, and is replaced.", growth_mb)
            self._replace_trainer()
        self._queue.push(scheduling.refill(self._database, self._settings.pool))
        return failure

    def _until_answered(self, action: Callable[[], Result]) -> Result:
        """Repeats the action through an outage. A lost answer would leave it unknown which job this worker holds."""
        while True:
            try:
                return action()
            except UnavailableError:
                if self._stopping.wait(_RETRY_SECONDS):
                    raise

    def _watch(self, job_id: int) -> JobFailure | None:
        """Waits for the trainer to end the job, and tells it to stop if the job is not wanted any more."""
        heard_at = time.monotonic()
        kill_at = math.inf
        while True:
            try:
                message = self._trainer.receive()
            except EOFError:
                cause, out_of_memory = self._trainer.cause_of_death()
                return JobFailure(cause, self._replace_trainer(), out_of_memory=out_of_memory)
            now = time.monotonic()
            if message is not None:
                if "done" in message:
                    return _failure_in(message)
                heard_at = now
            if not self._stopping.is_set() and self._unwanted_job_id != job_id:
                # A job can become wanted again, as when an export is asked for after a cancel.
                kill_at = math.inf
            elif kill_at == math.inf:
                seconds = 0.0
                if self._stopping.is_set():
                    seconds = self._settings.stop_seconds
                self._trainer.channel.send(leave=seconds)
                kill_at = now + seconds + _GRACE_SECONDS
            if now > kill_at:
                return JobFailure("The trainer was told to stop, and did not.", self._replace_trainer(), blameless=True)
            if now - heard_at > self._settings.hang_seconds:
                self._trainer.show_stacks()
                cause = f"The trainer hung: it made no progress for {self._settings.hang_seconds:g} s."
                return JobFailure(cause, self._replace_trainer())

    def _replace_trainer(self) -> str:
        """Kills the trainer and starts another. Returns the old one's last output."""
        output = redact(self._trainer.kill())
        self._device = None
        self._trainer = TrainerProcess(self._share, self._settings.environment(), self._trainer.fork_server)
        return output

    def _await_trainer(self) -> None:
        """Waits until the trainer has loaded. If it cannot use a GPU that was only detected, the CPU is tried."""
        try:
            self._load_trainer()
        except SetupError as error:
            if not self._share.gpu_is_optional:
                raise
            self._share = Share(self._share.threads)
            self.has_gpu = False
            self._replace_trainer()
            self._load_trainer()
            # The warning comes last, since only a trainer that loads on the CPU shows that the GPU was the cause.
            self._log.info("%s", error)
            self._warn(f"Training on the CPU. {str(error).splitlines()[0]}")

    def _load_trainer(self) -> None:
        for _ in range(_LOAD_TRIES):
            try:
                while (message := self._trainer.receive()) is None:
                    if self._stopping.is_set():
                        return
            except EOFError:
                death, _ = self._trainer.cause_of_death()
                output = self._replace_trainer()
                cause = f"{death}\n{output[-_LOAD_ERROR_CHARACTERS:]}"
                continue
            if "cannot" in message:
                raise SetupError(message["cannot"])
            self._device = message["ready"]
            self._loaded_bytes = self._trainer.private_bytes()
            with suppress(UnavailableError):
                self._announce()
            self._log.info("Ready, on %s. The trainer is process %s.", self._device, self._trainer.pid)
            return
        raise SetupError(f"The trainer cannot start. {cause}")

    def _beat(self) -> None:
        while not self._ended.is_set():
            try:
                if job_id := self._job_id:
                    wanted = jobs.renew(self._database, job_id, self._settings.lease_seconds)
                    self._unwanted_job_id = None if wanted else job_id
                self._announce()
                self._full_disks.look()
            except UnavailableError as error:
                self._log.warning("%s", error)
            except Exception:
                self._log.exception("A heartbeat failed.")
            self._ended.wait(self._settings.heartbeat_seconds)

    def _announce(self) -> None:
        """Renews the worker's lease. A worker that is new, or was presumed dead, has a job made for it."""
        pool = self._settings.pool
        code = list(self._settings.code_files())
        row = WorkerRow(id=self.id, pool=pool, gpu=self.has_gpu, device=self._device, code=code)
        if workers.announce(self._database, row, self._settings.lease_seconds):
            self._queue.push(scheduling.refill(self._database, pool))


def _failure_in(done: Message) -> JobFailure | None:
    if done["done"]:
        return JobFailure(**done["done"])
    return None
