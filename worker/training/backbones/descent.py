"""Gradient descent on a head and on the blocks below it that are fine-tuned."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.spec.sections.recipe import Recipe
from cnntune.worker.contract import Arrays
from cnntune.worker.training.backbones.model import Body
from cnntune.worker.training.backbones.solving import Standardiser
from cnntune.worker.training.backbones.tensors import Array
from cnntune.worker.training.data.augmentation import Augmenter, strengths
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.engines.fast.updates import make_optimizer
from cnntune.worker.training.sources.weights import name_arrays, named_arrays

_FIXED = ("mean", "spread")


class Descent:
    def __init__(self, body: Body, head: Arrays, dropout: float, recipe: Recipe, feed: Feed) -> None:
        self._body, self._dropout, self._recipe, self._feed = body, dropout, recipe, feed
        self._standardise = Standardiser(*(head[name] for name in _FIXED))
        self._head = {name: keras.Variable(head[name]) for name in sorted(head) if name not in _FIXED}
        self._variables = [*self._head.values(), *(each for blocks in body.tuned.values() for each in blocks.variables)]
        self._optimizer = make_optimizer(recipe.optimizer)
        self._optimizer.build(self._variables)
        self._strengths = strengths(recipe.augmentation)
        self._class_weights = feed.class_weights(recipe)
        self._step = tf.function(self._descend, reduce_retracing=True, autograph=False)
        self._batch = tf.function(self._labelled, reduce_retracing=True, autograph=False)

    def step(self, rows: Array, rate: float, seed: Array) -> tuple[float, float]:
        """The batch's summed loss and merit. Frozen layers run again only on samples that augmentation changes."""
        samples = self._feed.data.gather(rows) if self._strengths else None
        with tf.device("/CPU:0"):
            x, targets, weights = self._batch(samples, self._feed.labels(rows), seed)
        frozen = [each.read(rows) if x is None else each.of(x.numpy()) for each in self._body.frozen]
        loss, merit = self._step(frozen, targets, weights, tf.constant(rate, tf.float32), seed)
        return float(loss) * len(rows), float(merit)

    def head(self) -> Arrays:
        return self._standardise._asdict() | {name: variable.numpy() for name, variable in self._head.items()}

    def state(self) -> Arrays:
        return name_arrays("state", [variable.numpy() for variable in self._all_variables()])

    def restore(self, state: Arrays) -> None:
        for variable, value in zip(self._all_variables(), named_arrays("state", state), strict=True):
            variable.assign(value)

    def _all_variables(self) -> list[Any]:
        return [*self._variables, *self._optimizer.variables]

    def _labelled(self, x: Any, labels: Any, seed: Any) -> tuple[Any, Any, Any]:
        task = self._feed.task
        targets = task.targets(labels, self._recipe.label_smoothing)
        weights = task.sample_weights(labels, self._class_weights)
        if x is None:
            return None, targets, weights
        values = {name: tf.constant(value, tf.float32) for name, value in self._strengths.items()}
        return Augmenter(values, seed, is_image=self._feed.info.kind != "audio")(x, targets, weights)

    def _descend(self, frozen: list[Any], targets: Any, weights: Any, rate: Any, seed: Any) -> tuple[Any, Any]:
        task, head = self._feed.task, {name: variable.value for name, variable in self._head.items()}
        with tf.GradientTape() as tape:
            x = self._standardise(self._body.above(frozen))
            if "hidden_kernel" in head:
                x = tf.nn.relu(x @ head["hidden_kernel"] + head["hidden_bias"])
            if self._dropout:
                x = tf.nn.experimental.stateless_dropout(x, self._dropout, seed)
            scores = x @ head["kernel"] + head["bias"]
        loss, gradient = task.loss(scores, targets, weights / tf.cast(tf.shape(weights)[0], np.float32))
        self._optimizer.learning_rate = rate
        gradients = tape.gradient(scores, [variable.value for variable in self._variables], gradient)
        self._optimizer.apply(gradients, self._variables)
        return loss, task.summed_merit(scores, targets)
