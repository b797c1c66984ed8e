"""Sums up each sample in a few numbers, so that samples can be compared in bulk.

A sketch is the lowest frequencies of a sample's cosine transform: its coarse layout, whatever its size.
"""

from functools import cache

import numpy as np

from cnntune.dataset.context import Array

COARSE = 8
"""Frequencies along each axis."""
_LARGEST_SIDE = 64
"""Of a larger picture, only every few pixels are read."""
_BLOCK_VALUES = 2**18
"""Samples are converted to floats a block at a time, which keeps the work in the processor's cache."""


def sketch(samples: Array, frequencies: int = COARSE, rows: Array | None = None) -> Array:
    """(n, frequencies, frequencies) for all `samples`, or for those at `rows`. The first number is the mean level."""
    planes = _planes(samples)
    height, width = planes.shape[1:]
    down, across = _cosines(height, frequencies).T, _cosines(width, frequencies)
    count = len(planes) if rows is None else len(rows)
    sketches = np.empty((count, frequencies, frequencies), np.float32)
    step = max(1, _BLOCK_VALUES // (height * width))
    for start in range(0, count, step):
        block = planes[start : start + step] if rows is None else planes[rows[start : start + step]]
        lines = block.astype(np.float32).reshape(-1, width) @ across
        np.matmul(down, lines.reshape(len(block), height, frequencies), out=sketches[start : start + step])
    return sketches


def likeness_vectors(sketches: Array) -> Array:
    """Unit vectors whose dot product says how alike two samples look, beside the other samples."""
    centred = sketches.reshape(len(sketches), -1) - sketches.mean(axis=0).ravel()
    # Dividing by the whole spread would drown the layout in noise, and without it brightness alone would decide.
    return unit_length(centred / np.sqrt(centred.std(axis=0).clip(1e-12)))


def unit_length(vectors: Array) -> Array:
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return np.asarray(vectors / lengths.clip(1e-12)[:, None])


def _planes(samples: Array) -> Array:
    """A view with one plane for each sample: of a picture, its middle channel, which is green in a photo."""
    if samples.ndim == 2:
        return samples[:, :, None]
    if samples.ndim == 3:
        return samples
    down, across = (max(1, side // _LARGEST_SIDE) for side in samples.shape[1:3])
    return samples[:, down // 2 :: down, across // 2 :: across, samples.shape[3] // 2]


@cache
def _cosines(length: int, frequencies: int) -> Array:
    """A column for each frequency. Those that `length` values cannot hold are zero."""
    positions, waves = np.arange(length)[:, None] + 0.5, np.arange(frequencies)
    return np.asarray(np.cos(np.pi * positions * waves / length) * (waves < length) / length, np.float32)
