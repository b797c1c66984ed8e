"""An attempt's life: claimed by a job, reported on, and ended.

Every write after the claim names the attempt, so a worker presumed dead cannot overwrite its successor.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from sqlalchemy import delete, insert, select
from sqlalchemy.orm import Session

from cnntune.models.database import Database
from cnntune.models.jobs import append_log, hand_back, lock_job, running_trial
from cnntune.models.locked import LockedSearch, seconds_left
from cnntune.models.tables import EpochRow, JobRow, Json, TrialRow
from cnntune.spec.base import Params
from cnntune.spec.language.space import point_key
from cnntune.spec.objectives import is_better
from cnntune.spec.states import SearchState, TrialState
from cnntune.spec.wire.reports import Epoch


@dataclass(frozen=True)
class Claim:
    job_id: int
    search_id: str
    number: int
    attempt: int


@dataclass(frozen=True)
class NewTrial:
    params: Params
    parameter_count: int
    flops: int
    max_epochs: int
    until_epoch: int
    note: Json = field(default_factory=dict)


@dataclass(frozen=True)
class OldTrial:
    number: int
    epochs_seen: int
    until_epoch: int
    note: Json | None = None


@dataclass(frozen=True)
class Report:
    """The files are in the store before this names them."""

    epochs: Sequence[Epoch] = ()
    checkpoint_key: str | None = None
    weights_key: str | None = None
    progress: Json | None = None
    profile: Json | None = None


class Order(Enum):
    CONTINUE = auto()
    PAUSE = auto()
    """After this epoch."""
    STOP = auto()
    """At once."""
    REFUSED = auto()
    """The attempt is over, and nothing was written."""


def claim(database: Database, job_id: int, wanted: NewTrial | OldTrial, drop: Sequence[int] = ()) -> TrialRow | None:
    """Returns the running trial, or None if the decision no longer holds."""
    with database.write() as session:
        search, job = lock_job(session, job_id)
        if search is None or job is None or job.trial_number is not None:
            return None
        search.apply_budget()
        row = search.row
        crowded = row.parallel is not None and row.count(TrialState.RUNNING) >= row.parallel
        if not row.active or row.stop_reason or crowded:
            return None
        trial = _start(search, wanted) if isinstance(wanted, NewTrial) else _resume(search, wanted)
        if trial is None:
            return None
        trial.attempt += 1
        trial.attempts = [*trial.attempts, {"worker": job.worker_id, "started_at": search.now}]
        search.move(trial, TrialState.RUNNING)
        job.trial_number = trial.number
        row.state, row.started_at = SearchState.RUNNING, row.started_at or search.now
        search.drop(drop)
        return trial


def report(database: Database, claim: Claim, news: Report) -> tuple[Order, float | None]:
    """Returns what the trainer is to do, and the seconds left until the search's time is up."""
    with database.write() as session:
        if not (held := _held(session, claim)):
            return Order.REFUSED, None
        search, job, trial = held
        _write(search, trial, news)
        row = search.row
        if row.stop_reason:
            return Order.STOP, None
        order = Order.PAUSE if row.state is SearchState.PAUSED or job.give_way else Order.CONTINUE
        return order, seconds_left(row, search.now) if row.best else None


def finish(
    database: Database, claim: Claim, state: TrialState | None = None, error: str | None = None, log: str = ""
) -> bool:
    """Ends the attempt. With no `state`, the trial's epochs and its search decide what becomes of it."""
    with database.write() as session:
        if not (held := _held(session, claim)):
            return False
        search, job, trial = held
        job.trial_number = None
        trial.error = error and error.replace("\0", "")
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
        if not (held := _held(session, claim)):
            return False
        search, _, trial = held
        session.execute(delete(EpochRow).where(EpochRow.search_id == claim.search_id, EpochRow.number == claim.number))
        trial.curve, trial.seconds, trial.checkpoint_key, trial.weights_key = [], 0.0, None, None
        append_log(trial, cause)
        search.forget_score(trial)
        search.touch(trial)
        return True


def _held(session: Session, claim: Claim) -> tuple[LockedSearch, JobRow, TrialRow] | None:
    search, job = lock_job(session, claim.job_id)
    trial = running_trial(search, job) if search and job else None
    if search and job and trial and (trial.number, trial.attempt) == (claim.number, claim.attempt):
        return search, job, trial
    return None


def _start(search: LockedSearch, wanted: NewTrial) -> TrialRow | None:
    point_hash = hashlib.sha256(point_key(wanted.params).encode()).hexdigest()[:32]
    twin = select(TrialRow.number).where(TrialRow.search_id == search.row.id, TrialRow.point_hash == point_hash)
    if search.row.trials_left == 0 or search.session.scalar(twin) is not None:
        return None
    number = search.row.trial_count + 1
    trial = TrialRow(
        search_id=search.row.id, number=number, point_hash=point_hash, state=TrialState.QUEUED, **vars(wanted)
    )
    trial.until_epoch = min(wanted.until_epoch, wanted.max_epochs)
    search.add(trial)
    return trial


def _resume(search: LockedSearch, wanted: OldTrial) -> TrialRow | None:
    trial = search.trial(wanted.number)
    if trial is None or trial.state not in (TrialState.PAUSED, TrialState.QUEUED):
        return None
    if len(trial.curve) != wanted.epochs_seen:
        return None
    trial.until_epoch = min(max(wanted.until_epoch, len(trial.curve) + 1), trial.max_epochs)
    trial.note = trial.note if wanted.note is None else wanted.note
    return trial


def _write(search: LockedSearch, trial: TrialRow, news: Report) -> None:
    # A report is sent again when its answer is lost, though it may have been committed.
    epochs = [epoch for epoch in news.epochs if epoch.epoch > len(trial.curve)]
    if epochs:
        own = {"search_id": trial.search_id, "number": trial.number}
        rows = [{**own, **dict(epoch), "finished_at": epoch.finished_at.timestamp()} for epoch in epochs]
        search.session.execute(insert(EpochRow), rows)
        scores = [epoch.metrics[search.row.objective] for epoch in epochs]
        for epoch, score in zip(epochs, scores, strict=True):
            if is_better(score, trial.score, maximize=search.row.maximize):
                trial.score, trial.best_epoch = score, epoch.epoch
        trial.curve = [*trial.curve, *scores]
        trial.seconds += sum(epoch.seconds for epoch in epochs)
        trial.crashes = trial.silences = 0
        trial.checkpoint_key = news.checkpoint_key
        trial.weights_key = news.weights_key or trial.weights_key
        search.offer_best(trial)
    trial.progress = news.progress or trial.progress
    trial.profile = news.profile or trial.profile
    search.touch(trial)
    search.apply_budget()
