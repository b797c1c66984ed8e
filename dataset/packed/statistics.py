"""Measures the training samples of a split, for scaling a model's input and its targets."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from cnntune.dataset.context import Array
from cnntune.dataset.grouping.sketches import spaced_rows
from cnntune.spec.sections.dataset import DatasetInfo, Scaling, Statistics

Rows = Callable[[int, int], Array]
"""From a first row and a count to those rows of the packed samples."""

_BLOCKS = 64
"""A large set is read in this many places, spread evenly."""
_VALUES = 2**24
"""About how many values are read in all. More would give finer statistics, and take longer."""
_PIXEL_VALUES = 2**19
"""The same for pixels. They have a fixed scaling, so their statistics can be rougher."""
_CALMEST = 0.01
"""The share of the windows that may be calmer than `least_movement`."""
_LEAST_VARIANCE = 1e-60
"""A channel with less variance is constant."""


def measure(info: DatasetInfo, rows: Rows, y: Array, train: Array, offsets: Array | None = None) -> Statistics:
    """The statistics of the samples at `train`. `offsets` says where each sequence starts, if the rows are steps."""
    moments = _Moments()
    window_spreads = []
    for values in _training_blocks(info, rows, train, offsets):
        moments.add(values)
        if info.is_recorded and info.audio is None:
            window_spreads.append(_whole_windows(values, info).std(axis=1, dtype=np.float64))
    mean, variance = moments.result()

    scaling = info.scaling
    if info.kind != "images":
        scaling = _standardising(mean, variance)
    targets = np.empty((1, 0))
    if not info.rules.has_classes:
        targets = y[train]
    return Statistics(
        scaling=scaling,
        mean=_rounded(mean),
        variance=_rounded(variance),
        least_movement=_least_movement(window_spreads, variance),
        target_mean=tuple(targets.mean(0, np.float64).tolist()),
        target_spread=tuple(targets.std(0, np.float64).tolist()),
    )


def _training_blocks(info: DatasetInfo, rows: Rows, train: Array, offsets: Array | None) -> Iterator[Array]:
    """The training rows of up to `_BLOCKS` blocks of consecutive rows."""
    is_training = np.zeros(info.samples, bool)
    is_training[train] = True
    row_shape = info.shape
    if offsets is not None:
        is_training = is_training.repeat(np.diff(offsets))
        row_shape = info.shape[1:]
    most_values = _PIXEL_VALUES if info.kind == "images" else _VALUES
    block_rows = max(1, most_values // _BLOCKS // int(np.prod(row_shape)))
    blocks = np.unique(np.flatnonzero(is_training) // block_rows)
    for block in blocks[spaced_rows(len(blocks), _BLOCKS)].tolist():
        first = block * block_rows
        is_wanted = is_training[first : first + block_rows]
        yield rows(first, len(is_wanted))[is_wanted]


def with_inputs_like(info: DatasetInfo, samples: Array) -> DatasetInfo:
    """`info`, with the shape and the statistics of these training samples, and a scaling that standardises them."""
    moments = _Moments()
    moments.add(samples)
    mean, variance = moments.result()
    measured = {"mean": _rounded(mean), "variance": _rounded(variance), "scaling": _standardising(mean, variance)}
    return info.model_copy(update=measured | {"shape": samples.shape[1:], "dtype": "float32"})


def movement(spreads: Array, variance: Any) -> Array:
    """How much each window moves: the mean over its channels of their standard deviation, relative to the data set's.

    `spreads` has a row of standard deviations for each window, and `variance` is the data set's for each channel.
    """
    shares = spreads / np.sqrt(np.maximum(variance, _LEAST_VARIANCE))
    return np.asarray(shares.mean(axis=tuple(range(1, shares.ndim))))


def _least_movement(spreads: list[Array], variance: Array) -> float:
    if not any(map(len, spreads)):
        return 0.0
    movements = movement(np.concatenate(spreads), variance)
    return float(f"{np.quantile(movements, _CALMEST):.3g}")


def _whole_windows(rows: Array, info: DatasetInfo) -> Array:
    """Cuts the steps in `rows` into windows that do not overlap, and drops what is left over."""
    steps = rows.reshape(-1, *info.shape[1:])
    length = info.shape[0]
    return steps[: len(steps) // length * length].reshape(-1, *info.shape)


class _Moments:
    """The running mean and spread of each channel."""

    def __init__(self) -> None:
        self._count = 0
        self._origin: Any = None
        self._sum: Any = 0.0
        self._squares: Any = 0.0

    def add(self, values: Array) -> None:
        rows = values.reshape(-1, values.shape[-1])
        if self._origin is None:
            # Sums about a typical value keep their precision when the mean dwarfs the spread.
            self._origin = rows[0].astype(np.float64)
        centred = rows - self._origin
        self._sum += np.einsum("ij->j", centred)
        self._squares += np.einsum("ij,ij->j", centred, centred)
        self._count += len(rows)

    def result(self) -> tuple[Array, Array]:
        """The mean and the variance."""
        shift = self._sum / self._count
        return self._origin + shift, np.maximum(self._squares / self._count - shift**2, 0)


def _rounded(values: Array) -> tuple[float, ...]:
    return tuple(float(f"{value:.8g}") for value in values)


def _standardising(mean: Array, variance: Array) -> Scaling:
    """The scaling that gives each channel a mean of 0 and, unless it is constant, a variance of 1."""
    scale = 1 / np.sqrt(np.where(variance > _LEAST_VARIANCE, variance, 1))
    scales, offsets = _rounded(scale), _rounded(-mean * scale)
    if len(scales) == 1:
        return Scaling(scale=scales[0], offset=offsets[0])
    return Scaling(scale=scales, offset=offsets)
