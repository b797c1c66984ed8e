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
"""How many other trials are converted when the winner scores worse as integers. Each takes as long as the delivery."""
_NOISE_DEVIATIONS = 2
"""A loss of score as integers counts only if it is over this many standard deviations of the validation noise."""


@dataclass(frozen=True)
class Converted:
    """The result of a conversion: the file and its measured footprint, or else the error."""

    file: Path | None = None
    footprint: Footprint | None = None
    error: str = ""


class Deployer:
    """Converts models to the format of `search.deploy`, and measures and scores the files.

    The files stay in `folder`, so that no model is converted twice.
    """

    def __init__(self, composer: Composer, deploy: Deploy, folder: Path) -> None:
        self._composer = composer
        self._context = composer.context
        self._deploy = deploy
        self._folder = folder
        self._converted: dict[tuple[str, ...], Converted] = {}
        self._scores: dict[int, tuple[float, float]] = {}

    def convert(self, trial: TrialRow, models: Sequence[Trained], keras_file: Path | None = None) -> Converted:
        """Converts the models into one file. `keras_file` is their Keras export, if that has been written."""
        key = tuple(model.assignment.trial_id for model in models)
        if key in self._converted:
            return self._converted[key]
        stem = self._folder / f"model{len(self._converted)}"
        if keras_file is None:
            keras_file = stem.with_suffix(".keras")
            write_keras_file(self._composer, trial, models, keras_file, {})
        file = keras_file
        if self._deploy.format != "keras":
            file = stem.with_suffix(f".{self._deploy.format}")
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
        """Scores and measures the converted file. `of_keras`, the Keras model's evaluation, is the fallback."""
        deploy = self._deploy
        file = converted.file
        if file is None or converted.footprint is None:
            return of_keras
        evaluation = None
        if deploy.format != "keras":
            evaluation = self._context.trainer.evaluate_file([model.assignment for model in models], file, thresholds)
        footprint = converted.footprint._replace(milliseconds=self._milliseconds(converted, models))
        if evaluation:
            # Scoring may have written new thresholds into the file's card, and so changed its size.
            footprint = footprint._replace(megabytes=file.stat().st_size / 1e6)
        keras_score = None
        if evaluation is not None and evaluation.metric == of_keras.metric:
            keras_score = of_keras.score
        measured = DeployedFile(
            format=deploy.format,
            integer=deploy.integer,
            **footprint._asdict(),
            exceeded_limit=deploy.exceeded_limit(*footprint),
            keras_score=keras_score,
        )
        return (evaluation or of_keras).model_copy(update={"file": measured})

    def settle_winner(self) -> SearchRow:
        """Disqualifies winners until one's converted file is acceptable. Returns the search as it then is."""
        database = self._context.database
        while True:
            with database.read() as session:
                search = search_row(session, self._composer.search.id)
            kept = files.with_weights(database, search)
            winner = next((trial for trial in kept if search.best and trial.number == search.best.number), None)
            rivals = [trial for trial in kept if trial is not winner]
            if winner is None or not rivals:
                return search
            cause = self._cause_to_disqualify(winner, rivals)
            if not cause:
                return search
            chores.disqualify(database, search.id, winner.number, winner.weights_key, cause)

    def _cause_to_disqualify(self, winner: TrialRow, rivals: list[TrialRow]) -> str | None:
        """Why a rival should be delivered in the winner's place, or None. `rivals` has the best first."""
        if fault := self._fault(winner):
            cheapest = min(rivals, key=lambda trial: trial.parameter_count * trial.flops)
            if self._fault(rivals[0]) and self._fault(cheapest):
                # No rival is likely to do either. The winner is delivered, and the verdict says what is wrong.
                return None
            return fault
        if self._deploy.integer:
            return self._beaten_as_integers(winner, rivals)
        return None

    def _beaten_as_integers(self, winner: TrialRow, rivals: list[TrialRow]) -> str | None:
        """Says so if quantisation costs the winner more than noise would, and a rival's integer file scores better."""
        search = self._composer.search
        as_floats, as_integers = self._validation_scores(winner)
        noise = paired_deviation(search.objective, abs(as_floats), search.samples)
        if as_floats - as_integers <= _NOISE_DEVIATIONS * noise:
            return None
        for rival in rivals[:_MOST_RIVALS]:
            if self._fault(rival):
                continue
            _, rival_as_integers = self._validation_scores(rival)
            if rival_as_integers > as_integers:
                return (
                    f"As integers, its validation score goes from {abs(as_floats):.3g} to {abs(as_integers):.3g}. "
                    f"Trial {rival.number} has {abs(rival_as_integers):.3g} as integers."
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
        """The scores of the trial's Keras model and of its converted file, signed so that more is better."""
        if trial.number not in self._scores:
            [model] = self._composer.fits_of(trial)[:1]
            file = self.convert(trial, [model]).file
            assert file is not None
            self._scores[trial.number] = self._context.trainer.validate_file(model, file)
        return self._scores[trial.number]

    def _milliseconds(self, converted: Converted, models: Sequence[Trained]) -> float:
        """The file's time for one sample: the shorter of two, if the model was also timed before its refit.

        A refit changes only the weights, and whatever disturbs a timing can only lengthen it.
        """
        before_refit = self._converted.get(tuple(model.assignment.trial_id.removesuffix("-refit") for model in models))
        return min(each.footprint.milliseconds for each in (converted, before_refit) if each and each.footprint)
