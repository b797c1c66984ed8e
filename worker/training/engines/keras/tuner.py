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
    """A `HyperModel` of two functions: `build` gives the trial's model, and `fit` trains it with some callbacks."""

    def __init__(self, build: Callable[[], keras.Model], fit: Callable[[list[Any]], Metrics]) -> None:
        self._make = build
        self._train = fit
        super().__init__()

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        return self._make()

    def fit(self, hp: keras_tuner.HyperParameters, model: keras.Model, callbacks: list[Any]) -> Metrics:
        # KerasTuner's own callbacks would save each better epoch on this worker's disk, though the store has it.
        return self._train([each for each in callbacks if not type(each).__module__.startswith("keras_tuner.")])


class AssignedTuner(keras_tuner.Tuner):
    """A `Tuner` that only runs trials. The policy chooses points and SQL keeps results, so its oracle is never used."""

    def __init__(self, folder: Path, objective: keras_tuner.Objective) -> None:
        super().__init__(keras_tuner.Oracle(objective), directory=str(folder), project_name="tuner")

    def run_trial(self, trial: Any, hypermodel: TrialHyperModel, callbacks: list[Any]) -> Metrics:
        # The constructor would build the model once more, only to find a space that is known already.
        self.hypermodel = hypermodel
        [result] = super().run_trial(trial, callbacks=callbacks)
        return dict(result)

    def get_trial_dir(self, trial_id: str) -> str:
        """One folder for all trials, since nothing that is written there is read again."""
        return str(self.project_dir)


def run_trial(folder: Path, assignment: Assignment, hypermodel: TrialHyperModel, callbacks: list[Any]) -> Metrics:
    """Runs the trial, and returns what `hypermodel.fit` does.

    KerasTuner copies the callbacks, and gives a `TensorBoard` callback a folder for the trial.
    """
    hp = keras_tuner.HyperParameters()
    for name, value in assignment.params.items():
        if isinstance(value, int | float | str):
            hp.Fixed(name, value)
        else:
            hp.Fixed(name, json.dumps(value))
    plan = assignment.plan
    direction = "max" if plan.maximize else "min"
    tuner = AssignedTuner(folder, keras_tuner.Objective(plan.objective, direction))
    trial = keras_tuner.engine.trial.Trial(hp, trial_id=assignment.trial_id)
    return tuner.run_trial(trial, hypermodel, callbacks)
