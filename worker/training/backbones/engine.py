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
from cnntune.worker.training.backbones.solving import Standardiser, blocks, solve
from cnntune.worker.training.backbones.teacher import Teacher
from cnntune.worker.training.backbones.tensors import Array
from cnntune.worker.training.engines.base import Engine, EpochControl, TrialSetup
from cnntune.worker.training.engines.choices import first_micro_batch
from cnntune.worker.training.engines.predictor import Prediction
from cnntune.worker.training.engines.schedule import rate_factors

_AUTO_BATCH = 32
_KEPT_VALUES = 64 << 20
"""Features up to this many values are read only once for solving."""
_MEASURED_SAMPLES = 2048
_PIPED_SAMPLES_MEASURED = 128
"""Their features are computed for that alone."""
_SOFTENING = 0.2
"""Live blocks soon leave the features that the head was solved on, and a sure head would then mislead them."""
_HEAD_KEYS = ("mean", "spread", "kernel", "bias", "hidden_kernel", "hidden_bias")


class BackboneEngine(Engine):
    name = "backbone"

    def __init__(self, setup: TrialSetup) -> None:
        super().__init__(setup)
        plan, params = setup.assignment.plan, setup.assignment.params
        model = pretrained_at(plan, params)
        assert model is not None
        self._model, self._feed, self._recipe = model, setup.feed, setup.recipe
        self._body = FeatureExtractor(plan, params, setup.feed, setup.workspace, setup.workspace.share.threads, None)
        self._rows = self._labelled_rows = rows_to_learn_from(setup.feed, model.head.share)
        self._teacher: Teacher | None = None
        unlabelled = setup.feed.data.unlabelled_rows
        # A solved head has no use for soft targets. It gains only the pictures that the teacher labels.
        if model.taught_by and (len(unlabelled) or not model.is_solved):
            self._teacher = Teacher(model.taught_by, model.head.mirrors[: 1 if model.is_solved else None], setup)
            self._rows = np.concatenate([self._labelled_rows, unlabelled])
        batch_size = self._recipe.batch_size
        self._batch_size = min(_AUTO_BATCH if batch_size == "auto" else batch_size, len(self._rows))
        self._head: Arrays = {}
        self._tuned_seconds = 0.0
        """For one prediction, as timed in the last validation."""
        self._descent: Descent | None = None

    def run(self, loop: EpochControl) -> None:
        with self._body.opened(), threadpool_limits(self.setup.workspace.share.threads, "blas"):
            with self.setup.watch("input_wait"):
                cached = self._rows[:0] if self._recipe.pipeline and self._model.is_solved else self._rows
                self._body.prepare(cached, self._feed.split.validation, loop.on_steps)
                if self._teacher:
                    self._teacher.study(self._labelled_rows, loop.on_steps)
            with self.setup.watch("compute"):
                stored = self.setup.checkpoint
                self._head = (
                    {key: stored[key] for key in _HEAD_KEYS if key in stored} if stored else self._first_head(loop)
                )
            if self._model.is_solved:
                self._report_solved(loop)
            else:
                self._descend(loop)

    def state(self) -> Arrays:
        return self._head | (self._descent.state() if self._descent else {})

    def weights(self) -> Arrays:
        return self._head | {key: value for each in self._body.tuned.values() for key, value in each.weights().items()}

    def profile(self) -> dict[str, Any]:
        milliseconds = 1000 * (self._body.frozen_seconds + self._tuned_seconds)
        return {
            "batch_size": 0 if self._model.is_solved else self._batch_size,
            "micro_batch_size": min(self._descent.micro_batch_size, self._batch_size) if self._descent else 0,
            "mixed_precision": self._body.frozen[0][0].bfloat16,
            "inference_ms": milliseconds or None,
        }

    def samples_trained(self, epochs: int) -> int:
        return epochs * len(self._rows)

    def _first_head(self, loop: EpochControl) -> Arrays:
        body, rows, task, units = self._body, self._rows, self._feed.task, self._model.head.units
        if not self._start_from_parent():
            body.adapt_statistics(rows, loop.show_life)
        # A head that descent goes on from is solved on the samples as they are: copies would only cost time.
        copies = body.copies if self._model.is_solved else 1
        read_rows = partial(body.read_copies if self._model.is_solved else body.read_plain, show_life=loop.show_life)
        if self._recipe.pipeline and self._model.is_solved:
            is_kept, (first, labels) = True, self._one_pass(loop)
        else:
            is_kept, labels = (
                len(rows) * copies * sum(body.widths) <= _KEPT_VALUES,
                (self._teacher or self._feed).labels(rows),
            )
            first = read_rows(rows if is_kept else rows[: _MEASURED_SAMPLES // copies])
        standardise = Standardiser.fit(first, body.widths)
        if units:
            random, sizes = np.random.default_rng(self.setup.assignment.seed), (first.shape[1], units)
            hidden = random.normal(0, sizes[0] ** -0.5, sizes).astype(np.float32)
            kernel, bias = np.zeros((units, task.info.outputs), np.float32), np.zeros(task.info.outputs, np.float32)
            bias += 0 if task.rules.has_classes else labels.mean(0)
            more = {"hidden_kernel": hidden, "hidden_bias": np.zeros(units, np.float32)}
            return standardise._asdict() | more | {"kernel": kernel, "bias": bias}

        def read(places: Array) -> Array:
            loop.show_life()
            return standardise(first[places] if is_kept else read_rows(rows[places[::copies] // copies]))

        places = np.arange(len(labels) * copies)
        weights, shrinkage = self._feed.class_weights(self._recipe), self._model.head.shrinkage
        kernel, bias, _ = solve(task.rules, read, places, labels.repeat(copies, axis=0), weights, shrinkage, copies)
        if body.is_live and task.rules.is_exclusive:
            kernel, bias = kernel * _SOFTENING, bias * _SOFTENING
        return standardise._asdict() | {"kernel": kernel, "bias": bias}

    def _start_from_parent(self) -> bool:
        """The tuned blocks take the earlier winner's weights. The head is solved anew, since the classes may differ."""
        parent, tuned = self.setup.parent_weights, self._body.tuned.values()
        if not parent or any(not each.weights().keys() <= parent.keys() for each in tuned):
            return False
        for each in tuned:
            each.load(parent)
        return True

    def _one_pass(self, loop: EpochControl) -> tuple[Array, Array]:
        """The features and the labels of one epoch of the user's pipeline."""
        features, answers = [], []
        plain = self._recipe.model_copy(update={"class_weights": "none"})
        for x, targets, _ in self._piped_batches(plain, 0):
            features.append(self._body.copies_of(x.numpy()))
            answers.append(targets.numpy())
            loop.show_life()
        labels, task = np.concatenate(answers), self._feed.task
        if task.rules.has_classes and not np.isin(labels, (0, 1)).all():
            mend = "Give model.head a `dropout`, or the backbone a `fine_tune`."
            raise FatalSearchError(f"training.pipeline: It blends labels, which a solved head cannot take. {mend}")
        return np.concatenate(features), labels.argmax(axis=1) if task.rules.is_exclusive else labels

    @property
    def _steps(self) -> int:
        """In one epoch."""
        samples = self._model.head.share * self._feed.epoch_samples if self._recipe.pipeline else len(self._rows)
        return math.ceil(samples / self._batch_size)

    def _piped_batches(self, recipe: Recipe, epoch: int) -> Iterator[Any]:
        batches = self._feed.training(recipe, self._batch_size, self.setup.assignment.seed % 2**63, epoch)
        return islice(batches, self._steps)

    def _report_solved(self, loop: EpochControl) -> None:
        with self.setup.watch("validation"):
            measured = _PIPED_SAMPLES_MEASURED if self._recipe.pipeline else _MEASURED_SAMPLES
            metrics = self._metrics(self._labelled_rows[:measured], "", loop) | self._validation(loop)
        loop.end_epoch(metrics)

    def _descend(self, loop: EpochControl) -> None:
        recipe, seed = self._recipe, self.setup.assignment.seed % 2**63
        self._descent = descent = Descent(
            self._body, self._head, self._model.head.dropout, recipe, self._feed, self._teacher
        )
        descent.micro_batch_size = first_micro_batch(self._batch_size, self._batch_size, self.setup.assignment)
        if self.setup.checkpoint:
            descent.restore(self.setup.checkpoint)
        while True:
            order = np.random.default_rng([seed, loop.epoch]).permutation(self._rows)
            batches = self._piped_batches(recipe, loop.epoch) if recipe.pipeline else blocks(order, self._batch_size)
            count, totals, seen = self._steps, np.zeros(2), 0
            steps = loop.epoch * count + np.arange(count)
            rates = rate_factors(recipe.schedule, steps, count, recipe.epochs) * loop.rate_scale
            started = time.perf_counter()
            for done, (step, rate) in enumerate(zip(steps, rates * recipe.optimizer.learning_rate, strict=True), 1):
                with self.setup.watch("input_wait"):
                    batch: Any = next(batches)
                with self.setup.watch("compute"):
                    take_step = descent.step_on if recipe.pipeline else descent.step
                    totals += take_step(batch, rate, np.array([seed, step], np.int64))
                seen += len(batch[0] if recipe.pipeline else batch)
                loop.check_loss(totals[0], seen, self._batch_size)
                loop.show_life(done, count, seen / (time.perf_counter() - started))
            self._head = descent.head()
            with self.setup.watch("validation"):
                metrics = {"loss": totals[0] / seen, self._feed.task.merit: totals[1] / seen} | self._validation(loop)
            loop.end_epoch(metrics)

    def _validation(self, loop: EpochControl) -> dict[str, float]:
        started, rows = time.perf_counter(), self._feed.split.validation
        metrics = self._metrics(rows, "val_", loop)
        if self._body.tuned:
            self._tuned_seconds = (time.perf_counter() - started) / len(rows)
        return metrics

    def _metrics(self, rows: Array, prefix: str, loop: EpochControl) -> dict[str, float]:
        scores, name = self._body.scores(self._head, rows, loop.show_life), self.setup.assignment.plan.objective
        self.setup.validation_scores = scores if prefix else None
        prediction = Prediction(self._feed.task, scores, self._feed.labels(rows), None, {}, 0.0, 0.0)
        return {prefix + key: value for key, value in prediction.metrics(name.removeprefix("val_")).items()}
