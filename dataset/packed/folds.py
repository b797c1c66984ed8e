"""Divides the training and validation samples into folds. The test split stays apart.

`splits.py` explains strata and units.
"""

from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cnntune.dataset.packed import layout
from cnntune.dataset.packed.splits import SPLIT_FILES, Integers, Split, shuffled, strata_by_unit
from cnntune.spec.errors import InputError

FOLD_FILES = (*SPLIT_FILES, layout.FOLDS)
"""All that `draw_folds` reads."""

_FEWEST_FOLDS = 2
_COMPARED_DECIMALS = 12
"""Sums of shares are rounded to this many decimals, so that a floating-point error does not break a tie."""


def draw_folds(folder: Path, split: Split, count: int | Literal["own"], seed: int) -> list[NDArray[np.intp]]:
    """Each fold's ascending sample indices. No fold divides a group, duplicates, or a fold that came with the data.

    There are fewer than `count` folds if the data came with fewer. With "own" there are as many as it came with.
    """
    pool = np.union1d(split.train, split.validation)
    strata, units, _ = np.load(folder / layout.SPLIT)[:, pool]
    units = shuffled(units, seed)
    is_grouped = bool(layout.read_info(folder).groups)
    if (folder / layout.FOLDS).exists():
        units = _own_folds_as_units(np.load(folder / layout.FOLDS)[pool], units)
        is_grouped = True
        own_count = max(int(units.max()) + 1, _FEWEST_FOLDS)
        if count == "own" or count > own_count:
            count = own_count
    elif count == "own":
        raise InputError("The data has no fold column. Give the number of folds to draw, such as 5.", "dataset.folds")

    unit_count = int(units.max()) + 1
    if unit_count < count:
        noun = "groups" if is_grouped else "samples"
        raise InputError(
            f"{count} folds need as many separate {noun}, but beside the test split "
            f"there are {unit_count}. Ask for fewer, or group by something finer.",
            "dataset.folds",
        )
    unit_folds: Integers
    if unit_count == count:
        unit_folds = np.arange(count)
    elif is_grouped:
        unit_folds = _deal_groups(strata, units, count)
    else:
        unit_folds = _deal_samples(strata, units, count)
    return [pool[unit_folds[units] == fold] for fold in range(count)]


def with_fold(split: Split, validation: NDArray[np.intp]) -> Split:
    """The split that validates on one fold, and trains on all the others."""
    pool = np.union1d(split.train, split.validation)
    return Split(np.setdiff1d(pool, validation), validation, split.test)


def _own_folds_as_units(own_folds: Integers, units: Integers) -> Integers:
    """Makes one unit of each fold that came with the data. A unit that lies in two goes with its first sample."""
    first_samples = np.unique(units, return_index=True)[1]
    unit_folds = own_folds[first_samples]
    return np.unique(unit_folds[units], return_inverse=True)[1]


def _deal_samples(strata: Integers, units: Integers, count: int) -> Integers:
    """Each unit's fold. The units are dealt to the folds in turn, one stratum after another."""
    first_samples = np.unique(units, return_index=True)[1]
    dealing_order = np.argsort(strata[first_samples], kind="stable")
    turns = np.argsort(dealing_order)
    return turns % count


def _deal_groups(strata: Integers, units: Integers, count: int) -> Integers:
    """Each group's fold: the one that has least of the group's strata so far.

    The groups that hold the largest share of some stratum are dealt first, since they are the hardest to balance.
    """
    stratum_sizes = np.bincount(strata)
    contents = [np.unique(group, return_counts=True) for group in strata_by_unit(strata, units)]
    largest_shares = np.array([(counts / stratum_sizes[present]).max() for present, counts in contents])
    # The share that each fold has of each stratum.
    held = np.zeros((count, len(stratum_sizes)))
    unit_folds = np.zeros(len(contents), np.intp)
    # Shares are rounded to powers of 2, which leaves the order among similar groups to the seed.
    for unit in np.argsort(-np.round(np.log2(largest_shares)), kind="stable"):
        present, counts = contents[unit]
        shares = counts / stratum_sizes[present]
        overlaps = (held[:, present] @ shares).round(_COMPARED_DECIMALS)
        fold_sizes = held @ stratum_sizes
        # Among folds of equal overlap the smallest takes the group, so that no fold stays empty.
        fold = np.lexsort((fold_sizes, overlaps))[0]
        unit_folds[unit] = fold
        held[fold, present] += shares
    return unit_folds
