"""An attempt's life: claimed by a job, reported on, and ended.

Every write after the claim names the attempt, so a worker presumed dead cannot overwrite its successor.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from cnntune.models.database import Database
from cnntune.models.jobs import lock_job
from cnntune.models.locked import LockedSearch, holds_back_trials, seconds_left
from cnntune.models.recovery import append_log, hand_back
from cnntune.models.stored_text import plain
from cnntune.models.tables import EpochRow, JobRow, Json, SearchRow, TrialRow
from cnntune.spec.decisions import Estimate, Resume, Start
from cnntune.spec.language.space import point_key
from cnntune.spec.noise import margin
from cnntune.spec.objectives import improves, spread_of
from cnntune.spec.states import SearchState, TrialState
from cnntune.spec.wire.reports import Epoch

_MARGINS_BEHIND = 3
"""A trial within so many margins of noise of the best score may still win, so time is kept for its refit."""


@dataclass(frozen=True)
class Claim:
    """Names one attempt at a trial. A write with it is refused once that attempt is over."""

    job_id: int
    search_id: str
    number: int
    attempt: int


@dataclass(frozen=True)
class Report:
    """What an attempt has done since its last report. The files that it names must already be in the store."""

    epochs: Sequence[Epoch] = ()
    checkpoint_key: str | None = None
    weights_key: str | None = None
    progress: Json | None = None
    profile: Json | None = None
    reserve: float = 0.0
    """The seconds that a refit needs, should this trial win."""


class Order(Enum):
    """The answer to a report: what the trainer is to do next."""

    CONTINUE = auto()
    PAUSE = auto()
    """After this epoch."""
    STOP = auto()
    """At once."""
    REFUSED = auto()
    """The attempt is over, and nothing was written."""


def start(
    database: Database, job_id: int, wanted: Start, estimate: Estimate, drop: Sequence[int] = ()
) -> TrialRow | None:
    """Claims a new trial, and stops the paused ones in `drop`. None if the decision no longer holds."""
    return _claim(database, job_id, lambda search: _new_trial(search, wanted, estimate), drop)


def resume(
    database: Database, job_id: int, wanted: Resume, epochs_seen: int, drop: Sequence[int] = ()
) -> TrialRow | None:
    """As `start`, for an existing trial. The decision holds only while it has the epochs that the policy saw."""
    return _claim(database, job_id, lambda search: _old_trial(search, wanted, epochs_seen), drop)


def report(database: Database, claim: Claim, news: Report) -> tuple[Order, float | None]:
    """Returns what the trainer is to do, and the seconds left until the search's time is up."""
    with database.write() as session:
        held = _held(session, claim)
        if held is None:
            return Order.REFUSED, None
        search, job, trial = held
        _write(search, trial, news)
        row = search.row
        if row.stop_reason:
            return Order.STOP, None
        order = Order.CONTINUE
        if row.state is SearchState.PAUSED or (job.give_way and trial.resumable):
            order = Order.PAUSE
        if row.best is None:
            # Time does not run out before there is a model.
            return order, None
        return order, seconds_left(row, search.now)


def finish(
    database: Database, claim: Claim, state: TrialState | None = None, error: str | None = None, log: str = ""
) -> bool:
    """Ends the attempt. With no `state`, the trial's epochs and its search decide what becomes of it."""
    with database.write() as session:
        held = _held(session, claim)
        if held is None:
            return False
        search, job, trial = held
        job.trial_number = None
        trial.error = error and plain(error)
        append_log(trial, log)
        search.apply_budget()
        if state is None:
            hand_back(search, trial)
        else:
            search.move(trial, state)
        return True


def restart(database: Database, claim: Claim, cause: str) -> bool:
    """Forgets the epochs of a trial whose checkpoint cannot be read."""
    with database.write() as session:
        held = _held(session, claim)
        if held is None:
            return False
        search, _, trial = held
        session.execute(delete(EpochRow).where(EpochRow.search_id == claim.search_id, EpochRow.number == claim.number))
        trial.curve = []
        trial.seconds = 0.0
        trial.checkpoint_key = trial.weights_key = None
        trial.parent = trial.inherited_epochs = None
        append_log(trial, cause)
        search.forget_score(trial)
        search.touch(trial)
        return True


def inherit(database: Database, claim: Claim, curve: list[float], checkpoint_key: str) -> bool:
    """Gives a trial its parent's `curve`, and a copy of the checkpoint that it ended in."""
    with database.write() as session:
        held = _held(session, claim)
        if held is None:
            return False
        search, _, trial = held
        if trial.curve:
            # An earlier try of this call was committed.
            return True
        of_parent = (EpochRow.search_id == claim.search_id, EpochRow.number == trial.parent)
        for epoch in session.scalars(select(EpochRow).where(*of_parent, EpochRow.epoch <= len(curve))).all():
            copied = {"epoch": epoch.epoch, "finished_at": epoch.finished_at, "metrics": epoch.metrics}
            session.add(EpochRow(search_id=claim.search_id, number=claim.number, seconds=0.0, **copied))
        trial.curve = curve
        trial.inherited_epochs = len(curve)
        trial.checkpoint_key = checkpoint_key
        trial.until_epoch = max(trial.until_epoch, len(curve) + 1)
        search.touch(trial)
        return True


