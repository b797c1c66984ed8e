"""The light half of a worker: it takes jobs, keeps their leases, and watches over the trainer that does them."""

import logging
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from cnntune.models import jobs, scheduling, workers
from cnntune.models.database import Database
from cnntune.models.recovery import JobFailure
from cnntune.models.tables import WorkerRow
from cnntune.runtime.hardware import Share
from cnntune.runtime.logs import redact
from cnntune.runtime.queue import open_queue
from cnntune.runtime.settings import Settings
from cnntune.spec.errors import SetupError, UnavailableError
from cnntune.worker.supervisor.full_disks import FullDisks
from cnntune.worker.supervisor.trainer_process import TrainerProcess

_GRACE_SECONDS = 5
"""How long a trainer may overstay in a job that it should have left, before it is killed."""
_LOAD_TRIES = 3
_STEP_ASIDE_SECONDS = 0.1

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Supervisor:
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
        self._gone = threading.Event()
        self._job_id: int | None = None
        self._unwanted_job_id: int | None = None
        self._log = logging.LoggerAdapter(log, {"worker": self.id})

    def run(self) -> None:
        """Until SIGTERM or SIGINT, on which the trial in hand is checkpointed and handed back."""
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
            self._gone.set()
            self._trainer.kill()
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
            failure = None if self._stopping.is_set() else self._do(job_id)
            return failure.cause if failure else None
        return None

    def _await_schema(self) -> None:
        for tries in range(10**9):
            with suppress(UnavailableError):
                if self._database.is_current():
                    return
            if tries == 50:
                self._log.warning("Waiting for the database to answer, and for `cnntune migrate`.")
            if self._stopping.wait(0.1):
                raise SystemExit(0)

    @contextmanager
    def _tolerating_outage(self) -> Iterator[None]:
        try:
            yield
        except UnavailableError as error:
            self._log.warning("%s", error)
            self._stopping.wait(1)

    def _do(self, job_id: int) -> JobFailure | None:
        search_id = self._insist(lambda: jobs.take(self._database, job_id, self.id, self._settings.lease_seconds))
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
            log.warning("A job ended early: %s\n%s", failure.cause, failure.log[-2000:], extra=context)
        self._insist(lambda: jobs.end(self._database, job_id, failure))
        self._full_disks.note(search_id, failure)
        growth_mb = (self._trainer.private_bytes() - self._loaded_bytes) / 2**20
        if self._device and growth_mb > self._settings.trainer_growth_mb:
            self._log.info("The trainer has grown by %d MB, and is replaced.", growth_mb)
            self._replace_trainer()
        self._queue.push(scheduling.refill(self._database, self._settings.pool))
        return failure

    def _insist(self, action: Callable[[], Result]) -> Result:
        """An outage may swallow an answer, so only repeating the action shows which job this worker holds."""
        while True:
            try:
                return action()
            except UnavailableError:
                if self._stopping.wait(0.3):
                    raise

    def _watch(self, job_id: int) -> JobFailure | None:
        heard_at, kill_at = time.monotonic(), float("inf")
        while True:
            try:
                message = self._trainer.receive()
            except EOFError:
                cause, out_of_memory = self._trainer.cause_of_death()
                return JobFailure(cause, self._replace_trainer(), out_of_memory=out_of_memory)
            now = time.monotonic()
            if message is not None:
                if "done" in message:
                    return JobFailure(**message["done"]) if message["done"] else None
                heard_at = now
            if not self._stopping.is_set() and self._unwanted_job_id != job_id:
                # An export can be asked for again after a cancel.
                kill_at = float("inf")
            elif kill_at == float("inf"):
                seconds = self._settings.stop_seconds if self._stopping.is_set() else 0
                self._trainer.channel.send(leave=seconds)
                kill_at = now + seconds + _GRACE_SECONDS
            if now > kill_at:
                return JobFailure("The trainer was told to stop, and did not.", self._replace_trainer(), blameless=True)
            if now - heard_at > self._settings.hang_seconds:
                self._trainer.show_stacks()
                cause = f"The trainer hung: it made no progress for {self._settings.hang_seconds:g} s."
                return JobFailure(cause, self._replace_trainer())

    def _replace_trainer(self) -> str:
        """Returns the old one's last output."""
        output = redact(self._trainer.kill())
        self._device = None
        self._trainer = TrainerProcess(self._share, self._settings.environment(), self._trainer.fork_server)
        return output

    def _await_trainer(self) -> None:
        try:
            self._load_trainer()
        except SetupError as error:
            if not self._share.gpu_is_optional:
                raise
            self._share, self.has_gpu = Share(self._share.threads), False
            self._replace_trainer()
            # Only now is it known that the GPU was the cause.
            self._load_trainer()
            self._log.info("%s", error)
            self._warn(f"Training on the CPU. {str(error).splitlines()[0]}")

    def _load_trainer(self) -> None:
        for _ in range(_LOAD_TRIES):
            try:
                while (message := self._trainer.receive()) is None:
                    if self._stopping.is_set():
                        return
            except EOFError:
                cause = f"{self._trainer.cause_of_death()[0]}\n{self._replace_trainer()[-3000:]}"
                continue
            if "cannot" in message:
                raise SetupError(message["cannot"])
            self._device, self._loaded_bytes = message["ready"], self._trainer.private_bytes()
            with suppress(UnavailableError):
                self._announce()
            self._log.info("Ready, on %s.", self._device)
            return
        raise SetupError(f"The trainer cannot start. {cause}")

    def _beat(self) -> None:
        while not self._gone.is_set():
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
            self._gone.wait(self._settings.heartbeat_seconds)

    def _announce(self) -> None:
        pool, gpu = self._settings.pool, self.has_gpu
        row = WorkerRow(id=self.id, pool=pool, gpu=gpu, device=self._device, code=list(self._settings.code_files()))
        if workers.announce(self._database, row, self._settings.lease_seconds):
            self._queue.push(scheduling.refill(self._database, pool))
