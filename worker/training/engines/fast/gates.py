"""The activations that multiply x by a gate s(x). Their slope is s + x s'(x).

Keras writes them as several operations, whose gradients each read their own copy of the batch from memory. Here the
slope is worked out beside the output, while the batch is still in the cache, and only it is kept.
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from keras import activations

from cnntune.worker.training.internals.tensorflow import off_the_tape, with_gradient

raw = tf.raw_ops


def _hard_silu(x: Any) -> Any:
    """s = relu6(x + 3) / 6"""
    with off_the_tape():
        clipped = raw.Relu6(features=raw.AddV2(x=x, y=3.0))
        gate = raw.Mul(x=clipped, y=1 / 6)
    return _gated(x, gate, lambda: raw.Mul(x=raw.Relu6Grad(gradients=x, features=clipped), y=1 / 6))


def _silu(x: Any) -> Any:
    """s = sigmoid(x)"""
    with off_the_tape():
        gate = raw.Sigmoid(x=x)
    return _gated(x, gate, lambda: raw.SigmoidGrad(y=gate, dy=x))


def _gelu(x: Any) -> Any:
    """s is the normal distribution's share below x, and so s' is its density."""

    def x_times_density() -> Any:
        bell = raw.Exp(x=raw.Mul(x=raw.Square(x=x), y=-0.5))
        return raw.Mul(x=raw.Mul(x=bell, y=x), y=1 / math.sqrt(2 * math.pi))

    with off_the_tape():
        gate = raw.AddV2(x=raw.Mul(x=raw.Erf(x=raw.Mul(x=x, y=math.sqrt(0.5))), y=0.5), y=0.5)
    return _gated(x, gate, x_times_density)


def _gated(x: Any, gate: Any, x_times_gates_slope: Callable[[], Any]) -> Any:
    def backward(gradient: Any) -> list[Any]:
        # The slope does not wait for the gradient, so it runs during the forward pass.
        return [raw.Mul(x=gradient, y=raw.AddV2(x=x_times_gates_slope(), y=gate))]

    with off_the_tape():
        output = raw.Mul(x=x, y=gate)
    return with_gradient(output, [x], backward)


GATED: dict[Callable[..., Any], Callable[[Any], Any]] = {
    activations.hard_silu: _hard_silu,
    activations.silu: _silu,
    activations.gelu: _gelu,
}
"""What takes the place of Keras' activations, in float32."""
