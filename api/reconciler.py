"""Mends, on a timer, whatever a crash left undone. Any number of API processes may run one."""

import logging
import threading
import time

from cnntune.api.service import Service
from cnntune.models import jobs, scheduling
from cnntune.runtime.store import clear_old_scratch
from cnntune.spec.errors import UnavailableError

_PERIOD_SECONDS = 1.0
_CLEARING_SECONDS = 600
"""The time between two sweeps for old scratch files."""
_PUSH_SECONDS = 0.5
"""A younger job is not queued again, since whoever made it may be about to queue it."""

log = logging.getLogger(__name__)


class Reconciler:
    """A thread that takes back lapsed jobs, queues lost ones again, tends imports and makes jobs for free workers."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._run, name="reconciler", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(10)

    def _run(self) -> None:
        heartbeat = self._service.settings.heartbeat_seconds
        period = min(_PERIOD_SECONDS, heartbeat)
        last_pass_at = trust_leases_until = clear_at = float("-inf")
        while not self._stopped.is_set():
            started = time.monotonic()
            # While the database was down or frozen, no worker could renew its lease, so each gets two heartbeats to do
            # that.
            if started - last_pass_at > _PERIOD_SECONDS + 2 * heartbeat:
                trust_leases_until = started + 2 * heartbeat
            try:
                self._reconcile(judge_leases=started >= trust_leases_until)
                last_pass_at = started
            except UnavailableError as error:
                log.warning("%s", error)
                last_pass_at = float("-inf")
            except Exception:
                log.exception("Reconciling failed.")
                last_pass_at = started
            if started > clear_at:
                clear_old_scratch(self._service.store)
                clear_at = started + _CLEARING_SECONDS
            self._stopped.wait(period)

    def _reconcile(self, *, judge_leases: bool) -> None:
        service = self._service
        if judge_leases:
            if lapsed := jobs.end_lapsed(service.database):
                log.warning("Took back %d job(s) from silent workers.", lapsed)
            scheduling.forget_dead_workers(service.database)
        service.importer.tend()
        service.queue.push_missing(
            scheduling.queued_jobs(service.database, service.settings.pool, older_than=_PUSH_SECONDS)
        )
        service.refill(give_way_after=service.settings.give_way_seconds)
