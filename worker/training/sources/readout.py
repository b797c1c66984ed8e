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
_OPERATIONS = {activations.softmax: "Softmax", activations.sigmoid: "Sigmoid"}
_PROBING_BIAS = 6.0


@dataclass(frozen=True)
class Readout:
    task: Task
    width: int
    """Of the model's output."""
    probabilities: bool
    last_activation: Callable[[Any], Any] | None
    """Where the model ends in a layer that tells."""

    @classmethod
    def of(cls, model: keras.Model, task: Task, run: Callable[[], Any]) -> Self:
        """`run` gives the model's output on a few samples. It is asked only where the last layer does not tell."""
        last = _last_activation(model)
        width = run().shape[-1] if last is None else model.outputs[0].shape[-1]
        if not task.rules.has_classes:
            return cls(task, width, False, last)
        return cls(task, width, _stays_between_0_and_1(model, run) if last is None else last in _OPERATIONS, last)

    @property
    def single_unit(self) -> bool:
        """One output stands for two classes."""
        return self.width < self.task.info.outputs

    @property
    def activation(self) -> Any:
        """What turns this model's logits into the task's predictions."""
        return activations.sigmoid if self.single_unit else activations.get(self.task.rules.activation)

    def scores(self, output: Any, logits: Any = None) -> Any:
        """`logits` is what `activation` made the output from, where the caller has that."""
        if not self.probabilities:
            logits = output
        elif logits is None:
            logits = self._logits(output)
        logits = logits if logits.dtype == tf.float32 else tf.cast(logits, tf.float32)
        return tf.pad(logits, [[0, 0], [1, 0]]) if self.single_unit else logits

    def outputs(self, predictions: Array) -> Array:
        """What the model would have to give for these predictions, such as the mean of several."""
        scores = self.task.scores(predictions)
        logits = scores[:, 1:] - scores[:, :1] if self.single_unit else scores
        return np.asarray(predictions[:, -self.width :] if self.probabilities else logits, np.float32)

    def _logits(self, output: Any) -> Any:
        if tf.is_symbolic_tensor(output) and output.op.type == _OPERATIONS[self.activation]:
            return output.op.inputs[0]
        clipped = tf.clip_by_value(tf.cast(output, tf.float32), _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY)
        return tf.math.log(clipped / (1 - clipped) if self.activation is activations.sigmoid else clipped)

    def predictions(self, output: keras.KerasTensor) -> keras.KerasTensor:
        """A probability for each class or tag, or the numbers, by stock layers alone."""
        if not self.probabilities and self.activation is not activations.linear:
            output = layers.Activation(self.activation, name="probabilities")(output)
        elif self.activation is activations.softmax and self.last_activation is not activations.softmax:
            output = output / keras.ops.sum(output, axis=-1, keepdims=True)
        if self.single_unit:
            return layers.Concatenate(name="both_classes")(
                [layers.Rescaling(-1.0, 1.0, name="other_class")(output), output]
            )
        return output


def _last_activation(model: keras.Model) -> Callable[[Any], Any] | None:
    """Softmax, sigmoid or linear, where a stock layer gives the model's output by it."""
    if not is_graph(model):
        return None
    last = model.layers[-1] if type(model) is keras.Sequential else model.operations[-1]
    if isinstance(last, keras.Model):
        return _last_activation(last)
    if type(last) is layers.Softmax:
        return activations.softmax  # type: ignore[no-any-return]
    if type(last) in (layers.Dense, layers.Activation) and last.activation in _OPERATIONS:
        return last.activation  # type: ignore[no-any-return]
    return last.activation if type(last) is layers.Dense and last.activation is activations.linear else None


def _stays_between_0_and_1(model: keras.Model, run: Callable[[], Any]) -> bool:
    """A fresh model's logits are small, and may all lie there by chance. With its weights pushed about, they do not."""
    weights = [weight for weight in model.trainable_weights if weight.ndim == 1] or model.trainable_weights[-1:]
    kept, random = [weight.numpy() for weight in weights], np.random.default_rng(0)
    pushes = [random.normal(0, _PROBING_BIAS, weight.shape) for weight in weights]
    try:
        for sign in (1, -1, 0):
            for weight, value, push in zip(weights, kept, pushes, strict=True):
                weight.assign(sign * push if sign else value)
            output = np.asarray(tf.cast(run(), tf.float32))
            if (output < 0).any() or (output > 1 + 1e-3).any():
                return False
        return True
    finally:
        for weight, value in zip(weights, kept, strict=True):
            weight.assign(value)
