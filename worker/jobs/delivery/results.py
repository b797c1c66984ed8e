"""Exports a search's winner, ends the search, and keeps its folder small."""

import hashlib
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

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
    composer, deploy = Composer(context, search, plan), plan.spec.search.deploy
    # A folder, so that any draft that the trainer leaves beside a model goes with it.
    with scratch(context.store) as folder:
        folder.mkdir()
        exporter = _Exporter(composer, Deployer(composer, deploy, folder) if deploy else None, folder)
        for number in search.wanted_models:
            exporter.export_kept_trial(number)
        is_undecided = search.active and search.stop_reason and not (search.test and search.exported == search.best)
        if exporter.deployer and deploy and deploy.is_selective and is_undecided:
            search = composer.search = exporter.deployer.settle_winner()
        if search.best is not None:
            exporter.export_winner(search.best)
    with suppress(OSError):
        release_files(context, search.id)
        _sweep(context, search.id)
    # An export that began before the search's end is not the one to deliver.
    if search.stop_reason or search.best is None:
        chores.conclude(context.database, search.id)


def release_files(context: JobContext, search_id: str) -> None:
    for key in files.release(context.database, search_id):
        context.store.delete(key)


@dataclass
class _Exporter:
    composer: Composer
    deployer: Deployer | None
    folder: Path

    def export_winner(self, best: Best) -> None:
        composer = self.composer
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
        test = self._export(trial, models, key, delivery.thresholds if delivery else {}, evaluate=evaluate)
        scores = test.model_dump(mode="json") if test else scores if is_scored else None
        stored = delivery.model_dump(mode="json") if delivery else None
        stands = patiently(lambda: chores.set_model(context.database, search.id, best, key, scores, stored))
        if stands and search.model_key and search.model_key != key:
            for stale in {search.model_key, exports.deployed_key(search.model_key, composer.plan.spec.search.deploy)}:
                context.store.delete(stale)

    def export_kept_trial(self, number: int) -> None:
        composer = self.composer
        database, search_id = composer.context.database, composer.search.id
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
        composer, context, deploy = self.composer, self.composer.context, self.composer.plan.spec.search.deploy
        path = self.folder / Path(key).name
        test = write_keras_file(composer, trial, models, path, thresholds, evaluate=evaluate)
        converted = self.deployer.convert(trial, models, path) if self.deployer else Converted()
        if self.deployer and test:
            test = self.deployer.evaluate(converted, models, thresholds, test)
        elif thresholds and converted.file and converted.file.suffix != path.suffix and composer.search.stop_reason:
            # The file is being made again, and needs its own thresholds again.
            context.trainer.evaluate_file([model.assignment for model in models], converted.file, thresholds)
        if test:
            test = with_next_steps(composer, models[0], path, test)
            with context.database.read() as session:
                told = list(origins(session, composer.search, composer.plan, trial))
            verdict = Verdict(composer.search, composer.plan, trial, test, path.stat().st_size, told, converted.error)
            test = test.model_copy(update={"verdict": verdict.findings()})
        if (file := converted.file) and file.suffix != path.suffix:
            shutil.copyfile(file, copy := self.folder / f"stored{file.suffix}")
            patiently(lambda: context.store.put(exports.deployed_key(key, deploy), copy))
        patiently(lambda: context.store.put(key, path))
        return test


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
    named.add(_model_key(search_id, search.best, delivery) if search.best else None)
    # A deployed file goes by the name of its Keras file.
    for key in keys - named:
        if str(PurePosixPath(key).with_suffix(".keras")) not in named:
            context.store.delete(key)
