"""Dropout that depends only on a seed, so that it needs no state and does not depend on what ran before.

A seed is a pair of int64. The second number counts the trial's steps. To the first, each dropout layer and each
micro-batch adds an offset in bits of its own, so that no two of them draw the same mask.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from cnntune.worker.training.engines.fast.kernels import cast
from cnntune.worker.training.internals.tensorflow import off_the_tape, with_gradient

raw = tf.raw_ops

_LAYER_SEED_STRIDE = 1 << 40
_ODD_MIXER = 0x61C88647
"""The multiplier of Fibonacci hashing. It spreads a small difference over all 32 bits."""
_INT16_VALUES = 1 << 16


class Noise:
    """The dropout of one training pass. The rates are tensors, so that other rates need no new trace."""

    def __init__(self, seed: Any, layers: Sequence[keras.Layer], rates: Sequence[Any], *, xla: bool) -> None:
        self._seed = seed
        self._xla = xla
        self._rates = {id(layer): (index, rate) for index, (layer, rate) in enumerate(zip(layers, rates, strict=True))}

    def covers(self, layer: keras.Layer) -> bool:
        return id(layer) in self._rates

    def drop(self, layer: keras.Layer, x: Any) -> Any:
        index, rate = self._rates[id(layer)]
        with off_the_tape():
            draws = _random_int16s(x, self._seed_of(index))
            # The share `rate` of all int16 values lies below this.
            threshold = tf.cast(rate * _INT16_VALUES - _INT16_VALUES // 2, tf.int16)
            kept = raw.GreaterEqual(x=draws, y=threshold)
            mask = raw.Mul(x=tf.cast(kept, x.dtype), y=cast(1 / (1 - rate), x.dtype))
            output = raw.Mul(x=x, y=mask)
        return with_gradient(output, [x], lambda gradient: [raw.Mul(x=gradient, y=mask)])

    def _seed_of(self, layer_index: int) -> Any:
        seed = self._seed
        if layer_index:
            seed = raw.AddV2(x=seed, y=tf.constant([layer_index * _LAYER_SEED_STRIDE, 0], tf.int64))
        if self._xla:
            # XLA takes only 32-bit seeds, so each number's halves are folded together.
            seed = tf.cast(seed + tf.bitwise.right_shift(seed, 32) * _ODD_MIXER, tf.int32)
        return seed


NO_DROPOUT = Noise(None, (), (), xla=False)
"""For the training pass of a model that has no dropout."""


def _random_int16s(x: Any, seed: Any) -> Any:
    """One for each value of `x`, two from each random int32. Random bits are what dropout costs, and 16 are enough."""
    size = raw.Size(input=x)
    words = raw.StatelessRandomUniformFullInt(shape=[(size + 1) // 2], seed=seed, dtype=tf.int32)
    draws = raw.Reshape(tensor=raw.Bitcast(input=words, type=tf.int16), shape=[-1])
    # Only a sample of an odd size can leave one over.
    if math.prod(x.shape[1:]) % 2:
        draws = draws[:size]
    return raw.Reshape(tensor=draws, shape=[-1, *x.shape[1:]])
