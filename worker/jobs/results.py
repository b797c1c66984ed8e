"""Exports a search's winner, ends the search, and keeps its folder small."""

from contextlib import suppress

from cnntune.models import chores, exports, files
from cnntune.models.queries import search_row, trial_row
from cnntune.models.tables import SearchRow, TrialRow
from cnntune.runtime.model_file import add_card
from cnntune.runtime.store import clear_old_scratch, scratch, search_folder
from cnntune.spec.plan import SearchPlan
from cnntune.spec.wire.model_card import Credit, ModelCard
from cnntune.spec.wire.payloads import Best
from cnntune.spec.wire.reports import Evaluation
from cnntune.worker.jobs import checkpoints
from cnntune.worker.jobs.checkpoints import UnreadableCheckpointError
from cnntune.worker.jobs.context import JobContext
from cnntune.worker.jobs.patience import patiently


def publish(context: JobContext, search: SearchRow, plan: SearchPlan) -> None:
    for number in search.wanted_models:
        _export_kept_trial(context, search, plan, number)
    if search.best is not None:
        _export_winner(context, search, plan, search.best)
    with suppress(OSError):
        release_files(context, search.id)
        _sweep(context, search.id)
    chores.conclude(context.database, search.id)


def release_files(context: JobContext, search_id: str) -> None:
    for key in files.release(context.database, search_id):
        context.store.delete(key)


def _export_winner(context: JobContext, search: SearchRow, plan: SearchPlan, best: Best) -> None:
    # The test split is looked at only when the search is over, and only once for each winner.
    scores = search.test if search.exported == best else None
    evaluate = search.stop_reason is not None and scores is None
    if search.exported == best and search.model_key and not evaluate:
        chores.set_model(context.database, search.id, best, search.model_key, scores)
        return
    with context.database.read() as session:
        trial = trial_row(session, search.id, best.number)
    if trial.best_epoch != best.epoch:
        return
    key = _model_key(search.id, best)
    try:
        test = _export(context, search, plan, trial, key, evaluate=evaluate)
    except UnreadableCheckpointError as error:
        chores.disqualify(context.database, search.id, trial.number, trial.weights_key, str(error))
        return
    scores = test.model_dump(mode="json") if test else scores
    stands = patiently(lambda: chores.set_model(context.database, search.id, best, key, scores))
    if stands and search.model_key and search.model_key != key:
        context.store.delete(search.model_key)


def _export_kept_trial(context: JobContext, search: SearchRow, plan: SearchPlan, number: int) -> None:
    try:
        with context.database.read() as session:
            trial = trial_row(session, search.id, number)
        with suppress(UnreadableCheckpointError):
            key = exports.trial_model_key(search.id, number, trial.best_epoch)
            _export(context, search, plan, trial, key, evaluate=False)
    finally:
        # A model that cannot be made must not stand in the winner's way.
        exports.forget_wish(context.database, search.id, number)


def _export(
    context: JobContext, search: SearchRow, plan: SearchPlan, trial: TrialRow, key: str, *, evaluate: bool
) -> Evaluation | None:
    assignment = context.assignment(search, plan, trial)
    weights = checkpoints.load(context.store, trial.weights_key or "The weights")
    context.link.show_life()
    # A folder, so that any draft that the trainer leaves beside the model goes with it.
    with scratch(context.store) as folder:
        folder.mkdir()
        path = folder / "model.keras"
        test = context.trainer.export(assignment, weights, path, evaluate=evaluate)
        context.link.show_life()
        card = ModelCard(search_id=search.id, trial=trial.number, data=plan.info.model_copy(update={"skipped": ()}))
        credits = (Credit.model_validate(each, from_attributes=True) for each in plan.backbones(trial.params))
        add_card(path, card.model_copy(update={"backbones": tuple(credits)}))
        patiently(lambda: context.store.put(key, path))
    return test


def _model_key(search_id: str, best: Best) -> str:
    return f"{search_folder(search_id)}/trial{best.number}-epoch{best.epoch}.keras"


def _sweep(context: JobContext, search_id: str) -> None:
    """Deletes what killed workers wrote and no row names."""
    clear_old_scratch(context.store)
    keys = set(context.store.keys(search_folder(search_id)))
    if (named := files.of_resting_search(context.database, search_id)) is None:
        return
    with context.database.read() as session:
        best = search_row(session, search_id).best
    for key in keys - named - {best and _model_key(search_id, best)}:
        context.store.delete(key)
