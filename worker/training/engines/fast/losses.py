"""What is minimised. A loss judges a model's *scores*: its logits where it has them, else its plain output."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import activations
from numpy.typing import NDArray

from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.recipe import Recipe
from cnntune.worker.training.engines.fast.lowering import Deferred
from cnntune.worker.training.sources.building import compiled_metrics, leaves

_SMALLEST_PROBABILITY = 1e-7
_OWN_METRICS = ("accuracy", "acc", "mae")


def gives_probabilities(model: keras.Model) -> bool:
    last = next(layer for layer in reversed(list(leaves(model))) if not isinstance(layer, keras.layers.Flatten))
    if isinstance(last, keras.layers.Softmax):
        return True
    if getattr(last, "activation", None) in (activations.softmax, activations.sigmoid):
        return True
    loss = keras.tree.flatten(getattr(model, "loss", None))[0] if model.compiled else None
    return "crossentropy" in _name(loss) and not getattr(loss, "from_logits", False) and not hasattr(last, "units")


class Head:
    """How one model's output is read and judged."""

    def __init__(self, model: keras.Model, info: DatasetInfo, recipe: Recipe) -> None:
        self.is_classifier = info.task == "classification"
        self._model = model
        self._classes = info.outputs
        self._is_binary_unit = self.is_classifier and model.outputs[0].shape[-1] == 1
        self._gives_probabilities = self.is_classifier and gives_probabilities(model)
        needs_soft_targets = self.is_classifier and bool(recipe.label_smoothing or recipe.augmentation.mixup)
        self._own_loss = model.loss if model.compiled and not needs_soft_targets else None
        self._is_sparse = model.compiled and "sparse" in _name(keras.tree.flatten(model.loss)[0])
        self._metrics = None
        if any(metric not in _OWN_METRICS for metric in compiled_metrics(model)):
            self._metrics = model._compile_metrics
            targets = self._own_targets(tf.one_hot([0], info.outputs))
            self._metrics.build(targets, tf.zeros([1, *model.outputs[0].shape[1:]]))

    @property
    def needs_output(self) -> bool:
        """Whether the user's own loss or metrics read the model's plain output."""
        return self._own_loss is not None or self._metrics is not None

    def scores(self, output: Deferred) -> Any:
        """A logit for each class, or the predicted numbers."""
        if not self._gives_probabilities:
            logits = output.value
        elif output.activation is (activations.sigmoid if self._is_binary_unit else activations.softmax):
            logits = output.logits
        else:
            probabilities = tf.clip_by_value(output.value, _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
            logits = tf.math.log(probabilities / (1 - probabilities) if self._is_binary_unit else probabilities)
        return tf.pad(logits, [[0, 0], [1, 0]]) if self._is_binary_unit else logits

    def loss(self, output: Deferred, scores: Any, targets: Any, shares: Any) -> tuple[Any, Any, Any]:
        """The batch's loss; a tensor to take gradients from; and the loss's gradient there."""
        if self._metrics is not None:
            self._metrics.update_state(self._own_targets(targets), output.value)
        if self._own_loss is not None:
            weights = shares[:, 0] * tf.cast(tf.shape(shares)[0], tf.float32)
            loss = self._model._compile_loss(self._own_targets(targets), output.value, weights)
            return loss, loss, tf.ones_like(loss)
        if self.is_classifier:
            losses, gradient = tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=scores, labels=targets)
            return tf.reduce_sum(losses * tf.squeeze(shares, 1)), scores, gradient * shares
        errors = scores - targets
        gradient = errors * (shares * (2 / self._classes))
        return tf.reduce_sum(errors * gradient) / 2, scores, gradient

    def merit(self, scores: Any, targets: Any) -> Any:
        """The number of right answers, or the sum of the samples' mean absolute errors."""
        if self.is_classifier:
            return tf.reduce_sum(tf.cast(tf.equal(tf.argmax(scores, 1), tf.argmax(targets, 1)), tf.float32))
        return tf.reduce_sum(tf.abs(scores - targets)) / self._classes

    def take_own_metrics(self) -> dict[str, float]:
        """What the user's compiled metrics have seen since the last call."""
        if self._metrics is None:
            return {}
        results = {name: np.mean(value) for name, value in self._metrics.result().items()}
        self._metrics.reset_state()
        return {name: float(value) for name, value in results.items() if np.isfinite(value)}

    def judge_own(self, outputs: NDArray[Any], labels: NDArray[Any]) -> dict[str, float]:
        """The user's own loss and metrics over a whole split."""
        targets = self._own_targets(tf.one_hot(labels, self._classes) if self.is_classifier else tf.constant(labels))
        if self._metrics is not None:
            self._metrics.update_state(targets, outputs)
        metrics = self.take_own_metrics()
        if self._own_loss is not None:
            metrics["loss"] = float(self._model._compile_loss(targets, tf.constant(outputs)))
        return metrics

    def _own_targets(self, targets: Any) -> Any:
        if self._is_binary_unit:
            return targets[:, 1:]
        return tf.argmax(targets, 1, tf.int32) if self._is_sparse else targets


def _name(loss: Any) -> str:
    return str(loss if isinstance(loss, str) else getattr(loss, "__name__", type(loss).__name__)).lower()
