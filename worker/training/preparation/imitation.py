"""Finds stock layers that do to a sample what the user's pipeline does when it is not training.

The pipeline is only run, never read. Each guess is fitted to its outputs, and kept only if it gives the same on real
samples. Between them they cover scaling, standardising, cropping, padding, any resizing filter and mixing of channels.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from math import prod

import keras
import numpy as np
from keras import layers

from cnntune.worker.training.export.frontend import AXIS_MATRIX
from cnntune.worker.training.tasks.base import Array

Prepare = Callable[[Array], Array]
Steps = list[keras.Layer]

_TOLERANCE = 2e-4
"""Of the outputs' range."""
_LONGEST_AXIS = 2048
_PROBED_AT_ONCE = 64


def imitate(prepare: Prepare, samples: Array) -> keras.Model | None:
    """None if no guess holds. `samples` are real ones."""
    samples = samples.astype(np.float32)
    made = prepare(samples)
    for steps in _guesses(prepare, samples, made):
        inputs = x = keras.Input(samples.shape[1:], name="sample")
        for layer in steps:
            x = layer(x)
        model = keras.Model(inputs, x, name="pipeline")
        if np.abs(np.asarray(model(samples)) - made).max() <= _TOLERANCE * np.ptp(made):
            return model
    return None


def _guesses(prepare: Prepare, samples: Array, made: Array) -> Iterator[Steps]:
    """The simplest first."""
    before, after = samples.shape[1:], made.shape[1:]
    shaping = None
    if prod(before) == prod(after):
        shaping = layers.Reshape(after)
    elif len(before) == len(after) == 3 and before[2] == after[2]:
        shaping = layers.Resizing(*after[:2])
    if shaping is not None:
        yield [shaping, _line_through(np.asarray(shaping(samples)), made)]
        each_alone = layers.LayerNormalization(list(range(1, made.ndim)), 1e-12, center=False, scale=False)
        yield [shaping, each_alone]
    if len(before) == len(after) and max(before) <= _LONGEST_AXIS:
        yield _matrix_for_each_axis(prepare, before, float(np.abs(samples).max()) or 1.0)


def _line_through(x: Array, y: Array) -> keras.Layer:
    """By least squares, for each channel."""
    x, y = (values.reshape(-1, values.shape[-1]).astype(np.float64) for values in (x, y))
    scale = ((x - x.mean(0)) * y).mean(0) / x.var(0).clip(1e-30)
    return layers.Rescaling(scale.tolist(), (y.mean(0) - scale * x.mean(0)).tolist())


def _matrix_for_each_axis(prepare: Prepare, shape: tuple[int, ...], level: float) -> Steps:
    """Supposes that f(x) = f(0) + x with a matrix applied along each axis.

    The probes are products of one random profile for each axis. With one profile replaced by a single peak, the line of
    outputs along that axis is a column of its matrix, times a constant. The constants cancel in the end.
    """
    random = np.random.default_rng(0)
    profiles = [random.uniform(0.5, 1, length) for length in shape]

    def probe(axis: int = -1, place: int = 0) -> Array:
        chosen = [np.arange(len(own)) == place if at == axis else own for at, own in enumerate(profiles)]
        return np.asarray(level * reduce(np.multiply.outer, chosen))

    offset, base = prepare(np.stack([np.zeros(shape), probe()]))
    peak = np.unravel_index(np.abs(base - offset).argmax(), base.shape)
    height = float((base - offset)[peak]) or 1.0
    steps: Steps = []
    for axis, length in enumerate(shape):
        line = (slice(None), *peak[:axis], slice(None), *peak[axis + 1 :])
        parts = np.array_split(np.arange(length), -(-length // _PROBED_AT_ONCE))
        matrix = np.concatenate(
            [(prepare(np.stack([probe(axis, at) for at in part])) - offset)[line] for part in parts]
        )
        steps += _along(axis, len(shape), matrix / height)
    return [*steps, layers.Rescaling(height / level, offset.reshape(-1, offset.shape[-1]).mean(0).tolist())]


def _along(axis: int, rank: int, matrix: Array) -> Steps:
    dense = layers.Dense(matrix.shape[1], use_bias=False, trainable=False, name=f"{AXIS_MATRIX}_{axis}")
    dense.build((None, len(matrix)))
    dense.set_weights([matrix])
    if axis == rank - 1:
        return [dense]
    swap = list(range(1, rank + 1))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    return [layers.Permute(swap), dense, layers.Permute(swap)]
