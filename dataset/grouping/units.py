"""Units: sets of samples that a split may not divide.

An array of units has one number for each sample: the index of the first sample of its unit. So [0, 0, 2, 0] puts
samples 0, 1 and 3 in one unit, and sample 2 in another. It is a union-find forest with every path compressed.
"""

import numpy as np

from cnntune.dataset.context import Array
from cnntune.dataset.packed.layout import SIDE_NAMES

_FEWEST_UNITS = 4
"""Two to train on, one to validate and one to test."""
_LARGEST_SHARE = 0.6
"""Of the samples, in one unit. A larger unit leaves the sides far from their shares."""
_COVERED_CLASSES = 0.8
"""The share of the classes that must lie in three units or more, so that each side can have some of them."""


def units_of(values: Array) -> Array:
    """Makes one unit of the samples with equal values. A sample whose value is a negative integer stands alone."""
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    if values.dtype.kind != "i":
        return np.asarray(first[inverse])
    return np.where(values < 0, np.arange(len(values)), first[inverse])


def count_units(units: Array) -> int:
    return int(np.count_nonzero(units == np.arange(len(units))))


def no_pairs() -> Array:
    """An empty array of pairs of samples."""
    return np.empty((0, 2), np.intp)


def as_pairs(units: Array) -> Array:
    """Pairs each sample with the first of its unit."""
    return np.column_stack([np.arange(len(units)), units])


def join(units: Array, pairs: Array) -> Array:
    """Merges the units of each pair of samples."""
    while True:
        apart = pairs[units[pairs[:, 0]] != units[pairs[:, 1]]]
        if not len(apart):
            return units
        earlier, later = np.sort(units[apart], axis=1).T
        units = units.copy()
        # Point the later unit at the earlier one, and then follow the pointers until each ends at a first sample.
        np.minimum.at(units, later, earlier)
        while (units[units] != units).any():
            units = units[units]


def merge(units: Array, others: Array) -> Array:
    """The smallest units that divide none of `units` and none of `others`."""
    return join(units, as_pairs(others))


def most_held_out_side(units: Array, sides: Array) -> Array:
    """For each sample, the last of train, validation and test on which its unit has a sample."""
    last = np.zeros(len(units), sides.dtype)
    np.maximum.at(last, units, sides)
    return last[units]


def can_split(units: Array, classes: Array) -> bool:
    """Whether whole units can make three sides that each hold nearly all classes."""
    sizes = np.bincount(units)
    if np.count_nonzero(sizes) < _FEWEST_UNITS or sizes.max() > _LARGEST_SHARE * len(units):
        return False
    class_sizes = np.bincount(classes)
    # One number for each pair of a class and a unit that occurs.
    pairs = np.unique(classes.astype(np.int64) * len(sizes) + units)
    units_by_class = np.bincount(pairs // len(sizes), minlength=len(class_sizes))
    is_covered = units_by_class >= np.minimum(class_sizes, len(SIDE_NAMES))
    return bool(is_covered[class_sizes > 0].mean() >= _COVERED_CLASSES)
