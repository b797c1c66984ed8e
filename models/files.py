"""Which files in the store the rows name."""

import math
from collections.abc import Callable

from sqlalchemy import or_, select

from cnntune.models.database import Database
from cnntune.models.locked import lock_search
from cnntune.models.queries import search_row
from cnntune.models.tables import DatasetRow, SearchRow, TrialRow
from cnntune.models.winners import deliverable, ranking
from cnntune.spec.states import TrialState

KEPT_MODELS = 3
"""How many of the best trials keep their weights, unless `search.keep` says otherwise."""
_KEPT_OF_A_FRONT = 8
"""How many trials of each Pareto front keep their weights besides. Each costs room in the store."""
_HAS_FILES = or_(TrialRow.weights_key.is_not(None), TrialRow.checkpoint_key.is_not(None))
"""A trial with a parent has a checkpoint before it has weights of its own."""


def kept_models(search: SearchRow) -> int:
    """How many of the best trials keep their weights. An ensemble is chosen among twice as many as it may hold."""
    options = search.spec.get("search", {})
    return max(int(options.get("keep") or KEPT_MODELS), 2 * int(options.get("ensemble") or 0))


def ranked_with_weights(database: Database, search: SearchRow) -> list[TrialRow]:
    """The best `kept_models` trials that can still be delivered, the best first."""
    with database.read() as session:
        return list(session.scalars(deliverable(search).order_by(*ranking(search)).limit(kept_models(search))))


def with_weights(database: Database, search: SearchRow) -> list[TrialRow]:
    """All trials that can still be delivered, the best first."""
    with database.read() as session:
        return list(session.scalars(deliverable(search).order_by(*ranking(search))))


def pack_key(database: Database, dataset_id: str) -> str:
    with database.read() as session:
        key = session.scalar(select(DatasetRow.pack_key).where(DatasetRow.id == dataset_id))
    assert key is not None
    return key


def of_trial(database: Database, search_id: str, number: int) -> set[str | None]:
    """The keys that the trial's row names."""
    with database.read() as session:
        trial = session.get(TrialRow, (search_id, number))
    if trial is None:
        return set()
    return {trial.checkpoint_key, trial.weights_key}


def of_resting_search(database: Database, search_id: str) -> set[str | None] | None:
    """The keys that the search's rows name. None while a trial runs, since it writes each file before its row."""
    with database.read() as session:
        search = search_row(session, search_id)
        if search.count(TrialState.RUNNING):
            return None
        holding = (TrialRow.search_id == search_id, _HAS_FILES)
        rows = session.execute(select(TrialRow.checkpoint_key, TrialRow.weights_key).where(*holding))
        return {search.model_key, *(key for row in rows for key in row)}


def release(database: Database, search_id: str) -> list[str]:
    """Forgets ended trials' checkpoints, and the weights of all but the best few and those on a Pareto front.

    Returns the keys to delete.
    """
    with database.write() as session:
        search = lock_search(session, search_id)
        live = (TrialState.QUEUED, TrialState.RUNNING, TrialState.PAUSED)
        holding = select(TrialRow).where(TrialRow.search_id == search_id, _HAS_FILES, TrialRow.state.not_in(live))
        ended = session.scalars(holding.order_by(*ranking(search.row))).all()
        kept = [trial for trial in ended if trial.score is not None][: kept_models(search.row)]
        front = _pareto_fronts([trial for trial in ended if trial.score is not None and trial.weights_key])
        best = search.row.best
        keys: list[str | None] = []
        for trial in ended:
            # An extension goes on with the best of the trials that the budget cut short.
            may_go_on = search.row.cut_short and trial.state is TrialState.STOPPED and trial.stopped_by != "user"
            if not (may_go_on and trial in kept):
                keys.append(trial.checkpoint_key)
                trial.checkpoint_key = None
            is_winner = best is not None and trial.number == best.number
            if not (trial in kept or trial in front or is_winner):
                keys.append(trial.weights_key)
                if trial.weights_key:
                    search.touch(trial)
                trial.weights_key = None
        return [key for key in keys if key]


def _pareto_fronts(ranked: list[TrialRow]) -> set[TrialRow]:
    """The trials that are smaller, or quicker, than all that are better. A user may want one of those instead."""

    def milliseconds(trial: TrialRow) -> float | None:
        profile = trial.profile or {}
        return profile.get("file_milliseconds") or profile.get("inference_ms")

    costs: list[Callable[[TrialRow], float | None]] = [lambda trial: trial.parameter_count, milliseconds]
    kept: set[TrialRow] = set()
    for cost_of in costs:
        front = []
        least = math.inf
        for trial in ranked:
            cost = cost_of(trial)
            if cost is not None and cost < least:
                front.append(trial)
                least = cost
        kept.update(front[:_KEPT_OF_A_FRONT])
    return kept
