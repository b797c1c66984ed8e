"""Mends, on a timer, whatever a crash left undone. Any number of API processes may run one."""

import logging
import threading
import time
from contextlib import suppress

from cnntune.api.service import Service
from cnntune.models import jobs, scheduling
from cnntune.runtime.store import remove
from cnntune.spec.errors import UnavailableError

_PERIOD_SECONDS = 1.0
_SCRATCH_LIFE_SECONDS = 24 * 3600

log = logging.getLogger(__name__)


class Reconciler:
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
        judge_from = 0.0
        while not self._stopped.is_set():
            try:
                self._reconcile(judge_leases=time.monotonic() >= judge_from)
            except UnavailableError as error:
                log.warning("%s", error)
                # No worker could renew its lease during the outage: give each the time to.
                judge_from = time.monotonic() + _PERIOD_SECONDS + 2 * self._service.settings.heartbeat_seconds
            except Exception:
                log.exception("Reconciling failed.")
            self._stopped.wait(_PERIOD_SECONDS)

    def _reconcile(self, *, judge_leases: bool) -> None:
        service = self._service
        if judge_leases:
            if lapsed := jobs.end_lapsed(service.database):
                log.warning("Took back %d job(s) from silent workers.", lapsed)
            scheduling.forget_dead_workers(service.database)
        service.queue.push_missing(scheduling.queued_jobs(service.database, service.settings.pool, older_than=0.5))
        service.refill(give_way_after=service.settings.give_way_seconds)
        service.importer.tend()
        for path in service.store.scratch_folder.glob("*"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _SCRATCH_LIFE_SECONDS:
                    remove(path)
