"""The trainer that runs trials on Keras."""

import gc
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import tensorflow as tf

from cnntune.dataset.packed import decoded_cache
from cnntune.dataset.packed.handover import Handover
from cnntune.dataset.packed.layout import TRAIN
from cnntune.dataset.packed.picture_rows import Decoding, PictureRows
from cnntune.dataset.packed.sample_record import SampleRecord
from cnntune.runtime.hardware import usable_memory
from cnntune.runtime.model_process import require_packages
from cnntune.spec.base import Params
from cnntune.spec.footprint import Footprint, ModelSize, Pace
from cnntune.spec.language.space import Space
from cnntune.spec.objectives import is_maximized
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.deploy import Deploy
from cnntune.spec.wire.reports import Evaluation, Suspect
from cnntune.worker.contract import Arrays, Assignment, Monitor, OutOfMemoryError, Review, Selection, Trained, Workspace
from cnntune.worker.training import choosing, deploying, evaluation
from cnntune.worker.training.backbones import finder
from cnntune.worker.training.backbones.model import pretrained_at
from cnntune.worker.training.choosing import HeldOut
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.data.partition import Partition
from cnntune.worker.training.device import claim_device, forget_peak_memory, is_out_of_memory
from cnntune.worker.training.engines.base import FINAL_ERRORS, TrialSetup
from cnntune.worker.training.engines.cache import TraceCache
from cnntune.worker.training.engines.epoch_loop import VALIDATION_SCORES, EpochLoop
from cnntune.worker.training.engines.fallbacks import log_fallback
from cnntune.worker.training.engines.fast.engine import FastEngine
from cnntune.worker.training.engines.keras.engine import KerasEngine
from cnntune.worker.training.engines.selection import choose_engine
from cnntune.worker.training.engines.state import LoopState
from cnntune.worker.training.export.pace import runtime_pace
from cnntune.worker.training.export.saving import save_model
from cnntune.worker.training.internals.keras_tuner import supply_scikit_learn
from cnntune.worker.training.preparation.piped_feed import PipedFeed
from cnntune.worker.training.preparation.pipeline import refusal
from cnntune.worker.training.preparation.prepared import NOT_IMITATED, Prepared, Preparer
from cnntune.worker.training.preparation.sizing import Sizer
from cnntune.worker.training.review import reviewing
from cnntune.worker.training.sources import source_for
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.tasks.base import Array

_MOST_OPEN_SETS = 2
"""An open data set may hold its samples in memory. With two, a trainer can alternate between searches."""


