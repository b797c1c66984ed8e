"""The trainer that runs trials on Keras."""

import gc
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from cnntune.dataset.packed.handover import Handover
from cnntune.dataset.packed.layout import TRAIN
from cnntune.dataset.packed.sample_record import SampleRecord
from cnntune.runtime.model_process import require_packages
from cnntune.spec.base import Params
from cnntune.spec.footprint import Footprint, ModelSize, Pace
from cnntune.spec.language.space import Space
from cnntune.spec.objectives import is_maximized
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.deploy import Deploy
from cnntune.spec.wire.reports import Evaluation
from cnntune.worker.contract import Arrays, Assignment, Monitor, OutOfMemoryError, Review, Selection, Trained, Workspace
from cnntune.worker.training import choosing, deploying, evaluation
from cnntune.worker.training.backbones import finder
from cnntune.worker.training.backbones.model import pretrained_at
from cnntune.worker.training.choosing import HeldOut
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.data.partition import Partition
from cnntune.worker.training.device import claim_device, forget_peak_memory, is_out_of_memory
from cnntune.worker.training.engines.base import VERDICTS, TrialSetup
from cnntune.worker.training.engines.cache import TraceCache
from cnntune.worker.training.engines.epoch_loop import VALIDATION_SCORES, EpochLoop
from cnntune.worker.training.engines.fallbacks import log_fallback
from cnntune.worker.training.engines.fast.engine import FastEngine
from cnntune.worker.training.engines.keras.engine import KerasEngine
from cnntune.worker.training.engines.selection import choose_engine
from cnntune.worker.training.engines.state import LoopState
from cnntune.worker.training.export.pace import runtime_pace
from cnntune.worker.training.export.saving import save_model
from cnntune.worker.training.preparation.piped_feed import PipedFeed
from cnntune.worker.training.preparation.pipeline import refusal
from cnntune.worker.training.preparation.prepared import NOT_IMITATED, Prepared, Preparer
from cnntune.worker.training.preparation.sizing import Sizer
from cnntune.worker.training.review import reviewing
from cnntune.worker.training.sources import source_for
from cnntune.worker.training.sources.network import Network

_OPEN_SETS = 2


