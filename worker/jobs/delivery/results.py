"""Exports a search's winner, ends the search, and keeps its folder small."""

import hashlib
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from cnntune.models import chores, exports, files
from cnntune.models.queries import search_row, trial_row
from cnntune.models.tables import Json, SearchRow, TrialRow
from cnntune.runtime.store import clear_old_scratch, scratch, search_folder
from cnntune.spec.plan import SearchPlan
from cnntune.spec.wire.payloads import Best
from cnntune.spec.wire.reports import Delivery, Evaluation
from cnntune.worker.contract import Trained
from cnntune.worker.jobs.checkpoints import UnreadableCheckpointError
from cnntune.worker.jobs.context import JobContext
from cnntune.worker.jobs.delivery.composition import Composer
from cnntune.worker.jobs.delivery.deploying import Converted, Deployer
from cnntune.worker.jobs.delivery.next_steps import with_next_steps
from cnntune.worker.jobs.delivery.origins import origins
from cnntune.worker.jobs.delivery.packaging import write_keras_file
from cnntune.worker.jobs.delivery.refit import refit_key
from cnntune.worker.jobs.delivery.verdict import Verdict
from cnntune.worker.jobs.patience import patiently


def publish(context: JobContext, search: SearchRow, plan: SearchPlan) -> None:
    """Exports the winner and any other trial that a user asked for. Ends the search if it has wound down."""
    composer = Composer(context, search, plan)
    deploy = plan.spec.search.deploy
    # A folder, so that any draft that the trainer leaves beside a model goes with it.
    with scratch(context.store) as folder:
        folder.mkdir()
        deployer = None
        if deploy:
            deployer = Deployer(composer, deploy, folder)
        exporter = _Exporter(composer, deployer, folder)
        for number in search.wanted_models:
            exporter.export_kept_trial(number)
        is_winding_down = search.active and search.stop_reason
        is_winner_scored = search.test and search.exported == search.best
        if deployer and deploy and deploy.is_selective and is_winding_down and not is_winner_scored:
            search = composer.search = deployer.settle_winner()
        if search.best is not None:
            exporter.export_winner(search.best)
    with suppress(OSError):
        release_files(context, search.id)
        _sweep(context, search.id)
    # An export that began before the search's end is not the one to deliver.
    if search.stop_reason or search.best is None:
        chores.conclude(context.database, search.id)


def release_files(context: JobContext, search_id: str) -> None:
    """Deletes the checkpoints and weights that the search does not need any more."""
    for key in files.release(context.database, search_id):
        context.store.delete(key)


