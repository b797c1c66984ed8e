"""Gradient descent on a head and on the blocks below it that are fine-tuned."""

import math
from copy import copy
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.spec.sections.recipe import Recipe
from cnntune.worker.contract import Arrays, OutOfMemoryError
from cnntune.worker.training.backbones.model import FeatureExtractor
from cnntune.worker.training.backbones.solving import Standardiser
from cnntune.worker.training.backbones.teacher import Teacher, blended
from cnntune.worker.training.backbones.tensors import Array
from cnntune.worker.training.data.augmentation import Augmenter, strengths
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.device import is_out_of_memory
from cnntune.worker.training.engines.fast.updates import make_optimizer, make_update, without_keras_counters
from cnntune.worker.training.sources.weights import name_arrays, named_arrays

_STANDARDISER_KEYS = ("mean", "spread")
"""The arrays of a head that are not trained."""
_HEAD_SCALE_BESIDE_LIVE_BLOCKS = 0.1
"""The head moves a tenth as fast as live blocks. It has thousands of inputs, so their rate would undo its solution."""
_MICRO_BATCH_SEED_SHIFT = 40
"""A micro-batch's offset goes into the seed above the bits of the step, so that no two share a dropout mask."""


class Descent:
    """Takes optimizer steps on the head and the tuned blocks, and holds their variables.

    The head's variables are its weights divided by `_head_scale`, which gives it a lower rate within one optimizer.
    """

    def __init__(
        self,
        extractor: FeatureExtractor,
        head: Arrays,
        dropout: float,
        recipe: Recipe,
        feed: Feed,
        teacher: Teacher | None = None,
    ) -> None:
        self._teacher = teacher
        self._extractor = extractor
        self._dropout = dropout
        self._recipe = recipe
        self._feed = feed
        self._standardise = Standardiser(*(head[name] for name in _STANDARDISER_KEYS))
        self._head_scale = _HEAD_SCALE_BESIDE_LIVE_BLOCKS if extractor.is_live else 1.0
        learned = sorted(head.keys() - set(_STANDARDISER_KEYS))
        self._head = {name: keras.Variable(head[name] / self._head_scale) for name in learned}
        self._variables = list(self._head.values())
        for tuned in extractor.tuned.values():
            self._variables += tuned.variables
        self._optimizer = make_optimizer(recipe.optimizer)
        self._update = make_update(self._optimizer, self._variables)
        self._strengths = strengths(recipe.augmentation)
        self._class_weights = feed.class_weights(recipe)
        self._task = copy(feed.task)
        self._task.focal_gamma = recipe.focal_gamma
        self.micro_batch_size = feed.epoch_samples
        self._gradients = tf.function(self._differentiate, reduce_retracing=True, autograph=False)
        self._apply = tf.function(self._apply_gradients, autograph=False)
        self._batch = tf.function(self._targets_and_augmentation, reduce_retracing=True, autograph=False)

    def step(self, rows: Array, factor: float, seed: Array) -> tuple[float, float]:
        """Trains on the samples at `rows`, and returns their summed loss and merit.

        `factor` multiplies the recipe's learning rate. `seed` holds the trial's seed, and the step's number from 0.
        """
        # Without augmentation the cached features serve, and the samples are not read.
        samples = self._feed.data.gather(rows) if self._strengths else None
        if self._teacher:
            labels = self._teacher.labels(rows)
            answers = self._teacher.answers(rows, self._mirrors(len(rows), seed))
        else:
            labels = self._feed.labels(rows)
            answers = None
        with tf.device("/CPU:0"):
            x, targets, weights = self._batch(samples, labels, answers, seed)
        return self._step(rows, (x, targets, weights / len(rows)), factor, seed)

    def step_on(self, batch: tuple[Any, Any, Any], factor: float, seed: Array) -> tuple[float, float]:
        """As `step`, for a batch from the user's pipeline: samples, targets, and each one's share of the loss."""
        return self._step(np.arange(len(batch[0])), batch, factor, seed)

    def _step(self, rows: Array, batch: tuple[Any, Any, Any], factor: float, seed: Array) -> tuple[float, float]:
        x, targets, shares = batch
        augmented = None if x is None else x.numpy()
        frozen = self._extractor.frozen_for_step(rows, augmented, self._mirrors(len(rows), seed))
        loss, merit, *gradients = self._summed_over_micro_batches(frozen, targets, shares, seed)
        settings = self._update.settings(self._optimizer, seed[1:], np.array([factor]))
        self._apply(gradients, np.hstack(settings).astype(np.float32))
        return float(loss) * len(rows), float(merit)

    def _mirrors(self, count: int, seed: Array) -> Array:
        """Which mirror image each sample of the step is shown as."""
        return np.random.default_rng(seed).integers(len(self._extractor.frozen), size=count)

    def head(self) -> Arrays:
        """The head's arrays as they stand."""
        return self._standardise._asdict() | {name: value.numpy() for name, value in self._scaled_head().items()}

    def state(self) -> Arrays:
        return name_arrays("state", [variable.numpy() for variable in self._all_variables()])

    def restore(self, state: Arrays) -> None:
        values = named_arrays("state", state)
        if len(values) > len(self._all_variables()):
            # Version 0.2.0 stored the state of Keras' own optimizer, after the weights.
            count = len(self._variables)
            values = [*values[:count], *without_keras_counters(self._optimizer, values[count:], count)]
        for variable, value in zip(self._all_variables(), values, strict=True):
            variable.assign(value)

    def _scaled_head(self) -> dict[str, Any]:
        return {name: variable.value * self._head_scale for name, variable in self._head.items()}

    def _all_variables(self) -> list[Any]:
        statistics = [each for blocks in self._extractor.tuned.values() for each in blocks.statistics]
        return [*self._variables, *self._update.variables, *statistics]

    def _targets_and_augmentation(self, x: Any, labels: Any, answers: Any, seed: Any) -> tuple[Any, Any, Any]:
        task = self._feed.task
        targets = task.targets(labels, self._recipe.label_smoothing)
        if answers is not None:
            targets = blended(targets, answers)
        weights = task.sample_weights(labels, self._class_weights)
        if x is None:
            return None, targets, weights
        values = {name: tf.constant(value, tf.float32) for name, value in self._strengths.items()}
        return Augmenter(values, seed, is_image=self._feed.info.kind != "audio")(x, targets, weights)

    def _summed_over_micro_batches(self, frozen: list[Any], targets: Any, shares: Any, seed: Array) -> list[Any]:
        """The loss, the merit and the gradients of a batch. The micro-batches are halved whenever memory runs out."""
        while True:
            try:
                sums: list[Any] = []
                for start in range(0, len(shares), self.micro_batch_size):
                    part = slice(start, start + self.micro_batch_size)
                    micro = [rows[part] for rows in frozen], targets[part], shares[part]
                    results = self._gradients(*micro, seed + np.array([0, start << _MICRO_BATCH_SEED_SHIFT]))
                    if sums:
                        results = list(map(tf.add, sums, results))
                    sums = results
                return sums
            except tf.errors.OpError as error:
                if not is_out_of_memory(error):
                    raise
            if self.micro_batch_size == 1:
                raise OutOfMemoryError("Not even one sample fits in memory. Lower `fine_tune` or the resolution.")
            self.micro_batch_size = math.ceil(self.micro_batch_size / 2)

    def _differentiate(self, frozen: list[Any], targets: Any, shares: Any, seed: Any) -> list[Any]:
        with tf.GradientTape() as tape:
            head = self._scaled_head()
            x = self._standardise(self._extractor.above(frozen, training=True))
            if "hidden_kernel" in head:
                x = tf.nn.relu(x @ head["hidden_kernel"] + head["hidden_bias"])
            if self._dropout:
                x = tf.nn.experimental.stateless_dropout(x, self._dropout, seed)
            scores = x @ head["kernel"] + head["bias"]
        loss, gradient = self._task.loss(scores, targets, shares)
        gradients = tape.gradient(scores, [variable.value for variable in self._variables], gradient)
        return [loss, self._task.summed_merit(scores, targets), *gradients]

    def _apply_gradients(self, gradients: list[Any], settings: Any) -> None:
        self._update.apply(gradients, tf.unstack(settings))
