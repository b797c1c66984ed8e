"""Runs one assigned trial through KerasTuner's `Tuner.run_trial`, which builds and fits a `HyperModel`."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import keras_tuner

from cnntune.worker.contract import Assignment

Metrics = dict[str, float]


class TrialHyperModel(keras_tuner.HyperModel):
    """`build` makes the trial's model, and `fit` trains it with the callbacks that it is given."""

    def __init__(self, build: Callable[[], keras.Model], fit: Callable[[list[Any]], Metrics]) -> None:
        self._make, self._train = build, fit
        super().__init__()

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        return self._make()

    def fit(self, hp: keras_tuner.HyperParameters, model: keras.Model, callbacks: list[Any]) -> Metrics:
        # KerasTuner's own callbacks would write each better epoch to this worker's disk. The store has those.
        return self._train([each for each in callbacks if not type(each).__module__.startswith("keras_tuner.")])


class AssignedTuner(keras_tuner.Tuner):
    """The policy has chosen the point and SQL keeps the results, so the oracle is never asked and writes nothing."""

    def __init__(self, folder: Path, objective: keras_tuner.Objective) -> None:
        super().__init__(keras_tuner.Oracle(objective), directory=str(folder), project_name="tuner")

    def run_trial(self, trial: Any, hypermodel: TrialHyperModel, callbacks: list[Any]) -> Metrics:
        # Given to the constructor, it would be built once more, only to find a space that is known already.
        self.hypermodel = hypermodel
        [result] = super().run_trial(trial, callbacks=callbacks)
        return dict(result)

    def get_trial_dir(self, trial_id: str) -> str:
        """Nothing that is written there is read again."""
        return str(self.project_dir)


def run_trial(folder: Path, assignment: Assignment, hypermodel: TrialHyperModel, callbacks: list[Any]) -> Metrics:
    """What `fit` reports. KerasTuner copies the callbacks, and gives a `TensorBoard` one the trial's own folder."""
    plan, hp = assignment.plan, keras_tuner.HyperParameters()
    for name, value in assignment.params.items():
        hp.Fixed(name, value if isinstance(value, int | float | str) else json.dumps(value))
    tuner = AssignedTuner(folder, keras_tuner.Objective(plan.objective, "max" if plan.maximize else "min"))
    return tuner.run_trial(keras_tuner.engine.trial.Trial(hp, trial_id=assignment.trial_id), hypermodel, callbacks)