@dataclass
class _Exporter:
    """Writes one search's models into `folder`, and moves them to the store."""

    composer: Composer
    deployer: Deployer | None
    folder: Path

    def export_winner(self, best: Best) -> None:
        """The test split is read only when the search is over, and only once for each winner."""
        context = self.composer.context
        search = self.composer.search
        is_exported = search.exported == best
        if is_exported and search.model_key and (search.test or search.stop_reason is None):
            chores.set_model(context.database, search.id, best, search.model_key, search.test, search.delivery)
            return
        with context.database.read() as session:
            trial = trial_row(session, search.id, best.number)
        if trial.best_epoch != best.epoch:
            # The trial has improved since the search's row was read, and that epoch's weights are gone.
            return

        was_scored = is_exported and search.test is not None
        try:
            delivery, models, is_scored = _load_delivery(self.composer, trial, was_scored=was_scored)
        except UnreadableCheckpointError as error:
            chores.disqualify(context.database, search.id, trial.number, trial.weights_key, str(error))
            return
        thresholds: Json = {}
        stored_delivery = None
        if delivery:
            thresholds = delivery.thresholds
            stored_delivery = delivery.model_dump(mode="json")

        key = _model_key(search.id, best, delivery)
        evaluate = search.stop_reason is not None and not is_scored
        scores = None
        if evaluation := self._export(trial, models, key, thresholds, evaluate=evaluate):
            scores = evaluation.model_dump(mode="json")
        elif is_scored:
            scores = search.test
        is_accepted = patiently(
            lambda: chores.set_model(context.database, search.id, best, key, scores, stored_delivery)
        )
        if is_accepted and search.model_key and search.model_key != key:
            deploy = self.composer.plan.spec.search.deploy
            for stale in {search.model_key, exports.deployed_key(search.model_key, deploy)}:
                context.store.delete(stale)

    def export_kept_trial(self, number: int) -> None:
        composer = self.composer
        database = composer.context.database
        search_id = composer.search.id
        try:
            with database.read() as session:
                trial = trial_row(session, search_id, number)
            with suppress(UnreadableCheckpointError):
                key = exports.trial_model_key(search_id, number, trial.best_epoch)
                self._export(trial, composer.fits_of(trial)[:1], key, {}, evaluate=False)
        finally:
            # A model that cannot be made must not stand in the winner's way.
            exports.forget_wish(database, search_id, number)

    def _export(
        self, trial: TrialRow, models: list[Trained], key: str, thresholds: Json, *, evaluate: bool
    ) -> Evaluation | None:
        """Stores the Keras file under `key` and, before it, any file that `search.deploy` asks for."""
        composer = self.composer
        context = composer.context
        keras_file = self.folder / Path(key).name
        evaluation = write_keras_file(composer, trial, models, keras_file, thresholds, evaluate=evaluate)
        converted = Converted()
        if self.deployer:
            converted = self.deployer.convert(trial, models, keras_file)
        second_file = None
        if converted.file and converted.file.suffix != keras_file.suffix:
            second_file = converted.file

        if self.deployer and evaluation:
            evaluation = self.deployer.evaluate(converted, models, thresholds, evaluation)
        elif thresholds and second_file and composer.search.stop_reason:
            # A lost file is being made again. Scoring it is what writes its own thresholds into its card.
            context.trainer.evaluate_file([model.assignment for model in models], second_file, thresholds)
        if evaluation:
            evaluation = with_next_steps(composer, models[0], keras_file, evaluation)
            evaluation = self._with_verdict(evaluation, trial, keras_file, converted.error)

        if second_file:
            # `put` moves its file, and the deployer may need this one again.
            copy = self.folder / f"stored{second_file.suffix}"
            shutil.copyfile(second_file, copy)
            deployed_key = exports.deployed_key(key, composer.plan.spec.search.deploy)
            patiently(lambda: context.store.put(deployed_key, copy))
        patiently(lambda: context.store.put(key, keras_file))
        return evaluation

    def _with_verdict(
        self, evaluation: Evaluation, trial: TrialRow, keras_file: Path, conversion_error: str
    ) -> Evaluation:
        search, plan = self.composer.search, self.composer.plan
        with self.composer.context.database.read() as session:
            sentences = list(origins(session, search, plan, trial))
        verdict = Verdict(search, plan, trial, evaluation, keras_file.stat().st_size, sentences, conversion_error)
        return evaluation.model_copy(update={"verdict": verdict.findings()})


class _Loaded(NamedTuple):
    delivery: Delivery | None
    models: list[Trained]
    is_scored: bool
    """Whether the search's stored evaluation is of these very models."""


def _load_delivery(composer: Composer, winner: TrialRow, *, was_scored: bool) -> _Loaded:
    """Loads the models that were scored before, if they can still be had. Otherwise it composes a new delivery."""
    stored = composer.search.delivery
    if was_scored and stored is None:
        return _Loaded(None, composer.fits_of(winner)[:1], is_scored=True)
    if was_scored:
        with suppress(UnreadableCheckpointError):
            scored = Delivery.model_validate(stored)
            return _Loaded(scored, composer.models(scored.members), is_scored=True)
    if delivery := composer.compose(winner):
        return _Loaded(delivery, composer.models(delivery.members), is_scored=False)
    return _Loaded(None, composer.fits_of(winner)[:1], is_scored=False)


def _model_key(search_id: str, best: Best, delivery: Delivery | None) -> str:
    digest = ""
    if delivery:
        digest = "-" + hashlib.sha256(delivery.model_dump_json().encode()).hexdigest()[:8]
    return f"{search_folder(search_id)}/trial{best.number}-epoch{best.epoch}{digest}.keras"


def _sweep(context: JobContext, search_id: str) -> None:
    """Deletes what killed workers wrote and no row names."""
    clear_old_scratch(context.store)
    keys = set(context.store.keys(search_folder(search_id)))
    if (named := files.of_resting_search(context.database, search_id)) is None:
        return
    with context.database.read() as session:
        search = search_row(session, search_id)
    delivery = None
    if search.delivery:
        delivery = Delivery.model_validate(search.delivery)
        named |= {refit_key(search_id, member.trial, member.epoch) for member in delivery.members}
    if search.best:
        named.add(_model_key(search_id, search.best, delivery))
    # No row names a deployed file. It is kept if the Keras file of the same stem is.
    for key in keys - named:
        if str(PurePosixPath(key).with_suffix(".keras")) not in named:
            context.store.delete(key)
