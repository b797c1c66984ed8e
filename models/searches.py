"""What users do to a search: submit, steer and delete it."""

from sqlalchemy import delete, select

from cnntune.models import chores, workers
from cnntune.models.database import Database, now, take_turn
from cnntune.models.locked import LockedSearch, lock_search
from cnntune.models.tables import ACTIVE_STATES, DatasetRow, JobRow, SearchRow
from cnntune.spec.errors import ConflictError, InputError, NotFoundError
from cnntune.spec.states import SearchState, StopReason, TrialState
from cnntune.spec.wire.payloads import Extension


def submit(database: Database, search: SearchRow) -> SearchRow:
    """Stores the search, or returns the one that its idempotency key has already made."""
    with database.write() as session:
        if search.idempotency_key is not None:
            take_turn(session, search.idempotency_key)
            first = session.scalar(select(SearchRow).where(SearchRow.idempotency_key == search.idempotency_key))
            if first is not None and first.request_hash != search.request_hash:
                raise ConflictError("This Idempotency-Key was used for another spec. Send a new key.")
            if first is not None:
                return first
        if session.get(DatasetRow, search.dataset_id, with_for_update={"read": True}) is None:
            raise ConflictError("The data set was deleted meanwhile.")
        search.created_at = now(session)
        session.add(search)
        return search


def pause(database: Database, search_id: str) -> None:
    """Pauses the search. Running trials finish their epoch first, so nothing is lost."""
    with database.write() as session:
        search = lock_search(session, search_id)
        _refuse_if_ended(search.row, "paused")
        search.pause()


def resume(database: Database, search_id: str, pool: str) -> None:
    with database.write() as session:
        search = lock_search(session, search_id)
        _refuse_if_ended(search.row, "resumed")
        interrupted = [trial for trial in search.trials_in(TrialState.PAUSED) if len(trial.curve) < trial.until_epoch]
        search.move_all(interrupted, TrialState.QUEUED)
        _reopen(search, pool)


def cancel(database: Database, search_id: str) -> None:
    with database.write() as session:
        search = lock_search(session, search_id)
        if search.row.state is not SearchState.CANCELLED:
            _refuse_if_ended(search.row, "cancelled")
            search.end(SearchState.CANCELLED, StopReason.CANCELLED)
            chores.export_after_cancel(search)


def extend(database: Database, search_id: str, totals: Extension, pool: str) -> None:
    """Gives the search a larger budget, and has it go on if it had stopped."""
    with database.write() as session:
        search = lock_search(session, search_id)
        row = search.row
        if row.state in (SearchState.CANCELLED, SearchState.FAILED):
            raise ConflictError(f"A {row.state} search cannot be extended. Start a new one, with search.start_from.")
        if not (totals.max_trials or totals.max_minutes or totals.lift):
            raise InputError("Give the new total, as max_trials or max_minutes, or a limit to lift.")
        for limit in totals.lift:
            if getattr(totals, limit, None):
                raise InputError("Give this limit a new total, or lift it, not both.", limit)
        if totals.max_trials is not None and totals.max_trials < row.trial_count:
            raise InputError(f"This is the new total, and {row.trial_count} trials have started.", "max_trials")
        if totals.max_minutes is not None and totals.max_minutes * 60 <= row.seconds:
            raise InputError(f"This is the new total, and {row.seconds / 60:.2f} minutes are used.", "max_minutes")
        _set_budget(row, totals)
        search.wake()
        if row.stop_reason and (row.trials_left != 0 or row.cut_short):
            _revive(search)
            row.stop_reason = row.finished_at = None
            if row.state is not SearchState.PAUSED:
                _reopen(search, pool)


def stop_trial(database: Database, search_id: str, number: int) -> None:
    """Stops one trial for good. It keeps the score that it has."""
    with database.write() as session:
        search = lock_search(session, search_id)
        trial = search.trial(number)
        if trial is None:
            raise NotFoundError(f"Search {search_id} has no trial {number}.")
        if trial.state.pending or trial.state is TrialState.PAUSED:
            search.move(trial, TrialState.STOPPED)
        elif trial.state is not TrialState.STOPPED:
            raise ConflictError(f"Trial {number} has already ended, as {trial.state}.")


def want_export(database: Database, search_id: str, pool: str, trial: int | None = None) -> None:
    """Asks a worker to export the winner and, with `trial`, that trial too."""
    with database.write() as session:
        search = lock_search(session, search_id)
        search.row.export_wanted = True
        if trial is not None:
            search.row.wanted_models = sorted({*search.row.wanted_models, trial})
        if not search.row.active:
            _adopt(search, pool)


def remove(database: Database, search_id: str) -> None:
    with database.write() as session:
        # Otherwise a job could be made for the search just as it goes.
        take_turn(session, "refill")
        search = lock_search(session, search_id)
        if search.row.active or search.row.count(TrialState.RUNNING):
            raise ConflictError("This search is in use. Cancel it first.")
        session.delete(search.row)


def unfinished(database: Database, pool: str) -> list[str]:
    with database.read() as session:
        active = SearchRow.state.in_(ACTIVE_STATES)
        return list(session.scalars(select(SearchRow.id).where(SearchRow.pool == pool, active)))


def _set_budget(row: SearchRow, totals: Extension) -> None:
    """A limit that is already spent, and not raised now, is lifted: it would end the search again at once."""
    time_spent = row.trial_seconds is not None and row.seconds >= row.trial_seconds
    if totals.max_trials:
        row.max_trials = totals.max_trials
    elif row.trials_left == 0:
        row.max_trials = None
    if totals.max_minutes:
        row.max_minutes = totals.max_minutes
    elif time_spent:
        row.max_minutes = None
    if row.stop_reason is StopReason.TARGET:
        row.target = None
    for limit in totals.lift:
        setattr(row, limit, None)


def _revive(search: LockedSearch) -> None:
    """Lets the trials that the budget has stopped go on."""
    if not search.row.cut_short:
        return
    for trial in search.trials_in(TrialState.STOPPED):
        if trial.stopped_by in ("user", "policy") or not trial.checkpoint_key:
            continue
        if len(trial.curve) < trial.until_epoch:
            search.move(trial, TrialState.QUEUED)
        else:
            search.move(trial, TrialState.PAUSED)


def _reopen(search: LockedSearch, pool: str) -> None:
    if search.row.started_at:
        search.row.state = SearchState.RUNNING
    else:
        search.row.state = SearchState.QUEUED
    search.row.error = search.row.obstacles = None
    search.wake()
    _adopt(search, pool)


def _adopt(search: LockedSearch, pool: str) -> None:
    """Takes over a search whose own workers are gone, such as one that `cnntune run` left."""
    if search.row.pool != pool and not workers.alive(search.session, search.row.pool, search.now):
        search.row.pool = pool
        search.session.execute(delete(JobRow).where(JobRow.search_id == search.row.id, JobRow.worker_id.is_(None)))


def _refuse_if_ended(row: SearchRow, verb: str) -> None:
    if row.state is SearchState.COMPLETED:
        raise ConflictError(f"A {row.state} search cannot be {verb}. To search on, extend it.")
    if row.state.ended:
        raise ConflictError(f"A {row.state} search cannot be {verb}.")
