"""Each trial as a KerasTuner trial: the spec's model is a HyperModel, and a Tuner runs the one assigned point."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import keras_tuner
from keras_tuner.src.engine.trial import Trial

from cnntune.spec.plan import SearchPlan
from cnntune.worker.contract import Assignment, Workspace
from cnntune.worker.training.sources.building import build_model, seeded, with_input_scaling
from cnntune.worker.training.sources.user_code.hypermodel import build_user_model

Fit = Callable[[Callable[[], keras.Model]], bool]
"""Trains the model that its argument builds. A resumed trial whose model is still at hand builds none."""


class SpecHyperModel(keras_tuner.HyperModel):
    def __init__(self, workspace: Workspace, plan: SearchPlan, seed: int) -> None:
        super().__init__(name="spec")
        self._workspace = workspace
        self._plan = plan
        self._seed = seed

    def build(self, hp: keras_tuner.HyperParameters) -> keras.Model:
        with seeded(self._seed):
            if self._plan.source.is_code:
                return with_input_scaling(build_user_model(self._workspace, self._plan, hp.values), self._plan)
            return build_model(self._plan.blueprint(hp.values))


class AssignedTuner(keras_tuner.Tuner):
    """The policy has chosen the point and SQL keeps the results, so this oracle is never asked and writes nothing."""

    def __init__(self, workspace: Workspace) -> None:
        oracle = keras_tuner.Oracle(keras_tuner.Objective("score", "max"))
        super().__init__(oracle, directory=str(workspace.cache), project_name="tuner")
        self._workspace = workspace

    def assign(self, assignment: Assignment) -> Trial:
        self.hypermodel = SpecHyperModel(self._workspace, assignment.plan, assignment.seed)
        hp = keras_tuner.HyperParameters()
        hp.values = dict(assignment.params)
        return Trial(hp, trial_id=assignment.trial_id)

    def run_trial(self, trial: Trial, fit: Fit) -> Any:
        return fit(partial(self.build, trial))

    def build(self, trial: Trial) -> keras.Model:
        return self.hypermodel.build(trial.hyperparameters)
