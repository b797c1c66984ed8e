"""Sums up each sample in a few numbers, so that samples can be compared in bulk.

A sketch is the lowest frequencies of a sample's cosine transform (DCT-II): its coarse layout, whatever its size.

P    h x w  one plane of a sample
C_n  n x f  cosines: C_n[i, k] = cos(pi (i + 1/2) k / n) / n, for the f lowest frequencies k
S    f x f  the sketch, C_h' P C_w. S[0, 0] is the plane's mean.
"""

from functools import cache

import numpy as np

from cnntune.dataset.context import Array

COARSE = 8
FINE = 2 * COARSE
"""Frequencies along each axis: of the sketches that all samples get, and of those that confirm a copy."""
_LARGEST_SIDE = 64
"""Of a larger picture, only every few pixels are read."""
_BLOCK_VALUES = 2**18
"""Samples are converted to floats a block at a time, which keeps the work in the processor's cache."""
_TINY = 1e-12
"""The least divisor, for a vector or a frequency that is all zeros."""


def sketch(samples: Array, frequencies: int = COARSE, rows: Array | None = None) -> Array:
    """The sketches of all `samples`, or of those at `rows`, with shape (n, frequencies, frequencies)."""
    planes = _planes(samples)
    height, width = planes.shape[1:]
    down = _cosines(height, frequencies).T
    across = _cosines(width, frequencies)
    count = len(planes) if rows is None else len(rows)
    sketches = np.empty((count, frequencies, frequencies), np.float32)
    step = max(1, _BLOCK_VALUES // (height * width))
    for start in range(0, count, step):
        part = slice(start, start + step)
        block = planes[part] if rows is None else planes[rows[part]]
        lines = block.astype(np.float32).reshape(-1, width) @ across
        np.matmul(down, lines.reshape(len(block), height, frequencies), out=sketches[part])
    return sketches


def thumbnail(picture: Array) -> Array:
    """The smallest picture that has the same sketches as this one, with shape (FINE, FINE, 1)."""
    height, width, channels = picture.shape
    plane = picture[:, :, channels // 2].astype(np.float32)
    return np.asarray(_shrinking(height).T @ plane @ _shrinking(width))[..., None]


def likeness_vectors(sketches: Array) -> Array:
    """Unit vectors whose dot product says how alike two samples look, relative to the rest of the data set."""
    centred = sketches.reshape(len(sketches), -1) - sketches.mean(axis=0).ravel()
    # Each frequency is divided by the root of its spread. With no division, brightness alone would decide. Dividing by
    # the whole spread would give noise as much weight as the layout.
    spreads = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(centred))
    centred /= np.sqrt(spreads.clip(_TINY))
    return to_unit_length(centred)


def to_unit_length(vectors: Array) -> Array:
    """Scales each row to length 1, in place."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    vectors /= lengths.clip(_TINY)[:, None]
    return vectors


def spaced_rows(count: int, most: int) -> Array:
    """The indices of up to `most` of `count` rows, evenly spaced from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).astype(np.intp)


def _planes(samples: Array) -> Array:
    """One plane for each sample, without copying. Of a picture it is the middle channel, which is green in a photo."""
    if samples.ndim == 2:
        return samples[:, :, None]
    if samples.ndim == 3:
        return samples
    down, across = (max(1, side // _LARGEST_SIDE) for side in samples.shape[1:3])
    return samples[:, down // 2 :: down, across // 2 :: across, samples.shape[3] // 2]


@cache
def _cosines(length: int, frequencies: int) -> Array:
    """C_length. The frequencies that are too high for so few values get columns of zeros."""
    positions = np.arange(length)[:, None] + 0.5
    waves = np.arange(frequencies)
    cosines = np.cos(np.pi * positions * waves / length) / length
    cosines[:, length:] = 0
    return np.asarray(cosines, np.float32)


@cache
def _shrinking(length: int) -> Array:
    """C_length times the inverse of C_FINE: it takes so many values to FINE values with the same low frequencies."""
    smallest = _cosines(FINE, FINE)
    # The columns of cosines are orthogonal, so the inverse is the transpose over their squared lengths.
    return np.asarray(_cosines(length, FINE) @ (smallest / (smallest**2).sum(axis=0)).T)
