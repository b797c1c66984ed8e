"""Trains a pretrained model: solves its head on frozen features and, if the spec asks for more, descends from there."""

import math
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from cnntune.spec.sections.recipe import Recipe
from cnntune.worker.contract import Arrays, FatalSearchError
from cnntune.worker.training.backbones.descent import Descent
from cnntune.worker.training.backbones.model import FeatureExtractor, pretrained_at
from cnntune.worker.training.backbones.shares import rows_to_learn_from
from cnntune.worker.training.backbones.solving import MEASURED_SAMPLES, Read, Standardiser, blocks, solve
from cnntune.worker.training.backbones.teacher import Teacher
from cnntune.worker.training.backbones.tensors import Array
from cnntune.worker.training.engines.base import Engine, EpochControl, TrialSetup
from cnntune.worker.training.engines.choices import first_micro_batch
from cnntune.worker.training.engines.predictor import Prediction
from cnntune.worker.training.engines.schedule import rate_factors

_AUTO_BATCH = 32
"""What `batch_size: auto` means for a pretrained model."""
_KEPT_VALUES = 64 << 20
"""Features up to this many values, which is 256 MB, stay in memory for solving. More are read block by block."""
_SCORED_SAMPLES = 2048
"""How many training samples a solved head's training metrics are measured on."""
_SCORED_PIPED_SAMPLES = 128
"""The same with a user's pipeline. Those features are not cached, so each of these samples costs a forward pass."""
_SOFTENING = 0.2
"""Scales down a solved head above live blocks. Their features soon change, and a confident head would mislead them."""
_HEAD_KEYS = ("mean", "spread", "kernel", "bias", "hidden_kernel", "hidden_bias")
"""A head's arrays: the `Standardiser`, the output layer, and any hidden layer."""


