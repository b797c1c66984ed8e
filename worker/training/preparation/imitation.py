"""Finds stock layers that do to a sample what the user's pipeline does when it is not training.

The pipeline is only run, never read. Each guess is fitted to its outputs, and kept only if it gives the same on real
samples. Between them they cover scaling, standardising, cropping, padding, any resizing filter and mixing of channels.

The most general guess is that the pipeline f applies a matrix along each axis, as resizing and cropping do:

x    a sample with k axes                 M_a  the matrix of axis a: a row for each input position
g    f(x) - f(0), the linear part         p_a  a random positive vector as long as axis a
P    p_1 * ... * p_k (outer product)      h    the value of g(P) that is farthest from zero, at the position `peak`

g(P) is the outer product of the vectors p_a M_a. If p_a is replaced by the unit vector i, the line of outputs along
axis a through `peak` is row i of M_a, times a constant. Dividing each line by h, and multiplying by h once at the end,
cancels those constants.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from math import ceil, prod

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from cnntune.worker.training.export.frontend import AXIS_MATRIX
from cnntune.worker.training.tasks.base import Array

Prepare = Callable[[Array], Array]
Steps = list[keras.Layer]

_TOLERANCE = 2e-4
"""How far a guess may be from the pipeline, as a share of the range of the pipeline's outputs."""
_LONGEST_AXIS = 2048
"""No matrix is fitted to a longer axis: it takes a probe for each position, and its size grows with the square."""
_PROBED_AT_ONCE = 64
"""How many probes go through the pipeline in one call. It bounds the memory that they take."""


def imitate(prepare: Prepare, samples: Array) -> keras.Model | None:
    """A model of stock layers that does what `prepare` does to these real samples. None if no guess fits."""
    samples = samples.astype(np.float32)
    made = prepare(samples)
    # A GPU rounds the factors of a product to 11 bits, which alone can exceed the tolerance.
    with tf.device("/CPU:0"):
        for steps in _guesses(prepare, samples, made):
            inputs = x = keras.Input(samples.shape[1:], name="sample")
            for layer in steps:
                x = layer(x)
            model = keras.Model(inputs, x, name="pipeline")
            if np.abs(np.asarray(model(samples)) - made).max() <= _TOLERANCE * np.ptp(made):
                return model
    return None


def _guesses(prepare: Prepare, samples: Array, made: Array) -> Iterator[Steps]:
    """Stacks of layers that might turn `samples` into `made`, the simplest first."""
    before, after = samples.shape[1:], made.shape[1:]
    shaping = None
    if prod(before) == prod(after):
        shaping = layers.Reshape(after)
    elif len(before) == len(after) == 3 and before[2] == after[2]:
        shaping = layers.Resizing(*after[:2])
    if shaping is not None:
        yield [shaping, _line_through(np.asarray(shaping(samples)), made)]
        sample_axes = list(range(1, made.ndim))
        yield [shaping, layers.LayerNormalization(sample_axes, epsilon=1e-12, center=False, scale=False)]
    if len(before) == len(after) and max(before) <= _LONGEST_AXIS:
        yield _matrix_for_each_axis(prepare, before, float(np.abs(samples).max()) or 1.0)


def _line_through(x: Array, y: Array) -> keras.Layer:
    """The Rescaling that best turns `x` into `y`, by least squares for each channel."""
    x, y = (values.reshape(-1, values.shape[-1]).astype(np.float64) for values in (x, y))
    covariance = ((x - x.mean(0)) * y).mean(0)
    scale = covariance / x.var(0).clip(1e-30)
    offset = y.mean(0) - scale * x.mean(0)
    return layers.Rescaling(scale.tolist(), offset.tolist())


def _matrix_for_each_axis(prepare: Prepare, shape: tuple[int, ...], level: float) -> Steps:
    """Fits the matrices that the top of this file describes. The probes are scaled to `level`, like real samples."""
    random = np.random.default_rng(0)
    profiles = [random.uniform(0.5, 1, length) for length in shape]

    def probe(vectors: list[Array]) -> Array:
        return np.asarray(level * reduce(np.multiply.outer, vectors))

    def unit_probe(axis: int, position: int) -> Array:
        unit = np.arange(shape[axis]) == position
        return probe([*profiles[:axis], unit, *profiles[axis + 1 :]])

    offset, response = prepare(np.stack([np.zeros(shape), probe(profiles)]))
    linear_part = response - offset
    peak = np.unravel_index(np.abs(linear_part).argmax(), linear_part.shape)
    height = float(linear_part[peak]) or 1.0
    steps: Steps = []
    for axis, length in enumerate(shape):
        # The first slice is over the probes, and the second along this axis.
        line = (slice(None), *peak[:axis], slice(None), *peak[axis + 1 :])
        rows = []
        for positions in np.array_split(np.arange(length), ceil(length / _PROBED_AT_ONCE)):
            responses = prepare(np.stack([unit_probe(axis, position) for position in positions]))
            rows.append((responses - offset)[line])
        steps += _along(axis, len(shape), np.concatenate(rows) / height)
    channel_offsets = offset.reshape(-1, offset.shape[-1]).mean(0)
    return [*steps, layers.Rescaling(height / level, channel_offsets.tolist())]


def _along(axis: int, rank: int, matrix: Array) -> Steps:
    """Layers that apply `matrix` along one axis. Dense works on the last, so any other is swapped there and back."""
    dense = layers.Dense(matrix.shape[1], use_bias=False, trainable=False, name=f"{AXIS_MATRIX}_{axis}")
    dense.build((None, len(matrix)))
    dense.set_weights([matrix])
    if axis == rank - 1:
        return [dense]
    swap = list(range(1, rank + 1))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    return [layers.Permute(swap), dense, layers.Permute(swap)]
