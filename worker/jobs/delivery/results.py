"""Exports a search's winner, ends the search, and keeps its folder small."""

import hashlib
from contextlib import suppress

from cnntune.models import chores, exports, files
from cnntune.models.queries import search_row, trial_row
from cnntune.models.tables import Json, SearchRow, TrialRow
from cnntune.runtime import weights
from cnntune.runtime.model_file import add_card
from cnntune.runtime.store import clear_old_scratch, scratch, search_folder
from cnntune.spec.plan import SearchPlan
from cnntune.spec.wire.model_card import ModelCard
from cnntune.spec.wire.payloads import Best
from cnntune.spec.wire.reports import Delivery, Evaluation
from cnntune.worker.contract import Trained
from cnntune.worker.jobs.checkpoints import UnreadableCheckpointError
from cnntune.worker.jobs.context import JobContext
from cnntune.worker.jobs.delivery.composition import Composer
from cnntune.worker.jobs.delivery.origins import origins
from cnntune.worker.jobs.delivery.refit import refit_key
from cnntune.worker.jobs.delivery.verdict import Verdict
from cnntune.worker.jobs.patience import patiently


def publish(context: JobContext, search: SearchRow, plan: SearchPlan) -> None:
    composer = Composer(context, search, plan)
    for number in search.wanted_models:
        _export_kept_trial(composer, number)
    if search.best is not None:
        _export_winner(composer, search.best)
    with suppress(OSError):
        release_files(context, search.id)
        _sweep(context, search.id)
    # An export that began before the search's end is not the one to deliver.
    if search.stop_reason or search.best is None:
        chores.conclude(context.database, search.id)


def release_files(context: JobContext, search_id: str) -> None:
    for key in files.release(context.database, search_id):
        context.store.delete(key)


def _export_winner(composer: Composer, best: Best) -> None:
    context, search = composer.context, composer.search
    # The test split is looked at only when the search is over, and only once for each winner.
    scores, stored = (search.test, search.delivery) if search.exported == best else (None, None)
    if search.exported == best and search.model_key and (scores or search.stop_reason is None):
        chores.set_model(context.database, search.id, best, search.model_key, scores, stored)
        return
    with context.database.read() as session:
        trial = trial_row(session, search.id, best.number)
    if trial.best_epoch != best.epoch:
        return
    try:
        delivery, models, is_scored = _delivered(composer, trial, stored, is_scored=scores is not None)
    except UnreadableCheckpointError as error:
        chores.disqualify(context.database, search.id, trial.number, trial.weights_key, str(error))
        return
    key, evaluate = _model_key(search.id, best, delivery), search.stop_reason is not None and not is_scored
    test = _export(composer, trial, models, key, delivery.thresholds if delivery else {}, evaluate=evaluate)
    scores = test.model_dump(mode="json") if test else scores if is_scored else None
    stored = delivery.model_dump(mode="json") if delivery else None
    stands = patiently(lambda: chores.set_model(context.database, search.id, best, key, scores, stored))
    if stands and search.model_key and search.model_key != key:
        context.store.delete(search.model_key)


def _delivered(
    composer: Composer, winner: TrialRow, stored: Json | None, *, is_scored: bool
) -> tuple[Delivery | None, list[Trained], bool]:
    """The very model that has a test score, if it can be had again; else a new one. The last value says which."""
    if is_scored and stored is None:
        return None, composer.fits_of(winner)[:1], True
    if is_scored:
        with suppress(UnreadableCheckpointError):
            scored = Delivery.model_validate(stored)
            return scored, composer.models(scored.members), True
    delivery = composer.compose(winner)
    return delivery, composer.models(delivery.members) if delivery else composer.fits_of(winner)[:1], False


def _export_kept_trial(composer: Composer, number: int) -> None:
    database, search_id = composer.context.database, composer.search.id
    try:
        with database.read() as session:
            trial = trial_row(session, search_id, number)
        with suppress(UnreadableCheckpointError):
            key = exports.trial_model_key(search_id, number, trial.best_epoch)
            _export(composer, trial, composer.fits_of(trial)[:1], key, {}, evaluate=False)
    finally:
        # A model that cannot be made must not stand in the winner's way.
        exports.forget_wish(database, search_id, number)


def _export(
    composer: Composer, trial: TrialRow, models: list[Trained], key: str, thresholds: Json, *, evaluate: bool
) -> Evaluation | None:
    context, plan, (first, *others) = composer.context, composer.plan, models
    backbones = dict.fromkeys(
        name for model in models for name in plan.source.pretrained_weights(model.assignment.params)
    )
    card = ModelCard(
        search_id=trial.search_id,
        trial=trial.number,
        data=plan.info.model_copy(update={"skipped": ()}),
        backbones=tuple(weights.credit_of(name, context.store) for name in backbones),
        thresholds=thresholds,
    )
    # A folder, so that any draft that the trainer leaves beside the model goes with it.
    with scratch(context.store) as folder:
        folder.mkdir()
        path = folder / "model.keras"
        test = context.trainer.export(
            first.assignment, first.weights, path, evaluate=evaluate, others=others, thresholds=thresholds
        )
        context.link.show_life()
        add_card(path, card)
        if test:
            with context.database.read() as session:
                told = list(origins(session, composer.search, trial))
            verdict = Verdict(composer.search, plan, trial, test, path.stat().st_size, told)
            test = test.model_copy(update={"verdict": verdict.findings()})
        patiently(lambda: context.store.put(key, path))
    return test


def _model_key(search_id: str, best: Best, delivery: Delivery | None) -> str:
    digest = f"-{hashlib.sha256(delivery.model_dump_json().encode()).hexdigest()[:8]}" if delivery else ""
    return f"{search_folder(search_id)}/trial{best.number}-epoch{best.epoch}{digest}.keras"


def _sweep(context: JobContext, search_id: str) -> None:
    """Deletes what killed workers wrote and no row names."""
    clear_old_scratch(context.store)
    keys = set(context.store.keys(search_folder(search_id)))
    if (named := files.of_resting_search(context.database, search_id)) is None:
        return
    with context.database.read() as session:
        search = search_row(session, search_id)
    delivery = Delivery.model_validate(search.delivery) if search.delivery else None
    named |= {refit_key(search_id, each.trial, each.epoch) for each in (delivery.members if delivery else ())}
    for key in keys - named - {search.best and _model_key(search_id, search.best, delivery)}:
        context.store.delete(key)
