"""What a job does besides training: reading a hypermodel's space, ending a search, exporting and tidying."""

from collections.abc import Sequence

from sqlalchemy import select

from cnntune.models.database import Database
from cnntune.models.jobs import lock_job
from cnntune.models.locked import LockedSearch, no_score_message, ranking
from cnntune.models.tables import JobRow, Json, TrialRow
from cnntune.spec.states import SearchState, StopReason, TrialState

KEPT_MODELS = 3


def begin(database: Database, job_id: int) -> bool:
    """False if another job is doing this search's chore."""
    with database.write() as session:
        search, job = lock_job(session, job_id)
        if search is None or job is None:
            return False
        others = select(JobRow.id).where(JobRow.search_id == job.search_id, JobRow.chore, JobRow.id != job_id)
        job.chore = session.scalar(others) is None
        return job.chore


def set_space(database: Database, search_id: str, space: Json) -> None:
    with database.write() as session:
        search = LockedSearch(session, search_id)
        search.row.space = search.row.space or space
        search.wake()


def refuse(database: Database, search_id: str, cause: str) -> None:
    """For a fault in the spec that only a trainer can see."""
    with database.write() as session:
        search = LockedSearch(session, search_id)
        if not search.row.state.ended:
            search.end(SearchState.FAILED, StopReason.BAD_INPUT, cause)


def rest(
    database: Database, search_id: str, turn_seen: int, reason: StopReason | None, drop: Sequence[int] = ()
) -> None:
    """Records a policy's wait or, with a reason, its finish: unless something has happened since it looked."""
    with database.write() as session:
        search = LockedSearch(session, search_id)
        row = search.row
        if row.turn != turn_seen or not row.active or row.stop_reason:
            return
        search.drop(drop)
        if row.count(TrialState.RUNNING):
            row.waiting = True
        elif reason:
            search.wind_down(reason)


def set_model(database: Database, search_id: str, best: Json, key: str, test: Json | None) -> bool:
    """False for a late export, such as a thawed worker's, that would replace the winner's own."""
    with database.write() as session:
        search = LockedSearch(session, search_id)
        row = search.row
        if row.model_key and row.exported == row.best and (best != row.best or (row.test and not test)):
            return False
        row.model_key, row.exported, row.test, row.export_wanted = key, best, test, False
        search.touch()
        return True


def conclude(database: Database, search_id: str) -> None:
    """Ends a search that has wound down, if its winner is the exported one."""
    with database.write() as session:
        search = LockedSearch(session, search_id)
        row = search.row
        if row.best is None:
            row.export_wanted = False
        if not row.active or row.stop_reason is None or row.count(TrialState.RUNNING):
            return
        if row.best is None:
            broken = search.trials_in(*(state for state in TrialState if state.broken))
            last = max(broken, key=lambda trial: trial.number, default=None)
            search.end(SearchState.FAILED, StopReason.FAILURES, no_score_message(len(broken), last))
        elif row.exported == row.best:
            search.end(SearchState.COMPLETED, row.stop_reason)


def disqualify(database: Database, search_id: str, number: int, lost_key: str | None, cause: str) -> None:
    """For a winner whose weights are lost: the next best takes its place."""
    with database.write() as session:
        search = LockedSearch(session, search_id)
        if (trial := search.trial(number)) and trial.weights_key == lost_key:
            trial.error = cause
            search.move(trial, TrialState.FAILED)


def release_files(database: Database, search_id: str) -> list[str]:
    """Forgets ended trials' checkpoints, and all but the best few of their weights. Returns the keys to delete."""
    with database.write() as session:
        search = LockedSearch(session, search_id)
        live = (TrialState.QUEUED, TrialState.RUNNING, TrialState.PAUSED)
        holding = select(TrialRow).where(
            TrialRow.search_id == search_id, TrialRow.weights_key.is_not(None), TrialRow.state.not_in(live)
        )
        ended = session.scalars(holding.order_by(*ranking(search.row))).all()
        kept = [trial for trial in ended if trial.score is not None][:KEPT_MODELS]
        # An extension goes on with the best of the trials that the budget cut short.
        keys: list[str | None] = []
        for trial in ended:
            if not (search.row.cut_short and trial in kept and trial.state is TrialState.STOPPED):
                keys.append(trial.checkpoint_key)
                trial.checkpoint_key = None
            if trial not in kept and trial.number != (search.row.best or {}).get("number"):
                keys.append(trial.weights_key)
                trial.weights_key = None
        return [key for key in keys if key]
