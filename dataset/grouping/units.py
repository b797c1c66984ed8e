"""Units: sets of samples that a split may not divide. Each sample's unit goes by the number of its first sample."""

import numpy as np

from cnntune.dataset.context import Array

_FEWEST_UNITS = 4
"""Two to train on, one to validate and one to test."""
_LARGEST_SHARE = 0.6
_COVERED_CLASSES = 0.8
"""The share of the classes that must lie in three units or more, so that each side can have some of them."""


def units_of(values: Array) -> Array:
    """Samples with equal values are one unit. A sample whose number is negative stands alone."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    if values.dtype.kind != "i":
        return np.asarray(first[inverse])
    return np.where(values < 0, np.arange(len(values)), first[inverse])


def join(units: Array, pairs: Array) -> Array:
    """Merges the units of each pair of samples."""
    while len(apart := pairs[units[pairs[:, 0]] != units[pairs[:, 1]]]):
        ends = np.sort(units[apart], axis=1)
        units = units.copy()
        np.minimum.at(units, ends[:, 1], ends[:, 0])
        while (units[units] != units).any():
            units = units[units]
    return units


def merge(units: Array, others: Array) -> Array:
    """The smallest units that divide neither kind."""
    return join(units, np.column_stack([np.arange(len(others)), others]))


def last_side(units: Array, sides: Array) -> Array:
    """For each sample, the most held-out side that its unit is on."""
    last = np.zeros(len(units), sides.dtype)
    np.maximum.at(last, units, sides)
    return last[units]


def can_split(units: Array, classes: Array) -> bool:
    """Whether whole units can make three sides that each hold nearly all classes."""
    sizes = np.bincount(units)
    if np.count_nonzero(sizes) < _FEWEST_UNITS or sizes.max() > _LARGEST_SHARE * len(units):
        return False
    class_sizes = np.bincount(classes)
    holdings = np.unique(classes.astype(np.int64) * len(sizes) + units) // len(sizes)
    is_covered = np.bincount(holdings, minlength=len(class_sizes)) >= np.minimum(class_sizes, 3)
    return bool(is_covered[class_sizes > 0].mean() >= _COVERED_CLASSES)
