"""Chores, which are what a job does besides training: reading a hypermodel's space, ending a search and exporting."""

from collections.abc import Sequence

from sqlalchemy import select

from cnntune.models import evaluations
from cnntune.models.database import Database
from cnntune.models.jobs import lock_job
from cnntune.models.locked import LockedSearch, lock_search, no_score_message
from cnntune.models.stored_text import plain
from cnntune.models.tables import JobRow, Json
from cnntune.spec.states import SearchState, StopReason, TrialState
from cnntune.spec.wire.payloads import Best


def begin(database: Database, job_id: int) -> bool:
    """Marks the job as doing its search's chore. False if another job already is."""
    with database.write() as session:
        locked = lock_job(session, job_id)
        if locked is None:
            return False
        job = locked.job
        others = select(JobRow.id).where(JobRow.search_id == job.search_id, JobRow.chore, JobRow.id != job_id)
        job.chore = session.scalar(others) is None
        return job.chore


def set_space(database: Database, search_id: str, space: Json) -> None:
    """Stores the space that a trainer has found in the user's code, unless the search has one."""
    with database.write() as session:
        search = lock_search(session, search_id)
        search.row.space = search.row.space or space
        search.wake()


def refuse(database: Database, search_id: str, cause: str) -> None:
    """Fails the search for a fault in its spec that only a trainer can see."""
    with database.write() as session:
        search = lock_search(session, search_id)
        if not search.row.state.ended:
            search.end(SearchState.FAILED, StopReason.BAD_INPUT, cause)


def rest(
    database: Database, search_id: str, turn_seen: int, reason: StopReason | None, drop: Sequence[int] = ()
) -> None:
    """Records a policy's wait or, with a reason, its finish: unless something has happened since it looked."""
    with database.write() as session:
        search = lock_search(session, search_id)
        row = search.row
        if row.turn != turn_seen or not row.active or row.stop_reason:
            return
        search.drop(drop)
        if row.count(TrialState.RUNNING):
            row.waiting = True
        elif reason:
            search.wind_down(reason)


def set_model(
    database: Database, search_id: str, best: Best, key: str, test: Json | None, delivery: Json | None = None
) -> bool:
    """Records the exported model of `best`, with its evaluation.

    Returns False, and records nothing, for a late export that would replace the winner's own. A worker that was frozen
    for a while can make one.
    """
    with database.write() as session:
        search = lock_search(session, search_id)
        row = search.row
        has_winners_model = row.model_key and row.exported == row.best
        would_lose_evaluation = row.test and not test
        if has_winners_model and (best != row.best or would_lose_evaluation):
            return False
        row.model_key = key
        row.exported = best
        row.export_wanted = bool(row.wanted_models)
        row.delivery = delivery
        evaluations.keep(session, row, test)
        if row.state in (SearchState.COMPLETED, SearchState.CANCELLED):
            # In these states, an error can only be that of an earlier export.
            row.error = None
        search.touch()
        return True


def count_refit(database: Database, search_id: str, seconds: float) -> None:
    """Adds a refit's seconds to the search's time, which otherwise counts only while a trial runs."""
    with database.write() as session:
        row = lock_search(session, search_id).row
        if row.active:
            row.seconds += seconds


def forget_model(database: Database, search_id: str, key: str) -> None:
    """Forgets an exported model that is missing or damaged. The next export makes it again, and keeps its scores."""
    with database.write() as session:
        row = lock_search(session, search_id).row
        if row.model_key == key:
            row.model_key = None


def conclude(database: Database, search_id: str) -> None:
    """Ends a search that has wound down, if its winner is the exported one."""
    with database.write() as session:
        search = lock_search(session, search_id)
        row = search.row
        if row.best is None:
            row.export_wanted = False
        if not row.active or row.stop_reason is None or row.count(TrialState.RUNNING):
            return
        if row.trial_count == 0:
            cause = "No trial could start: every point that was tried cannot be built, or is over a limit."
            search.end(SearchState.FAILED, StopReason.FAILURES, cause)
        elif row.best is None:
            broken = search.trials_in(*(state for state in TrialState if state.broken))
            last = max(broken, key=lambda trial: trial.number, default=None)
            search.end(SearchState.FAILED, StopReason.FAILURES, no_score_message(len(broken), last))
        elif row.exported == row.best:
            search.end(SearchState.COMPLETED, row.stop_reason)


def disqualify(database: Database, search_id: str, number: int, lost_key: str | None, cause: str) -> None:
    """Fails a winner that cannot be delivered, so that the next best takes its place.

    Nothing happens if the trial has had newer weights than `lost_key` meanwhile.
    """
    with database.write() as session:
        search = lock_search(session, search_id)
        trial = search.trial(number)
        if trial and trial.weights_key == lost_key:
            trial.error = plain(cause)
            search.move(trial, TrialState.FAILED)


def export_after_cancel(search: LockedSearch) -> None:
    """A cancelled search's best model is exported, unless the cancel came to free a worker from that very export."""
    exporting = select(JobRow.id).where(JobRow.search_id == search.row.id, JobRow.chore)
    search.row.export_wanted = search.row.best is not None and search.session.scalar(exporting) is None
