"""The trainer that runs trials on Keras."""

import gc
from pathlib import Path

import tensorflow as tf

from cnntune.spec.base import Params
from cnntune.spec.language.space import Space
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sources import ModelSize
from cnntune.spec.wire.reports import Evaluation
from cnntune.worker.contract import Arrays, Assignment, Monitor, OutOfMemoryError, Workspace
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.data.views import View
from cnntune.worker.training.device import claim_device
from cnntune.worker.training.engines.base import TrialSetup
from cnntune.worker.training.engines.cache import TraceCache
from cnntune.worker.training.engines.epoch_loop import EpochLoop
from cnntune.worker.training.engines.selection import choose_engine
from cnntune.worker.training.engines.state import LoopState
from cnntune.worker.training.evaluation import evaluate_network
from cnntune.worker.training.export.saving import save_model
from cnntune.worker.training.sources import source_for

_OPEN_SETS = 2


class KerasTrainer:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._device = claim_device(workspace)
        self.device = self._device.name
        self._traces = TraceCache()
        self._feeds: dict[View, Feed] = {}
        # Spares each later collection a walk over TensorFlow's own objects.
        gc.freeze()

    def train(self, assignment: Assignment, state: Arrays | None, monitor: Monitor) -> bool:
        try:
            return self._train(assignment, state, monitor)
        except (tf.errors.ResourceExhaustedError, MemoryError, OutOfMemoryError) as error:
            message = str(error) if isinstance(error, OutOfMemoryError) else "The model does not fit in memory."
        self._traces.clear()
        gc.collect()
        raise OutOfMemoryError(message)

    def export(self, assignment: Assignment, weights: Arrays, path: Path, *, evaluate: bool) -> Evaluation | None:
        network = source_for(self._workspace, assignment.plan).build(assignment.params, assignment.seed, weights)
        network.load(weights)
        evaluation = (
            evaluate_network(network, self._feed(assignment), assignment, self._workspace) if evaluate else None
        )
        self._workspace.show_life()
        save_model(network.serving(), assignment.plan.info, path, [assignment], [network])
        return evaluation

    def discover_space(self, plan: SearchPlan) -> Space:
        return source_for(self._workspace, plan).space()

    def measure(self, plan: SearchPlan, params: Params) -> ModelSize | None:
        return source_for(self._workspace, plan).size(params)

    def _train(self, assignment: Assignment, checkpoint: Arrays | None, monitor: Monitor) -> bool:
        state = LoopState.from_arrays(checkpoint)
        setup = TrialSetup(assignment, checkpoint, self._feed(assignment), self._workspace, self._traces)
        with setup.watch("tracing"):
            kind, reason = choose_engine(setup, state.engine)
            engine = kind(setup)
        return EpochLoop(engine, reason, state, monitor).run()

    def _feed(self, assignment: Assignment) -> Feed:
        view = View.of(assignment)
        feed = self._feeds.pop(view, None) or Feed(view, self._device)
        self._feeds = dict([*self._feeds.items(), (view, feed)][-_OPEN_SETS:])
        return feed
