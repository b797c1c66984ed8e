"""The trainer that runs trials on Keras."""

import gc
from collections.abc import Callable
from pathlib import Path

import keras
import tensorflow as tf

from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.base import Params
from cnntune.spec.language.space import Space
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sources import ModelSize
from cnntune.spec.wire.reports import Evaluation
from cnntune.worker.contract import Arrays, Assignment, Monitor, OutOfMemoryError, Workspace
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.device import claim_device
from cnntune.worker.training.engines.evolution.trial import train_by_evolution
from cnntune.worker.training.engines.fast.engine import Fitting
from cnntune.worker.training.engines.fast.program import ProgramCache
from cnntune.worker.training.evaluation import evaluate_model
from cnntune.worker.training.export.saving import save_model
from cnntune.worker.training.sources.building import load_weights
from cnntune.worker.training.sources.user_code import hypermodel
from cnntune.worker.training.tuner import AssignedTuner

_OPEN_SETS = 2


class KerasTrainer:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._device = claim_device(workspace)
        self.device = self._device.name
        self._tuner = AssignedTuner(workspace)
        self._programs = ProgramCache()
        self._feeds: dict[tuple[Path, float, float, int], Feed] = {}
        # Spares each later collection a walk over TensorFlow's own objects.
        gc.freeze()

    def train(self, assignment: Assignment, state: Arrays | None, monitor: Monitor) -> bool:
        def fit(build: Callable[[], keras.Model]) -> bool:
            feed = self._feed(assignment)
            if assignment.plan.recipe(assignment.params).method == "genetic":
                return train_by_evolution(build(), assignment, feed, state, monitor, self._workspace)
            return Fitting(assignment, build, feed, self._programs, self._workspace.cache).run(state, monitor)

        try:
            return bool(self._tuner.run_trial(self._tuner.assign(assignment), fit))
        except (tf.errors.ResourceExhaustedError, MemoryError, OutOfMemoryError) as error:
            message = str(error) if isinstance(error, OutOfMemoryError) else "The model does not fit in memory."
        self._programs.clear()
        gc.collect()
        raise OutOfMemoryError(message)

    def export(self, assignment: Assignment, weights: Arrays, path: Path, *, evaluate: bool) -> Evaluation | None:
        plan, model = assignment.plan, self._tuner.build(self._tuner.assign(assignment))
        load_weights(model, weights)
        evaluation = None
        if evaluate:
            evaluation = evaluate_model(
                model, self._feed(assignment), plan.recipe(assignment.params), plan.objective, self._workspace
            )
        save_model(model, plan.info, path)
        return evaluation

    def discover_space(self, plan: SearchPlan) -> Space:
        return hypermodel.discover_space(self._workspace, plan)

    def measure(self, plan: SearchPlan, params: Params) -> ModelSize | None:
        return hypermodel.measure(self._workspace, plan, params)

    def _feed(self, assignment: Assignment) -> Feed:
        spec = assignment.plan.spec.dataset
        key = (assignment.data, spec.validation, spec.test, spec.seed)
        feed = self._feeds.pop(key, None) or Feed(PackedSet.open(assignment.data), spec, self._device)
        self._feeds = dict([*self._feeds.items(), (key, feed)][-_OPEN_SETS:])
        return feed
