"""A job's life: taken under a lease, renewed, and ended by its worker or by the reconciler."""

from dataclasses import dataclass, replace

from sqlalchemy import delete, or_, select, update
from sqlalchemy.orm import Session

from cnntune.models.database import Database, now
from cnntune.models.locked import LockedSearch
from cnntune.models.tables import JobRow, TrialRow, WorkerRow
from cnntune.spec.errors import NotFoundError
from cnntune.spec.states import SearchState, StopReason, TrialState

MAX_CRASHES = 3
MAX_MEMORY_KILLS = 8
MAX_SILENCES = 10
"""Machines fail by themselves, but a trial may also be what brings each one down."""
MAX_STRIKES = 3
MAX_LOG_CHARACTERS = 64_000


@dataclass(frozen=True)
class JobFailure:
    """Why a job ended before its work did."""

    cause: str
    log: str = ""
    blameless: bool = False
    """The machine or the service went away: that says nothing about the trial."""
    out_of_memory: bool = False
    silence: bool = False


def take(database: Database, job_id: int, worker_id: str, lease_seconds: float) -> str | None:
    """Returns the job's search, or None if the job is gone or was taken by another worker. Safe to repeat."""
    with database.write() as session:
        at = now(session)
        free = update(JobRow).where(JobRow.id == job_id, or_(JobRow.worker_id.is_(None), JobRow.worker_id == worker_id))
        taken = free.values(worker_id=worker_id, taken_at=at, lease_until=at + lease_seconds)
        return session.scalar(taken.returning(JobRow.search_id))


def renew(database: Database, job_id: int, lease_seconds: float) -> bool:
    """Returns whether the job's work is still wanted."""
    with database.write() as session:
        search, job = lock_job(session, job_id)
        if search is None or job is None:
            return False
        job.lease_until = search.now + lease_seconds
        search.apply_budget()
        if job.trial_number is None:
            return True
        return running_trial(search, job) is not None and search.row.stop_reason is None


def end(database: Database, job_id: int, failure: JobFailure | None = None) -> None:
    with database.write() as session:
        search, job = lock_job(session, job_id)
        if search and job:
            _end(search, job, failure and replace(failure, cause=failure.cause.replace("\0", "")))


def end_lapsed(database: Database) -> int:
    """Hands back the trials of workers that have gone silent. Returns how many jobs they held."""
    with database.read() as session:
        lapsed = list(session.scalars(select(JobRow.id).where(JobRow.lease_until < now(session))))
    for job_id in lapsed:
        with database.write() as session:
            search, job = lock_job(session, job_id, count_time=False)
            if search and job and job.lease_until is not None and job.lease_until < search.now:
                _end(search, job, JobFailure(f"Worker {job.worker_id} went silent.", blameless=True, silence=True))
    return len(lapsed)


def reset_pool(database: Database, pool: str) -> None:
    """For a caller that knows the pool's earlier workers to be dead: saves waiting for their leases."""
    with database.write() as session:
        session.execute(delete(WorkerRow).where(WorkerRow.pool == pool))
        session.execute(delete(JobRow).where(JobRow.pool == pool, JobRow.worker_id.is_(None)))
        session.execute(update(JobRow).where(JobRow.pool == pool).values(lease_until=0.0))
    end_lapsed(database)


def lock_job(session: Session, job_id: int, *, count_time: bool = True) -> tuple[LockedSearch | None, JobRow | None]:
    """Locks the job's search, and only then reads the job: it may have ended while the lock was awaited."""
    search_id = session.scalar(select(JobRow.search_id).where(JobRow.id == job_id))
    if search_id is None:
        return None, None
    try:
        search = LockedSearch(session, search_id, count_time=count_time)
    except NotFoundError:
        return None, None
    return search, session.get(JobRow, job_id)


def running_trial(search: LockedSearch, job: JobRow) -> TrialRow | None:
    trial = None if job.trial_number is None else search.trial(job.trial_number)
    return trial if trial is not None and trial.state is TrialState.RUNNING else None


def hand_back(search: LockedSearch, trial: TrialRow) -> None:
    """Ends an attempt that did not break its trial."""
    if len(trial.curve) >= trial.max_epochs:
        state = TrialState.COMPLETED
    elif search.row.stop_reason:
        state = TrialState.STOPPED
    elif len(trial.curve) >= trial.until_epoch or search.row.state is SearchState.PAUSED:
        state = TrialState.PAUSED
    else:
        state = TrialState.QUEUED
    search.move(trial, state)


def append_log(trial: TrialRow, text: str) -> None:
    if text:
        trial.log = (trial.log + text.replace("\0", "").rstrip() + "\n")[-MAX_LOG_CHARACTERS:]


def _end(search: LockedSearch, job: JobRow, failure: JobFailure | None) -> None:
    search.session.delete(job)
    search.row.served_at = search.now
    if trial := running_trial(search, job):
        _interrupt(search, trial, failure or JobFailure("The trainer left its trial unfinished."))
    elif failure is None:
        search.row.strikes = 0
    elif job.trial_number is None and not failure.blameless:
        _strike(search, failure)


def _interrupt(search: LockedSearch, trial: TrialRow, failure: JobFailure) -> None:
    append_log(trial, f"{failure.log.rstrip()}\nAttempt {trial.attempt} ended: {failure.cause}".lstrip())
    trial.memory_kills += failure.out_of_memory
    trial.crashes += not (failure.blameless or failure.out_of_memory)
    trial.silences += failure.silence
    if trial.crashes < MAX_CRASHES and trial.memory_kills < MAX_MEMORY_KILLS and trial.silences < MAX_SILENCES:
        hand_back(search, trial)
        return
    times = trial.silences if failure.silence else trial.memory_kills if failure.out_of_memory else trial.crashes
    trial.error = f"{failure.cause} This happened {times} times."
    search.move(trial, TrialState.OUT_OF_MEMORY if failure.out_of_memory else TrialState.FAILED)


def _strike(search: LockedSearch, failure: JobFailure) -> None:
    row = search.row
    row.strikes += 1
    if row.strikes < MAX_STRIKES:
        return
    row.export_wanted, row.strikes = False, 0
    if row.active:
        search.end(SearchState.FAILED, StopReason.FAILURES, failure.cause)
    else:
        row.error = failure.cause
        search.touch()