class KerasTrainer:
    """The `Trainer` of `worker/contract.py`, which documents its methods. It keeps data and traces between trials."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.hardware = claim_device(workspace)
        self.device = self.hardware.name
        self._traces = TraceCache()
        self._preparer = Preparer(workspace)
        finder.use(workspace.weights)
        supply_scikit_learn()
        # Pictures that do not stay in memory are decoded about as fast as they are read from a disk.
        decoded_bytes = min(workspace.cache_bytes, usable_memory() / 2)
        PictureRows.decoding = Decoding(workspace.share.threads, workspace.cache / decoded_cache.FOLDER, decoded_bytes)
        self._feeds: dict[Partition, dict[Partition, Feed]] = {}
        """For each open split, least recently used first: the feeds of its folds and its refit."""
        # Spares each later collection a walk over TensorFlow's own objects.
        gc.freeze()

    def train(self, assignment: Assignment, state: Arrays | None, monitor: Monitor) -> bool:
        forget_peak_memory(self.hardware)
        try:
            return self._train(assignment, state, monitor)
        except OutOfMemoryError as error:
            message = str(error)
        except (tf.errors.OpError, MemoryError) as error:
            if isinstance(error, tf.errors.OpError) and not is_out_of_memory(error):
                raise
            message = "The model does not fit in memory."
        # Outside `except`, where the error's traceback does not keep the model alive.
        self._traces.clear()
        gc.collect()
        raise OutOfMemoryError(message)

    def choose(
        self, candidates: Iterable[Sequence[Trained]], allowed: Callable[[Sequence[int]], bool]
    ) -> Selection | None:
        remaining = iter(candidates)
        winner = next(remaining)
        of_winner = self._pooled_held_out(winner)
        if of_winner is None:
            return None
        assignment = winner[0].assignment
        predictions = {0: of_winner.predictions}
        # An ensemble takes raw samples, so each member's preparation has to be one that layers can repeat.
        if self._prepared(assignment).is_repeatable:
            for index, fits in enumerate(remaining, start=1):
                if not fits or not self._prepared(fits[0].assignment).is_repeatable:
                    continue
                if held_out := self._pooled_held_out(fits):
                    predictions[index] = held_out.predictions
        feed = self._feed(assignment)
        return choosing.choose(predictions, feed.labels(of_winner.rows), feed.task, assignment.plan, allowed)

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
        scored = None
        if evaluate:
            scored = evaluation.evaluate(members, thresholds or {}, feed, self._workspace)
        self._workspace.show_life()
        save_model(members, assignment.plan, path)
        self._sample_record([prepared.assignment for _, prepared in members], scored).add_to(path)
        if not scored:
            return None
        test = scored.evaluation
        _, first_prepared = members[0]
        if test and not first_prepared.is_repeatable:
            return test.model_copy(update={"warnings": (*test.warnings, NOT_IMITATED)})
        return test

    def review(self, winner: Trained, frozen: Assignment | None, keras_file: Path) -> Review:
        # A refit has the same features as its trial, and the split is the search's own.
        assignment = replace(winner.assignment, refit=False, fold=None)
        feed = self._feed(assignment)
        curve = comparison = None
        suspects: tuple[Suspect, ...] = ()
        with ExitStack() as stack:
            if frozen:
                features = stack.enter_context(
                    reviewing.backbone_features(self._prepared(frozen), None, self._workspace)
                )
                curve = reviewing.curve_of(features, feed, assignment.plan.objective)
            head_input = stack.enter_context(self._head_input(Trained(assignment, winner.weights)))
            if head_input:
                suspects = reviewing.suspects_of(head_input, feed)
        if assignment.handover:
            comparison = reviewing.against_earlier(keras_file, assignment.handover, feed)
        return Review(suspects, curve, comparison)

    def pace(self, deploy: Deploy) -> Pace:
        if deploy.format != "keras":
            require_packages(deploy.format)
        return runtime_pace(deploy, self._workspace.cache)

    def write_file(self, assignment: Assignment, keras_file: Path, out: Path) -> Footprint:
        return deploying.write_file(assignment.plan, keras_file, out, self._feed(assignment), self._workspace)

    def validate_file(self, trained: Trained, file: Path) -> tuple[float, float]:
        feed = self._feed(trained.assignment)
        held_out = self._held_out(trained)
        assert held_out is not None
        task = feed.task
        labels = feed.labels(held_out.rows)
        metric = task.known_metric(trained.assignment.plan.objective)

        def signed(scores: Array) -> float:
            value = task.reported(metric, task.measure(metric, scores, labels))
            return value if is_maximized(metric) else -value

        file_scores = deploying.file_scores(file, feed, held_out.rows, self._workspace)
        return signed(task.scores(held_out.predictions)), signed(file_scores)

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
        started = time.perf_counter()
        prepared = self._prepared(assignment)
        assignment = prepared.assignment
        setup = TrialSetup(assignment, checkpoint, prepared.feed, self._workspace, self._traces)
        if prepared.feed is not prepared.raw:
            setup.watch.seconds["tracing"] += time.perf_counter() - started
        with setup.watch("tracing"):
            _check_labels(setup)
            engine_class, reason = choose_engine(setup, state.engine)
        loop = None
        try:
            with setup.watch("tracing"):
                engine = engine_class(setup)
            loop = EpochLoop(engine, reason, state, monitor)
            return loop.run()
        except Exception as error:
            if engine_class is not FastEngine or isinstance(error, FINAL_ERRORS):
                raise
            reason = f"`fast` failed with {type(error).__name__}."
            log_fallback("the `fast` engine", error)
        # `fast` is only a speed-up. If the model is at fault, `keras` fails too, with a clearer message.
        self._traces.clear()
        if loop:
            checkpoint = loop.checkpoint
        setup = TrialSetup(assignment, checkpoint, setup.feed, self._workspace, self._traces)
        return EpochLoop(KerasEngine(setup), reason, LoopState.from_arrays(checkpoint), monitor).run()

    def _head_input(self, trained: Trained) -> AbstractContextManager[reviewing.HeadInput | None]:
        """The features that the model's output layer is given."""
        assignment = trained.assignment
        if pretrained_at(assignment.plan, assignment.params) and not assignment.plan.spec.has_pipeline:
            return reviewing.backbone_features(self._prepared(assignment), trained.weights, self._workspace)
        return nullcontext(reviewing.network_features(*self._restore(trained), self._workspace.show_life))

    def _sample_record(self, members: Sequence[Assignment], scored: evaluation.Scored | None) -> SampleRecord:
        """Which samples the members have trained and validated on, and their outputs for the scored ones."""
        feeds = [self._feed(member) for member in members]
        digests = feeds[0].data.digests
        trained_on = [digests[feed.split.train] for feed in feeds]
        handover = members[0].handover
        if handover and any(member.plan.has_parent(member.params) for member in members):
            earlier = Handover.read(handover)
            trained_on.append(earlier.digests[earlier.sides == TRAIN])
        if scored:
            rows, outputs = scored.rows, scored.outputs
        else:
            rows, outputs = np.empty(0, np.intp), np.empty(0)
        return SampleRecord(np.unique(np.concatenate(trained_on)), digests[feeds[0].split.validation], rows, outputs)

    def _prepared(self, assignment: Assignment) -> Prepared:
        return self._preparer(assignment, self._feed(assignment))

    def _restore(self, trained: Trained) -> tuple[Network, Prepared]:
        self._workspace.show_life()
        prepared = self._prepared(trained.assignment)
        assignment = prepared.assignment
        weights = trained.weights
        network = source_for(self._workspace, assignment.plan).build(assignment.params, assignment.seed, weights)
        network.load(weights)
        return network, prepared

    def _pooled_held_out(self, fits: Sequence[Trained]) -> HeldOut | None:
        """The validation predictions of one trial's folds and repeats, taken together."""
        found = [held_out for held_out in map(self._held_out, fits) if held_out]
        if not found:
            return None
        return HeldOut.pooled(found)

    def _held_out(self, trained: Trained) -> HeldOut | None:
        """A model's predictions for its validation samples. None if it cannot be run on samples."""
        feed = self._feed(trained.assignment)
        scores = trained.weights.get(VALIDATION_SCORES)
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
        # Putting it back makes it the most recently used.
        feeds = self._feeds.pop(whole, {})
        self._feeds[whole] = feeds
        if len(self._feeds) > _MOST_OPEN_SETS:
            del self._feeds[next(iter(self._feeds))]
        if partition not in feeds:
            sibling = next(iter(feeds.values()), None)
            feeds[partition] = Feed(partition, self.hardware, sibling)
        return feeds[partition]


def _check_labels(setup: TrialSetup) -> None:
    """Refuses a pipeline whose labels the hypermodel's loss cannot take."""
    has_rows = isinstance(setup.feed, PipedFeed) and setup.feed.has_target_rows
    if has_rows and setup.assignment.plan.source.is_code and setup.network.compilation.form == "numbers":
        raise refusal("It gives each label as a row, but the model's loss takes class numbers. Change one of them.")
