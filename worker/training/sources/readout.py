"""How a model's output is read: as probabilities or logits, and for two classes from one unit or two."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf
from keras import activations, layers

from cnntune.worker.training.sources.structure import is_graph
from cnntune.worker.training.tasks.base import Array, Task

_SMALLEST_PROBABILITY = 1e-7
"""Keeps logarithms finite. Keras' own losses clip at the same value."""
_OPERATIONS = {activations.softmax: "Softmax", activations.sigmoid: "Sigmoid"}
"""The activations that give probabilities, each with the type of its operation in a TensorFlow graph."""
_PROBING_BIAS = 6.0
"""The standard deviation of the biases with which a model is probed, enough to push logits well outside 0 to 1."""
_ROUNDING_SLACK = 1e-3
"""How far above 1 a probability may come out."""


@dataclass(frozen=True)
class Readout:
    """Converts between a model's own output and the task's scores (logits) and predictions."""

    task: Task
    width: int
    """How many numbers the model gives for a sample."""
    probabilities: bool
    """Whether those are probabilities. Otherwise they are logits, or a regression's numbers."""
    last_activation: Callable[[Any], Any] | None
    """The activation of the model's last layer. None unless it is a stock softmax, sigmoid or linear one."""

    @classmethod
    def of(cls, model: keras.Model, task: Task, run: Callable[[], Any]) -> Self:
        """`run` gives the model's output on a few samples. It is called only if the last activation is unknown."""
        last = _last_activation(model)
        if last is None:
            width = run().shape[-1]
            probabilities = task.rules.has_classes and _stays_between_0_and_1(model, run)
        else:
            width = model.outputs[0].shape[-1]
            probabilities = task.rules.has_classes and last in _OPERATIONS
        return cls(task, width, probabilities, last)

    @property
    def single_unit(self) -> bool:
        """Whether one output stands for two classes."""
        return self.width < self.task.info.outputs

    @property
    def activation(self) -> Any:
        """What turns this model's logits into the task's predictions."""
        if self.single_unit:
            return activations.sigmoid
        return activations.get(self.task.rules.activation)

    def scores(self, output: Any, logits: Any = None) -> Any:
        """The task's scores for the model's output. Pass `logits`, the input of the last activation, if you have it."""
        if not self.probabilities:
            logits = output
        elif logits is None:
            logits = self._logits(output)
        if logits.dtype != tf.float32:
            logits = tf.cast(logits, tf.float32)
        if self.single_unit:
            # sigmoid(z) is the second value of softmax([0, z]).
            return tf.pad(logits, [[0, 0], [1, 0]])
        return logits

    def outputs(self, predictions: Array) -> Array:
        """What the model would have to give for these predictions, such as the mean of several."""
        if self.probabilities:
            return np.asarray(predictions[:, -self.width :], np.float32)
        logits = self.task.scores(predictions)
        if self.single_unit:
            logits = logits[:, 1:] - logits[:, :1]
        return np.asarray(logits, np.float32)

    def _logits(self, output: Any) -> Any:
        """Undoes the last activation: exactly in a traced graph, which holds its input, and else by a logarithm."""
        if tf.is_symbolic_tensor(output) and output.op.type == _OPERATIONS[self.activation]:
            return output.op.inputs[0]
        clipped = tf.clip_by_value(tf.cast(output, tf.float32), _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
        if self.activation is activations.sigmoid:
            return tf.math.log(clipped / (1 - clipped))
        return tf.math.log(clipped)

    def predictions(self, output: keras.KerasTensor) -> keras.KerasTensor:
        """Adds the stock layers that turn the output into a probability for each class or tag, or into the numbers."""
        if not self.probabilities and self.activation is not activations.linear:
            output = layers.Activation(self.activation, name="probabilities")(output)
        elif self.activation is activations.softmax and self.last_activation is not activations.softmax:
            # Probabilities from anything but a softmax need not add up to 1.
            output = output / keras.ops.sum(output, axis=-1, keepdims=True)
        if self.single_unit:
            other = layers.Rescaling(-1.0, 1.0, name="other_class")(output)
            return layers.Concatenate(name="both_classes")([other, output])
        return output


def _last_activation(model: keras.Model) -> Callable[[Any], Any] | None:
    """Softmax, sigmoid or linear, if the model ends in a stock layer with that activation. Otherwise None."""
    if not is_graph(model):
        return None
    last = model.layers[-1] if type(model) is keras.Sequential else model.operations[-1]
    if isinstance(last, keras.Model):
        return _last_activation(last)
    if type(last) is layers.Softmax:
        return activations.softmax  # type: ignore[no-any-return]
    if type(last) in (layers.Dense, layers.Activation) and last.activation in _OPERATIONS:
        return last.activation  # type: ignore[no-any-return]
    if type(last) is layers.Dense and last.activation is activations.linear:
        return activations.linear  # type: ignore[no-any-return]
    return None


def _stays_between_0_and_1(model: keras.Model, run: Callable[[], Any]) -> bool:
    """Whether the model's outputs look like probabilities.

    A fresh model's logits are small, and may all lie between 0 and 1 by chance. So it is also run with large random
    biases, or if it has none with a large random last weight, which drive logits out of that range.
    """
    weights = [weight for weight in model.trainable_weights if weight.ndim == 1] or model.trainable_weights[-1:]
    originals = [weight.numpy() for weight in weights]
    random = np.random.default_rng(0)
    large = [random.normal(0, _PROBING_BIAS, weight.shape) for weight in weights]
    negated = [-value for value in large]

    def assign(values: list[Any]) -> None:
        for weight, value in zip(weights, values, strict=True):
            weight.assign(value)

    try:
        for values in (large, negated, originals):
            assign(values)
            output = np.asarray(tf.cast(run(), tf.float32))
            if (output < 0).any() or (output > 1 + _ROUNDING_SLACK).any():
                return False
        return True
    finally:
        assign(originals)