class BackboneEngine(Engine):
    """The engine for `model.backbone`.

    It caches the frozen features and makes a first head. A solved head is then finished, and reports one epoch. With a
    hidden layer, dropout or fine-tuned blocks, `Descent` trains on from there.
    """

    name = "backbone"

    def __init__(self, setup: TrialSetup) -> None:
        super().__init__(setup)
        plan, params = setup.assignment.plan, setup.assignment.params
        model = pretrained_at(plan, params)
        assert model is not None
        self._model = model
        self._feed = setup.feed
        self._recipe = setup.recipe
        self._seed = setup.assignment.seed % 2**63
        """Within the range of TensorFlow's int64."""
        self._extractor = FeatureExtractor(
            plan, params, setup.feed, setup.workspace, setup.workspace.share.threads, None
        )
        self._rows = self._labelled_rows = rows_to_learn_from(setup.feed, model.head.share)
        self._teacher: Teacher | None = None
        unlabelled = setup.feed.data.unlabelled_rows
        # A solved head has no use for soft targets. It gains only the pictures that the teacher labels.
        if model.taught_by and (len(unlabelled) or not model.is_solved):
            mirrors = model.head.mirrors[:1] if model.is_solved else model.head.mirrors
            self._teacher = Teacher(model.taught_by, mirrors, setup)
            self._rows = np.concatenate([self._labelled_rows, unlabelled])
        batch_size = self._recipe.batch_size
        if batch_size == "auto":
            batch_size = _AUTO_BATCH
        self._batch_size = min(batch_size, len(self._rows))
        self._head: Arrays = {}
        self._tuned_seconds = 0.0
        """What the tuned blocks take for one prediction, as timed in the last validation."""
        self._descent: Descent | None = None

    def run(self, loop: EpochControl) -> None:
        with self._extractor.opened(), threadpool_limits(self.setup.workspace.share.threads, "blas"):
            with self.setup.watch("input_wait"):
                cached = self._rows[:0] if self._solves_on_pipeline else self._rows
                self._extractor.prepare(cached, self._feed.split.validation, loop.on_steps)
                if self._teacher:
                    self._teacher.study(self._labelled_rows, loop.on_steps)
            with self.setup.watch("compute"):
                if checkpoint := self.setup.checkpoint:
                    self._head = {key: checkpoint[key] for key in _HEAD_KEYS if key in checkpoint}
                else:
                    self._head = self._first_head(loop)
            if self._model.is_solved:
                self._report_solved(loop)
            else:
                self._descend(loop)

    def state(self) -> Arrays:
        if self._descent is None:
            return dict(self._head)
        return self._head | self._descent.state()

    def weights(self) -> Arrays:
        weights = dict(self._head)
        for tuned in self._extractor.tuned.values():
            weights |= tuned.weights()
        return weights

    def profile(self) -> dict[str, Any]:
        milliseconds = 1000 * (self._extractor.frozen_seconds + self._tuned_seconds)
        batch_size = 0 if self._model.is_solved else self._batch_size
        micro_batch_size = 0
        if self._descent:
            micro_batch_size = min(self._descent.micro_batch_size, self._batch_size)
        return {
            "batch_size": batch_size,
            "micro_batch_size": micro_batch_size,
            "mixed_precision": self._extractor.frozen[0][0].bfloat16,
            "inference_ms": milliseconds or None,
        }

    def samples_trained(self, epochs: int) -> int:
        return epochs * len(self._rows)

    @property
    def _solves_on_pipeline(self) -> bool:
        """Whether the head is solved on what the user's pipeline yields, in place of the cached features."""
        return bool(self._recipe.pipeline) and self._model.is_solved

    def _first_head(self, loop: EpochControl) -> Arrays:
        """The head before any descent: solved, unless it has a hidden layer."""
        extractor, rows = self._extractor, self._rows
        if not self._start_from_parent():
            extractor.adapt_statistics(rows, loop.show_life)
        if self._model.is_solved:
            copies = extractor.copies
            read_samples = partial(extractor.read_copies, show_life=loop.show_life)
        else:
            # Descent will show the head the mirror images, so solving on them too would only cost time.
            copies = 1
            read_samples = partial(extractor.read_plain, show_life=loop.show_life)

        if self._solves_on_pipeline:
            all_in_memory = True
            features, labels = self._one_pass(loop)
        else:
            all_in_memory = len(rows) * copies * sum(extractor.widths) <= _KEPT_VALUES
            labels = (self._teacher or self._feed).labels(rows)
            count = len(rows) if all_in_memory else MEASURED_SAMPLES // copies
            features = read_samples(rows[:count])
        standardise = Standardiser.fit(features, extractor.widths)
        if self._model.head.units:
            return standardise._asdict() | self._untrained_layers(features.shape[1], labels)

        def read(places: Array) -> Array:
            """Each sample has `copies` consecutive places."""
            loop.show_life()
            if all_in_memory:
                return standardise(features[places])
            return standardise(read_samples(rows[places[::copies] // copies]))

        return standardise._asdict() | self._solved_layer(read, labels, copies)

    def _solved_layer(self, read: Read, labels: Array, copies: int) -> Arrays:
        rules = self._feed.task.rules
        places = np.arange(len(labels) * copies)
        class_weights = self._feed.class_weights(self._recipe)
        shrinkage = self._model.head.shrinkage
        kernel, bias, _ = solve(rules, read, places, labels.repeat(copies, axis=0), class_weights, shrinkage, copies)
        if self._extractor.is_live and rules.is_exclusive:
            kernel, bias = kernel * _SOFTENING, bias * _SOFTENING
        return {"kernel": kernel, "bias": bias}

    def _untrained_layers(self, width: int, labels: Array) -> Arrays:
        """A random hidden layer (LeCun's initialisation), and an output layer that gives the same for every sample."""
        task, units = self._feed.task, self._model.head.units
        random = np.random.default_rng(self.setup.assignment.seed)
        bias = np.zeros(task.info.outputs, np.float32)
        if not task.rules.has_classes:
            bias += labels.mean(0)
        return {
            "hidden_kernel": random.normal(0, width**-0.5, (width, units)).astype(np.float32),
            "hidden_bias": np.zeros(units, np.float32),
            "kernel": np.zeros((units, task.info.outputs), np.float32),
            "bias": bias,
        }

    def _start_from_parent(self) -> bool:
        """Loads an earlier winner's tuned blocks, if it has them all. The head is not taken: the classes may differ."""
        parent, tuned = self.setup.parent_weights, self._extractor.tuned.values()
        if not parent or any(not each.weights().keys() <= parent.keys() for each in tuned):
            return False
        for each in tuned:
            each.load(parent)
        return True

    def _one_pass(self, loop: EpochControl) -> tuple[Array, Array]:
        """The features and the labels of one epoch of the user's pipeline."""
        features, targets = [], []
        unweighted = self._recipe.model_copy(update={"class_weights": "none"})
        for x, batch_targets, _ in self._piped_batches(unweighted, 0):
            features.append(self._extractor.copies_of(x.numpy()))
            targets.append(batch_targets.numpy())
            loop.show_life()
        labels = np.concatenate(targets)
        rules = self._feed.task.rules
        if rules.has_classes and not np.isin(labels, (0, 1)).all():
            mend = "Give model.head a `dropout`, or the backbone a `fine_tune`."
            raise FatalSearchError(f"training.pipeline: It blends labels, which a solved head cannot take. {mend}")
        if rules.is_exclusive:
            labels = labels.argmax(axis=1)
        return np.concatenate(features), labels

    @property
    def _steps_per_epoch(self) -> int:
        if self._recipe.pipeline:
            return math.ceil(self._model.head.share * self._feed.epoch_samples / self._batch_size)
        return math.ceil(len(self._rows) / self._batch_size)

    def _piped_batches(self, recipe: Recipe, epoch: int) -> Iterator[Any]:
        batches = self._feed.training(recipe, self._batch_size, self._seed, epoch)
        return islice(batches, self._steps_per_epoch)

    def _report_solved(self, loop: EpochControl) -> None:
        with self.setup.watch("validation"):
            count = _SCORED_PIPED_SAMPLES if self._recipe.pipeline else _SCORED_SAMPLES
            metrics = self._metrics(self._labelled_rows[:count], "", loop) | self._validation(loop)
        loop.end_epoch(metrics)

    def _descend(self, loop: EpochControl) -> None:
        """Trains epoch after epoch, until `loop` raises."""
        descent = Descent(
            self._extractor, self._head, self._model.head.dropout, self._recipe, self._feed, self._teacher
        )
        descent.micro_batch_size = first_micro_batch(self._batch_size, self._batch_size, self.setup.assignment)
        self._descent = descent
        if self.setup.checkpoint:
            descent.restore(self.setup.checkpoint)
        while True:
            metrics = self._train_epoch(descent, loop)
            self._head = descent.head()
            with self.setup.watch("validation"):
                metrics |= self._validation(loop)
            loop.end_epoch(metrics)

    def _train_epoch(self, descent: Descent, loop: EpochControl) -> dict[str, float]:
        """Returns the mean loss and merit of the epoch's samples."""
        recipe, step_count = self._recipe, self._steps_per_epoch
        if recipe.pipeline:
            batches = self._piped_batches(recipe, loop.epoch)
        else:
            order = np.random.default_rng([self._seed, loop.epoch]).permutation(self._rows)
            batches = blocks(order, self._batch_size)
        steps = loop.epoch * step_count + np.arange(step_count)
        factors = rate_factors(recipe.schedule, steps, step_count, recipe.epochs) * loop.rate_scale
        totals = np.zeros(2)
        seen = 0
        started = time.perf_counter()
        for done, (step, factor) in enumerate(zip(steps, factors, strict=True), 1):
            with self.setup.watch("input_wait"):
                batch = next(batches)
            with self.setup.watch("compute"):
                step_seed = np.array([self._seed, step], np.int64)
                if recipe.pipeline:
                    totals += descent.step_on(batch, factor, step_seed)
                    seen += len(batch[0])
                else:
                    totals += descent.step(batch, factor, step_seed)
                    seen += len(batch)
            loop.check_loss(totals[0], seen, self._batch_size)
            loop.show_life(done, step_count, seen / (time.perf_counter() - started))
        loss, merit = totals / seen
        return {"loss": loss, self._feed.task.merit: merit}

    def _validation(self, loop: EpochControl) -> dict[str, float]:
        started = time.perf_counter()
        rows = self._feed.split.validation
        metrics = self._metrics(rows, "val_", loop)
        if self._extractor.tuned:
            self._tuned_seconds = (time.perf_counter() - started) / len(rows)
        return metrics

    def _metrics(self, rows: Array, prefix: str, loop: EpochControl) -> dict[str, float]:
        """The head's metrics on those samples. `prefix` is "val_" for the validation side, and else empty."""
        scores = self._extractor.scores(self._head, rows, loop.show_life)
        objective = self.setup.assignment.plan.objective.removeprefix("val_")
        self.setup.validation_scores = scores if prefix else None
        prediction = Prediction(self._feed.task, scores, self._feed.labels(rows), None, {}, 0.0, 0.0)
        return {prefix + key: value for key, value in prediction.metrics(objective).items()}
