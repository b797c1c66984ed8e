"""The trainer that runs trials on Keras."""

import gc
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import tensorflow as tf

from cnntune.spec.base import Params
from cnntune.spec.language.space import Space
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sources import ModelSize
from cnntune.spec.wire.reports import Evaluation
from cnntune.worker.contract import Arrays, Assignment, Choice, Monitor, OutOfMemoryError, Trained, Workspace
from cnntune.worker.training import choosing, evaluation
from cnntune.worker.training.backbones import finder
from cnntune.worker.training.choosing import HeldOut
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.data.views import View
from cnntune.worker.training.device import claim_device, forget_peak_memory, is_out_of_memory
from cnntune.worker.training.engines.base import VERDICTS, TrialSetup
from cnntune.worker.training.engines.cache import TraceCache
from cnntune.worker.training.engines.epoch_loop import VALIDATION_SCORES, EpochLoop
from cnntune.worker.training.engines.fast.engine import FastEngine
from cnntune.worker.training.engines.keras.engine import KerasEngine
from cnntune.worker.training.engines.selection import choose_engine
from cnntune.worker.training.engines.state import LoopState
from cnntune.worker.training.export.parts import average
from cnntune.worker.training.export.saving import save_model
from cnntune.worker.training.sources import source_for
from cnntune.worker.training.sources.network import Network

_OPEN_SETS = 2


class KerasTrainer:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.hardware = claim_device(workspace)
        self.device = self.hardware.name
        self._traces = TraceCache()
        finder.use(workspace.weights)
        self._feeds: dict[View, dict[View, Feed]] = {}
        """The folds of each split data set stay open together."""
        # Spares each later collection a walk over TensorFlow's own objects.
        gc.freeze()

    def train(self, assignment: Assignment, state: Arrays | None, monitor: Monitor) -> bool:
        forget_peak_memory(self.hardware)
        try:
            return self._train(assignment, state, monitor)
        except (tf.errors.OpError, MemoryError, OutOfMemoryError) as error:
            if isinstance(error, tf.errors.OpError) and not is_out_of_memory(error):
                raise
            message = str(error) if isinstance(error, OutOfMemoryError) else "The model does not fit in memory."
        self._traces.clear()
        gc.collect()
        raise OutOfMemoryError(message)

    def choose(
        self, candidates: Iterable[Sequence[Trained]], allowed: Callable[[Sequence[int]], bool]
    ) -> Choice | None:
        found: dict[int, HeldOut] = {}
        for place, fits in enumerate(candidates):
            if held_out := list(filter(None, map(self._held_out, fits))):
                found[place], assignment = HeldOut.pooled(held_out), fits[0].assignment
            elif place == 0:
                return None
        feed, predictions = self._feed(assignment), {place: each.predictions for place, each in found.items()}
        return choosing.choose(predictions, feed.labels(found[0].rows), feed.task, assignment.plan, allowed)

    def export(
        self,
        assignment: Assignment,
        weights: Arrays,
        path: Path,
        *,
        evaluate: bool,
        others: Sequence[Trained] = (),
        thresholds: Mapping[str, float] | None = None,
    ) -> Evaluation | None:
        members = [(self._restore(each), each.assignment) for each in (Trained(assignment, weights), *others)]
        feed = self._feed(assignment) if evaluate else None
        test = evaluation.evaluate(members, thresholds or {}, feed, self._workspace) if feed else None
        self._workspace.show_life()
        networks, assignments = zip(*members, strict=True)
        save_model(average([each.serving() for each in networks]), assignment.plan.info, path, assignments, networks)
        return test

    def discover_space(self, plan: SearchPlan) -> Space:
        return source_for(self._workspace, plan).space()

    def measure(self, plan: SearchPlan, params: Params) -> ModelSize | None:
        return source_for(self._workspace, plan).size(params)

    def _train(self, assignment: Assignment, checkpoint: Arrays | None, monitor: Monitor) -> bool:
        state = LoopState.from_arrays(checkpoint)
        setup = TrialSetup(assignment, checkpoint, self._feed(assignment), self._workspace, self._traces)
        with setup.watch("tracing"):
            kind, reason = choose_engine(setup, state.engine)
        loop = None
        try:
            with setup.watch("tracing"):
                engine = kind(setup)
            loop = EpochLoop(engine, reason, state, monitor)
            return loop.run()
        except Exception as error:
            if kind is not FastEngine or isinstance(error, VERDICTS):
                raise
            reason = f"`fast` failed with {type(error).__name__}."
        # `fast` is only a speed-up. If the fault is the model's, `keras` meets it again, and words it better.
        self._traces.clear()
        checkpoint = loop.checkpoint if loop else checkpoint
        setup = TrialSetup(assignment, checkpoint, setup.feed, self._workspace, self._traces)
        return EpochLoop(KerasEngine(setup), reason, LoopState.from_arrays(checkpoint), monitor).run()

    def _restore(self, trained: Trained) -> Network:
        self._workspace.show_life()
        assignment, weights = trained.assignment, trained.weights
        network = source_for(self._workspace, assignment.plan).build(assignment.params, assignment.seed, weights)
        network.load(weights)
        return network

    def _held_out(self, trained: Trained) -> HeldOut | None:
        feed, scores = self._feed(trained.assignment), trained.weights.get(VALIDATION_SCORES)
        rows = feed.split.validation
        if scores is None:
            if not (network := self._restore(trained)).takes_samples:
                return None
            scores = evaluation.predict(network, feed, rows, trained.assignment, self._workspace).scores
        return HeldOut(rows, feed.task.predictions(scores))

    def _feed(self, assignment: Assignment) -> Feed:
        view = View.of(assignment)
        whole = replace(view, fold=None, refit=False)
        feeds = self._feeds.pop(whole, {})
        self._feeds = dict([*self._feeds.items(), (whole, feeds)][-_OPEN_SETS:])
        if view not in feeds:
            feeds[view] = Feed(view, self.hardware, next(iter(feeds.values()), None))
        return feeds[view]
