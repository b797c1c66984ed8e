"""Answers a trainer's reports at once, and writes them to the store and the database on another thread."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from cnntune.models import attempts, files
from cnntune.models.attempts import Claim, Order, Report
from cnntune.models.database import Database
from cnntune.models.tables import Json, TrialRow
from cnntune.runtime.store import Store
from cnntune.spec.footprint import Footprint
from cnntune.spec.objectives import improves
from cnntune.spec.plan import SearchPlan
from cnntune.spec.wire.reports import Epoch, Profile
from cnntune.worker.contract import Arrays, DivergedError, EpochReport
from cnntune.worker.jobs import checkpoints
from cnntune.worker.jobs.delivery.refit import seconds_to_reserve
from cnntune.worker.jobs.failures import StoreFailedError
from cnntune.worker.jobs.link import SupervisorLink
from cnntune.worker.jobs.patience import patiently

_REPORT_SECONDS = 0.5
"""How often progress is written, and so how soon a cancel is heard."""
_REST_FACTOR = 40
"""Very short epochs are written several at a time, so that writing takes about a fortieth of one core."""
_REPORTS_A_SECOND = 12
"""The most progress reports from a whole pool. In a large pool, each trial reports less often."""
_SLOWEST_REPORT_SECONDS = 5
"""However large the pool. It must stay below `locked.LONGEST_COUNTED_SILENCE`, or time would go uncounted."""
_MOST_LAG_SECONDS = 0.75
"""Training waits for a slow store rather than run further ahead of its checkpoint."""


@dataclass
class _Unwritten:
    """What the trainer has reported since the last write. Only the newest state and the best weights are kept."""

    epochs: list[Epoch] = field(default_factory=list)
    state: Arrays | None = None
    weights: Arrays | None = None
    profile: Profile | None = None
    progress: Json | None = None


class Recorder:
    """The `Monitor` of one attempt. Leaving its `with` block waits until all is written.

    The training thread fills `_unwritten`, and the writer thread empties it. Each write to the database is answered
    with an order, such as to pause, which the training thread obeys at its next report.
    """

    def __init__(
        self,
        database: Database,
        store: Store,
        claim: Claim,
        trial: TrialRow,
        plan: SearchPlan,
        link: SupervisorLink,
        workers: int,
        footprint: Footprint | None = None,
    ) -> None:
        """`footprint` is what is predicted of the trial's file. It goes into each profile."""
        self._predicted: Json = {}
        if footprint:
            self._predicted["file_megabytes"] = footprint.megabytes
        if footprint and plan.spec.search.deploy:
            self._predicted["file_milliseconds"] = footprint.milliseconds
        self._database = database
        self._store = store
        self._claim = claim
        self._link = link
        self._period = min(max(workers / _REPORTS_A_SECOND, _REPORT_SECONDS), _SLOWEST_REPORT_SECONDS)
        self._until_epoch = trial.until_epoch
        self._max_epochs = trial.max_epochs
        self._plan = plan
        self._epoch = len(trial.curve)
        self._best = (trial.score, trial.loss)
        self._keys = {"state": trial.checkpoint_key, "weights": trial.weights_key}
        self._order = Order.CONTINUE
        self._time_up_at = math.inf
        self._failure: Exception | None = None
        self._unwritten = _Unwritten()
        # When each epoch that is not yet saved was reported, the oldest first.
        self._unsaved_since: deque[float] = deque()
        self._changed = threading.Condition()
        self._closed = False
        self._writer = threading.Thread(target=self._write_until_closed, name="recorder")

    def __enter__(self) -> "Recorder":
        self._writer.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        while self._writer.is_alive():
            # The supervisor must not take a wait for the database or the store for a hung trial.
            self._link.show_life()
            self._writer.join(_REPORT_SECONDS)
        if self._failure:
            raise self._failure

    def on_steps(self, step: int, steps: int, samples_per_second: float) -> bool:
        self._link.show_life()
        progress = {"epoch": self._epoch + 1, "step": step, "steps": steps, "samples_per_second": samples_per_second}
        self._unwritten.progress = progress
        in_time = time.monotonic() < min(self._time_up_at, self._link.leave_by)
        return in_time and self._order in (Order.CONTINUE, Order.PAUSE)

    def on_epoch(self, report: EpochReport) -> bool:
        self._link.show_life()
        if not all(map(math.isfinite, report.metrics.values())):
            raise DivergedError(f"A metric of epoch {report.epoch} is not finite.")
        epoch = Epoch(epoch=report.epoch, finished_at=datetime.now(UTC), seconds=report.seconds, metrics=report.metrics)
        self._epoch = report.epoch
        # After its last epoch, a trial is never resumed, and so needs no checkpoint.
        state = None
        if report.epoch < self._max_epochs:
            state = report.state()
        weights = None
        score = report.metrics[self._plan.objective]
        loss = report.metrics.get("val_loss")
        if improves(score, loss, self._best, maximize=self._plan.maximize):
            self._best = (score, loss)
            weights = report.weights()
        with self._changed:
            while not self._changed.wait_for(self._keeps_up, _REPORT_SECONDS):
                self._link.show_life()
            self._unsaved_since.append(time.monotonic())
            news = self._unwritten
            news.epochs.append(epoch)
            news.state = state
            news.weights = weights or news.weights
            news.profile = report.profile
            self._changed.notify_all()
        wanted = self._order is Order.CONTINUE and not self._link.stop_requested and time.monotonic() < self._time_up_at
        return wanted and report.epoch < self._until_epoch

    def _keeps_up(self) -> bool:
        """Whether training may go on without waiting for the writer."""
        if not self._unsaved_since or self._order in (Order.STOP, Order.REFUSED):
            return True
        return time.monotonic() - self._unsaved_since[0] < _MOST_LAG_SECONDS

    def _write_until_closed(self) -> None:
        rest = 0.0
        try:
            while self._order is not Order.REFUSED:
                with self._changed:
                    # Rests whatever is reported, and then waits for an epoch or for the next progress report.
                    self._changed.wait_for(lambda: self._closed, rest)
                    self._changed.wait_for(lambda: self._closed or self._unwritten.epochs, self._period - rest)
                    news, self._unwritten = self._unwritten, _Unwritten()
                    if self._closed and not (news.epochs or news.profile):
                        return
                started = time.thread_time()
                self._write(news)
                rest = 0.0
                if news.epochs:
                    cpu_seconds = time.thread_time() - started
                    rest = min(cpu_seconds * _REST_FACTOR, _REPORT_SECONDS)
                self._mark_saved(len(news.epochs))
        except Exception as error:
            self._failure = error
            self._order = Order.STOP
            self._mark_saved(0)

    def _mark_saved(self, epochs: int) -> None:
        with self._changed:
            for _ in range(epochs):
                self._unsaved_since.popleft()
            self._changed.notify_all()

    def _write(self, news: _Unwritten) -> None:
        """Stores the files, then the rows that name them, and then deletes the files that they replace."""
        keys = {
            part: self._save(part, news.epochs[-1].epoch, arrays)
            for part, arrays in (("state", news.state), ("weights", news.weights))
            if arrays is not None
        }
        profile = None
        reserve = 0.0
        if news.profile:
            profile = news.profile.model_dump(mode="json") | self._predicted
            reserve = seconds_to_reserve(self._plan, news.profile)
        report = Report(news.epochs, keys.get("state"), keys.get("weights"), news.progress, profile, reserve)
        self._order, seconds_left = patiently(lambda: attempts.report(self._database, self._claim, report))
        if seconds_left is None:
            self._time_up_at = math.inf
        else:
            self._time_up_at = time.monotonic() + seconds_left
        if not news.epochs:
            return
        if self._order is Order.REFUSED:
            # An earlier try of the same report may have been committed, so the files that the row names stay.
            self._delete(set(keys.values()) - files.of_trial(self._database, self._claim.search_id, self._claim.number))
            return
        current = {"state": None, "weights": self._keys["weights"], **keys}
        self._delete(set(self._keys.values()) - set(current.values()))
        self._keys = current

    def _delete(self, keys: Iterable[str | None]) -> None:
        """What cannot be deleted now is swept up at the search's end."""
        for key in filter(None, keys):
            with suppress(OSError):
                self._store.delete(key)

    def _save(self, part: str, epoch: int, arrays: Arrays) -> str:
        key = checkpoints.key_of(self._claim, epoch, part)
        try:
            checkpoints.save(self._store, key, arrays)
        except OSError as error:
            raise StoreFailedError(str(error)) from error
        return key
