"""Divides the training and validation samples into folds. The test split stays apart."""

from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from cnntune.dataset.packed import layout
from cnntune.dataset.packed.splits import SPLIT_FILES, Integers, Split, shuffled
from cnntune.spec.errors import InputError

FOLD_FILES = (*SPLIT_FILES, layout.FOLDS)
"""All that `draw_folds` reads."""


def draw_folds(folder: Path, split: Split, count: int | Literal["own"], seed: int) -> list[NDArray[np.intp]]:
    """Each fold's ascending sample indices. No fold divides a group, duplicates, or a fold that came with the data.

    There are fewer than `count` where the data came with fewer.
    """
    pool = np.union1d(split.train, split.validation)
    strata, units, _ = np.load(folder / layout.SPLIT)[:, pool]
    units = shuffled(units, seed)
    is_grouped = bool(layout.read_info(folder).groups)
    if (folder / layout.FOLDS).exists():
        # Where the data's folds divide a unit, all of it goes with its first sample.
        own = np.load(folder / layout.FOLDS)[pool][np.unique(units, return_index=True)[1]][units]
        units, is_grouped = np.unique(own, return_inverse=True)[1], True
        count = max(int(units.max()) + 1, 2) if count == "own" else min(count, max(int(units.max()) + 1, 2))
    elif count == "own":
        raise InputError("The data has no fold column. Give the number of folds to draw, such as 5.", "dataset.folds")
    if (found := int(units.max()) + 1) < count:
        raise InputError(
            f"{count} folds need as many separate {'groups' if is_grouped else 'samples'}, but beside the test split "
            f"there are {found}. Ask for fewer, or group by something finer.",
            "dataset.folds",
        )
    folds = np.arange(count) if found == count else (_deal_groups if is_grouped else _deal)(strata, units, count)
    return [pool[folds[units] == fold] for fold in range(count)]


def with_fold(split: Split, validation: NDArray[np.intp]) -> Split:
    return Split(np.setdiff1d(np.union1d(split.train, split.validation), validation), validation, split.test)


def _deal(strata: Integers, units: Integers, count: int) -> Integers:
    """In turn, one stratum after another."""
    order = np.argsort(strata[np.unique(units, return_index=True)[1]], kind="stable")
    return np.argsort(order) % count


def _deal_groups(strata: Integers, units: Integers, count: int) -> Integers:
    """Each group goes to the fold that has least of its strata. First come those that hold most of some stratum."""
    sizes, totals = np.bincount(units), np.bincount(strata)
    members = np.split(strata[np.argsort(units, kind="stable")], sizes.cumsum()[:-1])
    contents = [np.unique(group, return_counts=True) for group in members]
    weights = np.array([(counts / totals[present]).max() for present, counts in contents])
    held, folds = np.zeros((count, len(totals))), np.zeros(len(sizes), np.intp)
    # Weights are compared coarsely, which leaves the order among similar groups to the seed.
    for unit in np.argsort(-np.round(np.log2(weights)), kind="stable"):
        present, counts = contents[unit]
        shares = counts / totals[present]
        # Among equals the smallest fold takes it, so none stays empty.
        folds[unit] = np.lexsort((held @ totals, (held[:, present] @ shares).round(12)))[0]
        held[folds[unit], present] += shares
    return folds
