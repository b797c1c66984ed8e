"""Exports a search's winner, ends the search, and keeps its folder small."""

import json
import zipfile
from contextlib import suppress

from sqlalchemy import select

from cnntune.models import chores
from cnntune.models.queries import search_row, trial_row
from cnntune.models.tables import SearchRow, TrialRow
from cnntune.runtime.store import scratch, search_folder
from cnntune.spec.plan import SearchPlan
from cnntune.spec.states import TrialState
from cnntune.spec.wire.model_card import CARD_NAME, ModelCard
from cnntune.worker.jobs import checkpoints
from cnntune.worker.jobs.checkpoints import UnreadableCheckpointError
from cnntune.worker.jobs.context import JobContext
from cnntune.worker.jobs.patience import patiently


def publish(context: JobContext, search: SearchRow, plan: SearchPlan) -> None:
    if search.best is not None:
        _export(context, search, plan)
    with suppress(OSError):
        release_files(context, search.id)
        _sweep(context, search.id)
    chores.conclude(context.database, search.id)


def release_files(context: JobContext, search_id: str) -> None:
    for key in chores.release_files(context.database, search_id):
        context.store.delete(key)


def _export(context: JobContext, search: SearchRow, plan: SearchPlan) -> None:
    assert search.best is not None
    # The test split is looked at only when the search is over, and only once for each winner.
    evaluate = search.stop_reason is not None
    if search.exported == search.best and search.model_key and (search.test or not evaluate):
        chores.set_model(context.database, search.id, search.best, search.model_key, search.test)
        return
    with context.database.read() as session:
        trial = trial_row(session, search.id, search.best["number"])
    if trial.best_epoch != search.best["epoch"]:
        return
    assignment = context.assignment(search, plan, trial)
    try:
        weights = checkpoints.load(context.store, trial.weights_key or "The weights")
    except UnreadableCheckpointError as error:
        chores.disqualify(context.database, search.id, trial.number, trial.weights_key, str(error))
        return
    key = _model_key(search)
    with scratch(context.store, ".keras") as path:
        test = context.trainer.export(assignment, weights, path, evaluate=evaluate)
        card = ModelCard(search_id=search.id, trial=trial.number, data=plan.info.model_copy(update={"skipped": ()}))
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(CARD_NAME, json.dumps(card.model_dump(mode="json")))
        patiently(lambda: context.store.put(key, path))
    best, scores = search.best, test.model_dump(mode="json") if test else None
    stands = patiently(lambda: chores.set_model(context.database, search.id, best, key, scores))
    if stands and search.model_key and search.model_key != key:
        context.store.delete(search.model_key)


def _model_key(search: SearchRow) -> str:
    best = search.best or {}
    return f"{search_folder(search.id)}/trial{best.get('number')}-epoch{best.get('epoch')}.keras"


def _sweep(context: JobContext, search_id: str) -> None:
    """Deletes what killed workers wrote and no row names."""
    keys = set(context.store.keys(search_folder(search_id)))
    with context.database.read() as session:
        search = search_row(session, search_id)
        if search.count(TrialState.RUNNING):
            return
        holding = (TrialRow.search_id == search_id, TrialRow.weights_key.is_not(None))
        rows = session.execute(select(TrialRow.checkpoint_key, TrialRow.weights_key).where(*holding))
        named = {search.model_key, _model_key(search), *(key for row in rows for key in row)}
    for key in keys - named:
        context.store.delete(key)