class KerasTrainer:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.hardware = claim_device(workspace)
        self.device = self.hardware.name
        self._traces = TraceCache()
        self._preparer = Preparer(workspace)
        finder.use(workspace.weights)
        self._feeds: dict[Partition, dict[Partition, Feed]] = {}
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
    ) -> Selection | None:
        found: dict[int, HeldOut] = {}
        for place, fits in enumerate(candidates):
            if fits and not self._prepared(fits[0].assignment).is_repeatable and place:
                continue
            if held_out := list(filter(None, map(self._held_out, fits))):
                found[place], assignment = HeldOut.pooled(held_out), fits[0].assignment
            elif place == 0:
                return None
            # Models that take differently prepared samples cannot be averaged.
            if place == 0 and not self._prepared(assignment).is_repeatable:
                break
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
        members = [self._restore(each) for each in (Trained(assignment, weights), *others)]
        feed = self._feed(assignment)
        scored = evaluation.evaluate(members, thresholds or {}, feed, self._workspace) if evaluate else None
        self._workspace.show_life()
        save_model(members, assignment.plan, path)
        self._record([own.assignment for _, own in members], scored).add_to(path)
        test = scored.evaluation if scored else None
        if test and not members[0][1].is_repeatable:
            return test.model_copy(update={"warnings": (*test.warnings, NOT_IMITATED)})
        return test

    def review(self, winner: Trained, frozen: Assignment | None, keras_file: Path) -> Review:
        # A refit has the same features as its trial, and the split is the search's own.
        assignment = replace(winner.assignment, refit=False, fold=None)
        feed, curve = self._feed(assignment), None
        with ExitStack() as stack:
            if frozen:
                features = stack.enter_context(
                    reviewing.backbone_features(self._prepared(frozen), None, self._workspace)
                )
                curve = reviewing.curve_of(features, feed, assignment.plan.objective)
            own = stack.enter_context(self._head_input(Trained(assignment, winner.weights)))
            suspects = reviewing.suspects_of(own, feed) if own else ()
        handover = assignment.handover
        return Review(suspects, curve, reviewing.against_earlier(keras_file, handover, feed) if handover else None)

    def pace(self, deploy: Deploy) -> Pace:
        if deploy.format != "keras":
            require_packages(deploy.format)
        return runtime_pace(deploy, self._workspace.cache)

    def write_file(self, assignment: Assignment, keras_file: Path, out: Path) -> Footprint:
        return deploying.write_file(assignment.plan, keras_file, out, self._feed(assignment), self._workspace)

    def validate_file(self, trained: Trained, file: Path) -> tuple[float, float]:
        feed, held_out = self._feed(trained.assignment), self._held_out(trained)
        assert held_out is not None
        task, labels = feed.task, feed.labels(held_out.rows)
        name = task.known_metric(trained.assignment.plan.objective)
        sign = 1 if is_maximized(name) else -1
        both = task.scores(held_out.predictions), deploying.file_scores(file, feed, held_out.rows, self._workspace)
        own, of_file = (sign * task.reported(name, task.measure(name, scores, labels)) for scores in both)
        return own, of_file

    def evaluate_file(
        self, members: Sequence[Assignment], file: Path, thresholds: Mapping[str, float]
    ) -> Evaluation | None:
        return deploying.evaluate_file(file, members, thresholds, self._feed(members[0]), self._workspace)

    def discover_space(self, plan: SearchPlan) -> Space:
        return Sizer(self._workspace, plan).space()

    def measure(self, plan: SearchPlan, params: Params) -> ModelSize | None:
        return Sizer(self._workspace, plan).size(params)

    def _train(self, assignment: Assignment, checkpoint: Arrays | None, monitor: Monitor) -> bool:
        state = LoopState.from_arrays(checkpoint)
        started, prepared = time.perf_counter(), self._prepared(assignment)
        assignment = prepared.assignment
        setup = TrialSetup(assignment, checkpoint, prepared.feed, self._workspace, self._traces)
        if prepared.feed is not prepared.raw:
            setup.watch.seconds["tracing"] += time.perf_counter() - started
        with setup.watch("tracing"):
            _check_labels(setup)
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
            log_fallback("the `fast` engine", error)
        # `fast` is only a speed-up. If the fault is the model's, `keras` meets it again, and words it better.
        self._traces.clear()
        checkpoint = loop.checkpoint if loop else checkpoint
        setup = TrialSetup(assignment, checkpoint, setup.feed, self._workspace, self._traces)
        return EpochLoop(KerasEngine(setup), reason, LoopState.from_arrays(checkpoint), monitor).run()

    def _head_input(self, trained: Trained) -> AbstractContextManager[reviewing.HeadInput | None]:
        assignment = trained.assignment
        if pretrained_at(assignment.plan, assignment.params) and not assignment.plan.spec.has_pipeline:
            return reviewing.backbone_features(self._prepared(assignment), trained.weights, self._workspace)
        return nullcontext(reviewing.network_features(*self._restore(trained), self._workspace.show_life))

    def _record(self, members: Sequence[Assignment], scored: evaluation.Scored | None) -> SampleRecord:
        first, feeds = members[0], list(map(self._feed, members))
        digests = feeds[0].data.digests
        trained_on = [digests[feed.split.train] for feed in feeds]
        if first.handover and any(each.plan.has_parent(each.params) for each in members):
            earlier = Handover.read(first.handover)
            trained_on.append(earlier.digests[earlier.sides == TRAIN])
        answers = (scored.rows, scored.outputs) if scored else (np.empty(0, np.intp), np.empty(0))
        return SampleRecord(np.unique(np.concatenate(trained_on)), digests[feeds[0].split.validation], *answers)

    def _prepared(self, assignment: Assignment) -> Prepared:
        return self._preparer(assignment, self._feed(assignment))

    def _restore(self, trained: Trained) -> tuple[Network, Prepared]:
        self._workspace.show_life()
        prepared = self._prepared(trained.assignment)
        assignment, weights = prepared.assignment, trained.weights
        network = source_for(self._workspace, assignment.plan).build(assignment.params, assignment.seed, weights)
        network.load(weights)
        return network, prepared

    def _held_out(self, trained: Trained) -> HeldOut | None:
        feed, scores = self._feed(trained.assignment), trained.weights.get(VALIDATION_SCORES)
        rows = feed.split.validation
        if scores is None:
            network, prepared = self._restore(trained)
            if not network.takes_samples:
                return None
            scores = evaluation.predict(network, prepared, rows, self._workspace).scores
        return HeldOut(rows, feed.task.predictions(scores))

    def _feed(self, assignment: Assignment) -> Feed:
        partition = Partition.of(assignment)
        whole = replace(partition, fold=None, refit=False)
        feeds = self._feeds.pop(whole, {})
        self._feeds = dict([*self._feeds.items(), (whole, feeds)][-_OPEN_SETS:])
        if partition not in feeds:
            feeds[partition] = Feed(partition, self.hardware, next(iter(feeds.values()), None))
        return feeds[partition]


def _check_labels(setup: TrialSetup) -> None:
    has_rows = isinstance(setup.feed, PipedFeed) and setup.feed.has_target_rows
    if has_rows and setup.assignment.plan.source.is_code and setup.network.compilation.form == "numbers":
        raise refusal("It gives each label as a row, but the model's loss takes class numbers. Change one of them.")
