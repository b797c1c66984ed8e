"""Measures the training samples of a split, for scaling a model's input and its targets."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cnntune.dataset.context import Array
from cnntune.spec.sections.dataset import DatasetInfo, Scaling, Statistics

Rows = Callable[[int, int], Array]
"""From a first row and a count to those rows of the packed samples."""

_BLOCKS = 64
"""A large set is read in this many places, spread evenly."""
_VALUES = 2**24
_PIXEL_VALUES = 2**19
"""Pixels have a fixed scaling, so their statistics can be rougher."""
_CALMEST = 0.01
"""The share of the windows that may be calmer than `least_movement`."""


def measure(info: DatasetInfo, rows: Rows, y: Array, train: Array, offsets: Array | None = None) -> Statistics:
    """Of the samples at `train`. `offsets` says where each sequence starts, if the rows are steps."""
    is_training = np.zeros(info.samples, bool)
    is_training[train] = True
    if offsets is not None:
        is_training = is_training.repeat(np.diff(offsets))
    row_values = int(np.prod(info.shape if offsets is None else info.shape[1:]))
    size = max(1, (_PIXEL_VALUES if info.kind == "images" else _VALUES) // _BLOCKS // row_values)
    blocks = np.unique(np.flatnonzero(is_training) // size)
    moments, spreads = _Moments(), []
    for block in blocks[np.linspace(0, len(blocks) - 1, min(len(blocks), _BLOCKS)).astype(int)].tolist():
        wanted = is_training[block * size : (block + 1) * size]
        moments.add(values := rows(block * size, len(wanted))[wanted])
        if info.is_recorded and info.audio is None:
            spreads.append(_whole_windows(values, info).std(axis=1, dtype=np.float64))
    mean, variance = moments.result()
    targets = np.empty((1, 0)) if info.rules.has_classes else y[train]
    return Statistics(
        scaling=info.scaling if info.kind == "images" else _standardising(mean, variance),
        mean=_rounded(mean),
        variance=_rounded(variance),
        least_movement=_least_movement(spreads, variance),
        target_mean=tuple(targets.mean(0, np.float64).tolist()),
        target_spread=tuple(targets.std(0, np.float64).tolist()),
    )


def with_inputs_like(info: DatasetInfo, samples: Array) -> DatasetInfo:
    """`info`, with the shape and the statistics of these training samples. They are to be standardised."""
    moments = _Moments()
    moments.add(samples)
    mean, variance = moments.result()
    measured = {"mean": _rounded(mean), "variance": _rounded(variance), "scaling": _standardising(mean, variance)}
    return info.model_copy(update=measured | {"shape": samples.shape[1:], "dtype": "float32"})


def movement(spreads: Array, variance: Any) -> Array:
    """For each window, from the standard deviations of its channels: their mean share of those of all the data."""
    shares = spreads / np.sqrt(np.maximum(variance, 1e-60))
    return np.asarray(shares.mean(axis=tuple(range(1, shares.ndim))))


def _least_movement(spreads: list[Array], variance: Array) -> float:
    moved = movement(np.concatenate(spreads), variance) if spreads else np.empty(0)
    return float(f"{np.quantile(moved, _CALMEST):.3g}") if len(moved) else 0.0


def _whole_windows(rows: Array, info: DatasetInfo) -> Array:
    steps = rows.reshape(-1, *info.shape[1:])
    return steps[: len(steps) // info.shape[0] * info.shape[0]].reshape(-1, *info.shape)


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
    scale = 1 / np.sqrt(np.where(variance > 1e-60, variance, 1))
    scales, offsets = _rounded(scale), _rounded(-mean * scale)
    return Scaling(scale=scales, offset=offsets) if len(scales) > 1 else Scaling(scale=scales[0], offset=offsets[0])