def _claim(
    database: Database, job_id: int, find: Callable[[LockedSearch], TrialRow | None], drop: Sequence[int]
) -> TrialRow | None:
    """Begins an attempt at the trial that `find` gives, if the search can take one more."""
    with database.write() as session:
        locked = lock_job(session, job_id)
        if locked is None or locked.job.trial_number is not None:
            return None
        search, job, _ = locked
        search.apply_budget()
        row = search.row
        crowded = row.parallel is not None and row.count(TrialState.RUNNING) >= row.parallel
        if not row.active or row.stop_reason or crowded:
            return None
        trial = find(search)
        if trial is None:
            return None
        if not trial.resumable:
            # A pause would cost it all its epochs, so it runs to its end.
            trial.until_epoch = trial.max_epochs
            job.give_way = False
        trial.attempt += 1
        trial.attempts = [
            *trial.attempts,
            {"worker": job.worker_id, "started_at": search.now, "clock_start": row.seconds},
        ]
        search.move(trial, TrialState.RUNNING)
        job.trial_number = trial.number
        row.state = SearchState.RUNNING
        row.started_at = row.started_at or search.now
        search.drop(drop)
        return trial


def _held(session: Session, claim: Claim) -> tuple[LockedSearch, JobRow, TrialRow] | None:
    """The claim's rows under the search's lock, or None if its attempt is over."""
    locked = lock_job(session, claim.job_id)
    if locked is None:
        return None
    search, job, trial = locked
    if trial and (trial.number, trial.attempt) == (claim.number, claim.attempt):
        return search, job, trial
    return None


def _new_trial(search: LockedSearch, wanted: Start, estimate: Estimate) -> TrialRow | None:
    point_hash = hashlib.sha256(point_key(wanted.params).encode()).hexdigest()[:32]
    twin = select(TrialRow.number).where(TrialRow.search_id == search.row.id, TrialRow.point_hash == point_hash)
    if search.row.trials_left == 0 or holds_back_trials(search.row) or search.session.scalar(twin) is not None:
        return None
    trial = TrialRow(
        search_id=search.row.id,
        number=search.row.trial_count + 1,
        params=wanted.params,
        point_hash=point_hash,
        parameter_count=estimate.parameter_count,
        flops=estimate.flops,
        resumable=estimate.resumable,
        max_epochs=estimate.epochs,
        until_epoch=min(wanted.until_epoch, estimate.epochs),
        note=wanted.note,
        parent=wanted.parent,
        state=TrialState.QUEUED,
    )
    search.add(trial)
    return trial


def _old_trial(search: LockedSearch, wanted: Resume, epochs_seen: int) -> TrialRow | None:
    trial = search.trial(wanted.number)
    if trial is None or trial.state not in (TrialState.PAUSED, TrialState.QUEUED):
        return None
    if len(trial.curve) != epochs_seen:
        return None
    trial.until_epoch = min(max(wanted.until_epoch, len(trial.curve) + 1), trial.max_epochs)
    if wanted.note is not None:
        trial.note = wanted.note
    return trial


def _write(search: LockedSearch, trial: TrialRow, news: Report) -> None:
    # A report is sent again when its answer is lost, though it may have been committed.
    epochs = [epoch for epoch in news.epochs if epoch.epoch > len(trial.curve)]
    if epochs:
        earlier_best = trial.best_epoch
        _add_epochs(search, trial, epochs)
        trial.crashes = trial.silences = 0
        trial.checkpoint_key = news.checkpoint_key
        trial.weights_key = news.weights_key or trial.weights_key
        if trial.best_epoch != earlier_best:
            search.offer_best(trial)
        if _is_in_contention(search.row, trial):
            search.row.reserve = max(search.row.reserve, news.reserve)
    trial.progress = news.progress or trial.progress
    trial.profile = news.profile or trial.profile
    search.touch(trial)
    search.apply_budget()


def _add_epochs(search: LockedSearch, trial: TrialRow, epochs: list[Epoch]) -> None:
    """Stores the epochs, and brings the trial's curve and its best score up to date."""
    own = {"search_id": trial.search_id, "number": trial.number}
    rows = [{**own, **dict(epoch), "finished_at": epoch.finished_at.timestamp()} for epoch in epochs]
    search.session.execute(insert(EpochRow), rows)
    objective = search.row.objective
    scores = [epoch.metrics[objective] for epoch in epochs]
    for epoch, score in zip(epochs, scores, strict=True):
        loss = epoch.metrics.get("val_loss")
        if improves(score, loss, (trial.score, trial.loss), maximize=search.row.maximize):
            trial.score = score
            trial.best_epoch = epoch.epoch
            trial.loss = loss
            trial.spread = epoch.metrics.get(spread_of(objective))
    trial.curve = [*trial.curve, *scores]
    trial.seconds += sum(epoch.seconds for epoch in epochs)


def _is_in_contention(search: SearchRow, trial: TrialRow) -> bool:
    if search.best is None or trial.score is None:
        return False
    noise = margin(search.objective, search.best.score, search.samples)
    return noise is None or abs(trial.score - search.best.score) <= _MARGINS_BEHIND * noise
