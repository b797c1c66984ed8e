"""A job's life: taken under a lease, renewed, and ended by its worker or by the reconciler."""

from dataclasses import replace

from sqlalchemy import delete, or_, select, update
from sqlalchemy.orm import Session, load_only

from cnntune.models import obstacles
from cnntune.models.database import Database, now
from cnntune.models.locked import LockedSearch
from cnntune.models.recovery import JobFailure, settle
from cnntune.models.stored_text import plain
from cnntune.models.tables import JobRow, SearchRow, TrialRow, WorkerRow
from cnntune.spec.errors import NotFoundError
from cnntune.spec.states import TrialState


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
        search, job = lock_job(session, job_id)
        if search is None or job is None:
            return False
        job.lease_until = search.now + lease_seconds
        search.apply_budget()
        row = search.row
        if job.chore:
            return row.export_wanted or not row.state.ended
        return row.stop_reason is None and (job.trial_number is None or running_trial(search, job) is not None)


def end(database: Database, job_id: int, failure: JobFailure | None = None) -> None:
    """Deletes the job, and deals with any trial that it left running."""
    if failure:
        failure = replace(failure, cause=plain(failure.cause))
    with database.write() as session:
        search, job = lock_job(session, job_id)
        if search and job:
            _end(search, job, failure)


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
    """Ends a pool's jobs without waiting for their leases. For a caller that knows its workers to be dead."""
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
    """The trial that the job has claimed, if that is still running."""
    if job.trial_number is None:
        return None
    trial = search.trial(job.trial_number)
    if trial is None or trial.state is not TrialState.RUNNING:
        return None
    return trial


def _end(search: LockedSearch, job: JobRow, failure: JobFailure | None) -> None:
    search.session.delete(job)
    search.row.served_at = search.now
    settle(search, job, running_trial(search, job), failure)
