"""Delivers the file that `search.deploy` asks for, from the best trial whose file really is within the limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cnntune.models import chores, files
from cnntune.models.queries import search_row
from cnntune.models.tables import Json, SearchRow, TrialRow
from cnntune.spec.errors import CnntuneError
from cnntune.spec.footprint import Footprint
from cnntune.spec.noise import paired_deviation
from cnntune.spec.sections.deploy import Deploy
from cnntune.spec.wire.reports import DeployedFile, Evaluation
from cnntune.worker.contract import Trained
from cnntune.worker.jobs.checkpoints import UnreadableCheckpointError
from cnntune.worker.jobs.delivery.composition import Composer
from cnntune.worker.jobs.delivery.packaging import write_keras_file

_MOST_RIVALS = 2
"""Converted beside a winner that loses much as integers. Each takes as long as the delivery."""


@dataclass(frozen=True)
class Converted:
    """A model's file with what was measured of it or, in their place, why it does not convert."""

    file: Path | None = None
    footprint: Footprint | None = None
    error: str = ""


class Deployer:
    """`folder` holds its files, so that a model that was tried is not converted again."""

    def __init__(self, composer: Composer, deploy: Deploy, folder: Path) -> None:
        self._composer, self._context, self._deploy, self._folder = composer, composer.context, deploy, folder
        self._converted: dict[tuple[str, ...], Converted] = {}
        self._scores: dict[int, tuple[float, float]] = {}

    def convert(self, trial: TrialRow, models: Sequence[Trained], keras_file: Path | None = None) -> Converted:
        """`keras_file` is the export of those models, if there is one yet."""
        key = tuple(model.assignment.trial_id for model in models)
        if key not in self._converted:
            stem = self._folder / f"model{len(self._converted)}"
            if keras_file is None:
                write_keras_file(self._composer, trial, models, keras_file := stem.with_suffix(".keras"), {})
            file = keras_file if self._deploy.format == "keras" else stem.with_suffix(f".{self._deploy.format}")
            try:
                footprint = self._context.trainer.write_file(models[0].assignment, keras_file, file)
                self._converted[key] = Converted(file, footprint)
            except CnntuneError as error:
                self._converted[key] = Converted(error=str(error).replace(str(keras_file), "The model"))
            self._context.link.show_life()
        return self._converted[key]

    def evaluate(
        self, converted: Converted, models: Sequence[Trained], thresholds: Json, of_keras: Evaluation
    ) -> Evaluation:
        """That of the file, in place of the Keras model's."""
        deploy, file, evaluation = self._deploy, converted.file, None
        if file is None or converted.footprint is None:
            return of_keras
        if deploy.format != "keras":
            evaluation = self._context.trainer.evaluate_file([model.assignment for model in models], file, thresholds)
        footprint = converted.footprint._replace(milliseconds=self._milliseconds(converted, models))
        if evaluation:
            # Its card may have changed.
            footprint = footprint._replace(megabytes=file.stat().st_size / 1e6)
        is_comparable = evaluation is not None and evaluation.metric == of_keras.metric
        measured = DeployedFile(
            format=deploy.format,
            integer=deploy.integer,
            **footprint._asdict(),
            exceeded_limit=deploy.exceeded_limit(*footprint),
            keras_score=of_keras.score if is_comparable else None,
        )
        return (evaluation or of_keras).model_copy(update={"file": measured})

    def settle_winner(self) -> SearchRow:
        """Tries the winner's file. While another trial's is better, the winner gives up its place to the next."""
        database = self._context.database
        while True:
            with database.read() as session:
                search = search_row(session, self._composer.search.id)
            kept = files.with_weights(database, search)
            winner = next((trial for trial in kept if search.best and trial.number == search.best.number), None)
            rivals = [trial for trial in kept if trial is not winner]
            if winner is None or not rivals or not (cause := self._why_not(winner, rivals)):
                return search
            chores.disqualify(database, search.id, winner.number, winner.weights_key, cause)

    def _why_not(self, winner: TrialRow, rivals: list[TrialRow]) -> str | None:
        if fault := self._fault(winner):
            # Where no rival would do either, the best model is delivered with a word on what is wrong.
            cheapest = min(rivals, key=lambda trial: trial.parameter_count * trial.flops)
            return fault if not (self._fault(rivals[0]) and self._fault(cheapest)) else None
        if not self._deploy.integer:
            return None
        search, (as_floats, as_integers) = self._composer.search, self._validation_scores(winner)
        if as_floats - as_integers <= 2 * paired_deviation(search.objective, abs(as_floats), search.samples):
            return None
        for rival in rivals[:_MOST_RIVALS]:
            if not self._fault(rival) and (better := self._validation_scores(rival)[1]) > as_integers:
                return (
                    f"As integers, its validation score goes from {abs(as_floats):.3g} to {abs(as_integers):.3g}. "
                    f"Trial {rival.number} has {abs(better):.3g} as integers."
                )
        return None

    def _fault(self, trial: TrialRow) -> str | None:
        """Why the trial's file cannot be delivered."""
        try:
            converted = self.convert(trial, self._composer.fits_of(trial)[:1])
        except UnreadableCheckpointError as error:
            return str(error)
        if converted.footprint is None:
            return converted.error
        if limit := self._deploy.exceeded_limit(*converted.footprint):
            megabytes, milliseconds = converted.footprint
            measured = f"has {megabytes:.3g} MB and takes {milliseconds:.3g} ms"
            return f"Its {self._deploy.title} {measured}, which is over search.deploy.{limit}."
        return None

    def _validation_scores(self, trial: TrialRow) -> tuple[float, float]:
        if trial.number not in self._scores:
            [model] = self._composer.fits_of(trial)[:1]
            file = self.convert(trial, [model]).file
            assert file is not None
            self._scores[trial.number] = self._context.trainer.validate_file(model, file)
        return self._scores[trial.number]

    def _milliseconds(self, converted: Converted, models: Sequence[Trained]) -> float:
        """A refit is the model that was tried, with other weights. Whatever disturbs a timing only lengthens it."""
        tried = self._converted.get(tuple(model.assignment.trial_id.removesuffix("-refit") for model in models))
        return min(each.footprint.milliseconds for each in (converted, tried) if each and each.footprint)
