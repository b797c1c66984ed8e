"""A job's life: taken under a lease, renewed, and ended by its worker or by the reconciler."""

from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import and_, bindparam, delete, or_, select, update
from sqlalchemy.orm import Session, load_only

from cnntune.models import obstacles
from cnntune.models.database import Clock, Database, now
from cnntune.models.locked import LOCKING_SEARCHES, LockedSearch
from cnntune.models.recovery import JobFailure, settle
from cnntune.models.stored_text import plain
from cnntune.models.tables import JobRow, SearchRow, TrialRow, WorkerRow
from cnntune.spec.states import TrialState

_IS_THE_JOB = JobRow.id == bindparam("job_id")
_IS_ITS_RUNNING_TRIAL = and_(
    TrialRow.search_id == JobRow.search_id, TrialRow.number == JobRow.trial_number, TrialRow.state == TrialState.RUNNING
)
_LOCKING_ITS_SEARCH = LOCKING_SEARCHES.where(
    SearchRow.id == select(JobRow.search_id).where(_IS_THE_JOB).scalar_subquery()
)
_WITH_TRIAL_AND_TIME = select(JobRow, TrialRow, Clock()).outerjoin(TrialRow, _IS_ITS_RUNNING_TRIAL).where(_IS_THE_JOB)


class LockedJob(NamedTuple):
    """A job's rows, read under its search's lock."""

    search: LockedSearch
    job: JobRow
    trial: TrialRow | None
    """The trial that the job has claimed, if that is still running."""


def take(database: Database, job_id: int, worker_id: str, lease_seconds: float) -> str | None:
    """Returns the job's search, or None if the job is gone, was taken, or is not for this worker. Safe to repeat."""
    with database.write() as session:
        at = now(session)
        free = update(JobRow).where(JobRow.id == job_id, or_(JobRow.worker_id.is_(None), JobRow.worker_id == worker_id))
        taken = free.values(worker_id=worker_id, taken_at=at, lease_until=at + lease_seconds)
        search_id = session.scalar(taken.returning(JobRow.search_id))
        if search_id is None:
            return None
        search = session.get_one(SearchRow, search_id, options=[load_only(SearchRow.obstacles)])
        if worker_id in obstacles.barred(search, at):
            # The next refill makes another job, for a worker that can do it.
            session.execute(delete(JobRow).where(JobRow.id == job_id))
            return None
        return search.id


def renew(database: Database, job_id: int, lease_seconds: float) -> bool:
    """Extends the job's lease. Returns whether its work is still wanted."""
    with database.write() as session:
        locked = lock_job(session, job_id)
        if locked is None:
            return False
        search, job, trial = locked
        job.lease_until = search.now + lease_seconds
        search.apply_budget()
        row = search.row
        if job.chore:
            return row.export_wanted or not row.state.ended
        return row.stop_reason is None and (job.trial_number is None or trial is not None)


def end(database: Database, job_id: int, failure: JobFailure | None = None) -> None:
    """Deletes the job, and deals with any trial that it left running."""
    if failure:
        failure = replace(failure, cause=plain(failure.cause))
    with database.write() as session:
        if locked := lock_job(session, job_id):
            _end(locked, failure)


def end_lapsed(database: Database) -> int:
    """Hands back the trials of workers that have gone silent. Returns how many jobs they held."""
    with database.read() as session:
        lapsed = list(session.scalars(select(JobRow.id).where(JobRow.lease_until < now(session))))
    for job_id in lapsed:
        with database.write() as session:
            locked = lock_job(session, job_id, count_time=False)
            if locked and locked.job.lease_until is not None and locked.job.lease_until < locked.search.now:
                _end(locked, JobFailure(f"Worker {locked.job.worker_id} went silent.", blameless=True, silence=True))
    return len(lapsed)


def reset_pool(database: Database, pool: str) -> None:
    """Ends a pool's jobs without waiting for their leases. For a caller that knows its workers to be dead."""
    with database.write() as session:
        session.execute(delete(WorkerRow).where(WorkerRow.pool == pool))
        session.execute(delete(JobRow).where(JobRow.pool == pool, JobRow.worker_id.is_(None)))
        session.execute(update(JobRow).where(JobRow.pool == pool).values(lease_until=0.0))
    end_lapsed(database)


def lock_job(session: Session, job_id: int, *, count_time: bool = True) -> LockedJob | None:
    """Locks the job's search, and only then reads the job: it may have ended while the lock was awaited."""
    row = session.scalar(_LOCKING_ITS_SEARCH, {"job_id": job_id})
    if row is None:
        return None
    found = session.execute(_WITH_TRIAL_AND_TIME, {"job_id": job_id}).one_or_none()
    if found is None:
        return None
    job, trial, at = found
    return LockedJob(LockedSearch(session, row, at, count_time=count_time), job, trial)


def _end(locked: LockedJob, failure: JobFailure | None) -> None:
    search, job, trial = locked
    search.session.delete(job)
    search.row.served_at = search.now
    settle(search, job, trial, failure)
