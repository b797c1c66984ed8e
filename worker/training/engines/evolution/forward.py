"""A whole population's pass through one Keras model, which is never changed.

P  individuals        N  samples        I, U  a Dense layer's inputs and units
genes    P x weights  each row holds the trainable variables, flattened, in the model's order
kernels  P x U x I    one layer's, cut from the genes and transposed
x        P x I x N    a layer's input. The first layer's is I x N, since all individuals share it.

Scores are P x outputs x N. The layers are narrow, so the samples go last, where vector instructions run along them.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import keras
import tensorflow as tf
from keras import activations, layers

from cnntune.worker.training.engines.fast.understanding import unknown_part
from cnntune.worker.training.sources.network import Network

Summary = Callable[[Any, Any], Any]
"""From the scores and the labels to what leaves the graph, with a first axis of individuals."""

_ELEMENTWISE = (
    activations.linear, activations.relu, activations.relu6, activations.leaky_relu, activations.elu, activations.selu,
    activations.gelu, activations.silu, activations.tanh, activations.sigmoid, activations.softplus,
)  # fmt: skip
"""These give the same whichever axis the samples lie on."""
_INDIVIDUALS_AT_ONCE = 4
"""For a model that is not a stack of Dense layers. More would keep more cores busy, and take more memory."""


@dataclass(frozen=True)
class _Dense:
    inputs: int
    units: int
    use_bias: bool
    activation: Callable[[Any], Any]


class PopulationPass:
    """Runs many individuals on the same samples: a stack of Dense layers for all at once, any other model in turn."""

    def __init__(self, network: Network) -> None:
        self.model = network.whole
        self._readout = network.readout
        self.keeps_output = network.compilation.loss is not None or network.compilation.has_metrics
        """Whether the model's plain output follows the scores, for the user's own loss or metrics."""
        self._front: list[keras.Layer] = []
        self._stack: tuple[_Dense, ...] = ()
        if not self.keeps_output:
            self._front, self._stack = _as_dense_stack(network)
        self.is_dense = bool(self._stack)
        self.floats_per_sample = sum(dense.units for dense in self._stack) or network.readout.width
        """How many values a call holds for each individual and sample."""

    def __call__(self, genes: Any, x: Any, labels: Any, summary: Summary, *, xla: bool) -> Any:
        if not self._stack:
            scores = tf.map_fn(lambda row: self._one(row, x), genes, parallel_iterations=_INDIVIDUALS_AT_ONCE)
            return summary(tf.transpose(scores, [0, 2, 1]), labels)
        for layer in self._front:
            x = layer(x, training=False)
        program = _dense_program(self._stack, self._readout.single_unit, summary, xla)
        return program(genes, tf.cast(x, tf.float32), labels)

    def _one(self, row: Any, x: Any) -> Any:
        """One individual's scores and, with `keeps_output`, its plain output after them."""
        shapes = [variable.shape for variable in self.model.trainable_variables]
        pieces = tf.split(row, [math.prod(shape) for shape in shapes])
        weights = [tf.reshape(piece, shape) for piece, shape in zip(pieces, shapes, strict=True)]
        fixed = [variable.value for variable in self.model.non_trainable_variables]
        value, _ = self.model.stateless_call(weights, fixed, x, training=False)
        scores = self._readout.scores(value)
        if self.keeps_output:
            return tf.concat([scores, tf.cast(value, tf.float32)], axis=1)
        return scores


@lru_cache(maxsize=32)
def _dense_program(stack: tuple[_Dense, ...], single_unit: bool, summary: Summary, xla: bool) -> Any:
    """A traced pass through `stack`. It is cached, so that later trials and attempts compile nothing."""

    def run(genes: Any, x: Any, labels: Any) -> Any:
        x = tf.transpose(x)
        start = 0
        for dense in stack:
            end = start + dense.inputs * dense.units
            kernels = tf.transpose(tf.reshape(genes[:, start:end], [-1, dense.inputs, dense.units]), [0, 2, 1])
            if x.shape.rank == 2:
                # Every individual has the same input, so the first layer is one large product.
                x = tf.reshape(tf.reshape(kernels, [-1, dense.inputs]) @ x, [-1, dense.units, tf.shape(x)[1]])
            else:
                x = kernels @ x
            start = end
            if dense.use_bias:
                start = end + dense.units
                x += genes[:, end:start, None]
            x = dense.activation(x)
        if single_unit:
            # One sigmoid unit is the second of two classes, against a logit of 0 for the first.
            x = tf.pad(x, [[0, 0], [1, 0], [0, 0]])
        return summary(x, labels)

    return tf.function(run, autograph=False, jit_compile=xla)


def _as_dense_stack(network: Network) -> tuple[list[keras.Layer], tuple[_Dense, ...]]:
    """The layers without trainable weights that come first, and the Dense layers after them up to the scores.

    Both are empty if the model has any other form.
    """
    # The first operation is the input.
    chain = getattr(network.whole, "operations", [])
    if not _is_chain(chain) or unknown_part(network):
        return [], ()
    front = list(itertools.takewhile(lambda layer: not layer.trainable_variables, chain[1:]))
    stack: list[_Dense] = []
    for layer in chain[1 + len(front) :]:
        if type(layer) is layers.Dense and layer.trainable and len(layer.input.shape) == 2 and not layer.lora_enabled:
            stack.append(_Dense(layer.input.shape[1], layer.units, layer.use_bias, layer.activation))
        elif type(layer) is layers.Activation and stack[-1].activation is activations.linear:
            stack[-1] = replace(stack[-1], activation=layer.activation)
        elif not stack or type(layer) not in (layers.Dropout, layers.Flatten):
            return [], ()
    if network.task.rules.has_classes:
        if not stack or stack[-1].activation is not network.readout.activation:
            return [], ()
        # A class's score is its logit.
        stack[-1] = replace(stack[-1], activation=activations.linear)
    if any(dense.activation not in _ELEMENTWISE for dense in stack):
        return [], ()
    return front, tuple(stack)


def _is_chain(operations: list[Any]) -> bool:
    return (
        len(operations) > 1
        and all(isinstance(each, keras.Layer) for each in operations)
        and all(after.input is before.output for before, after in itertools.pairwise(operations))
    )
