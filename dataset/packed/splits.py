"""Splits a packed set into training, validation and test samples."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnntune.dataset.packed import layout
from cnntune.dataset.packed.layout import LEFT_OUT, TEST, TRAIN, VALIDATION
from cnntune.spec.errors import InputError

SPLIT_FILES = (layout.INFO, layout.SPLIT)
"""All that `load_split` reads."""

_MOST_HELD_OUT = 0.35
"""How large a side may grow to hold every class."""

Integers = NDArray[np.integer[Any]]


class Split(NamedTuple):
    """Ascending sample indices. Only `test` can be empty."""

    train: NDArray[np.intp]
    validation: NDArray[np.intp]
    test: NDArray[np.intp]

    def sides(self, samples: int) -> NDArray[np.int8]:
        """For each of a data set's samples, as `layout` numbers them."""
        sides = np.full(samples, LEFT_OUT, np.int8)
        sides[self.validation], sides[self.test], sides[self.train] = VALIDATION, TEST, TRAIN
        return sides


class Shares(NamedTuple):
    """How a split is drawn."""

    validation: float
    test: float
    seed: int
    fills_classes: bool
    """The strata are classes, and each side gets some of every one if it can."""


def load_split(folder: Path | str, validation: float, test: float, seed: int) -> Split:
    """Keeps the sides that came with the data, and draws what is missing from its training samples."""
    info = layout.read_info(Path(folder))
    strata, units, sides = np.load(Path(folder) / layout.SPLIT)
    # A set that 0.2.0 or earlier packed has no `grouping`, and keeps the split that its searches had.
    is_recent = info.grouping is not None
    shares = Shares(validation, test, seed, fills_classes=is_recent and info.rules.is_exclusive)
    sides = drawn_sides(strata, units, sides, shares, is_grouped=bool(info.groups))
    if test == 0:
        sides[sides == TEST] = LEFT_OUT
    split = Split(*(np.flatnonzero(sides == side) for side in (TRAIN, VALIDATION, TEST)))
    if not len(split.train) or not len(split.validation):
        raise InputError(
            "There are too few distinct samples for both training and validation; exact duplicates count as one. "
            "Add samples, so that each class has at least two.",
            "dataset",
        )
    return split


def drawn_sides(strata: Integers, units: Integers, given: Integers, shares: Shares, *, is_grouped: bool) -> Integers:
    """Each sample's side: the `given` ones, with any that they lack drawn from their training samples."""
    if (given == VALIDATION).any():
        return given
    test = 0.0 if (given == TEST).any() else shares.test
    if shares.validation + test >= 1:
        raise InputError(
            f"validation ({shares.validation}) and test ({shares.test}) leave nothing to train on. Lower them.",
            "dataset.validation",
        )
    pool, sides = given == TRAIN, given.copy()
    order = shuffled(units[pool], shares.seed)
    drawn = (_draw_groups if is_grouped else _draw_samples)(strata[pool], order, shares.validation, test)
    if shares.fills_classes:
        for side in (VALIDATION, TEST) if test else (VALIDATION,):
            _add_missing_classes(side, drawn, strata[pool], order)
    sides[pool] = drawn
    return sides


def shuffled(units: Integers, seed: int) -> Integers:
    """Renumbers units from 0 in a seeded order: a hash (SplitMix64), since NumPy's streams may change by release."""
    keys = (units.astype(np.uint64) + np.uint64(((seed % 2**32) << 32) + 1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return np.unique(keys, return_inverse=True)[1]


def _draw_samples(strata: Integers, units: Integers, validation: float, test: float) -> Integers:
    """Cuts each stratum's units in three. Rounding errors carry over, so that the totals come out right."""
    _, first, sizes = np.unique(units, return_index=True, return_counts=True)
    order = np.argsort(strata[first], kind="stable")
    sides = np.full(len(sizes), TRAIN)
    owed = {VALIDATION: 0.0, TEST: 0.0}
    for members in np.split(order, np.flatnonzero(np.diff(strata[first][order])) + 1):
        total = sizes[members].sum()
        # The largest unit always trains: no class goes unseen, and a flood of copies cannot swamp validation.
        spare = np.delete(members, sizes[members].argmax())
        for side, share in ((VALIDATION, validation), (TEST, test)):
            owed[side] += share * total
            middles = sizes[spare].cumsum() - sizes[spare] / 2
            count = max(int(np.searchsorted(middles, owed[side])), int(side == VALIDATION))
            taken, spare = spare[:count], spare[count:]
            sides[taken] = side
            owed[side] = float(np.clip(owed[side] - sizes[taken].sum(), -1, 1))
    return sides[units]


def _draw_groups(strata: Integers, units: Integers, validation: float, test: float) -> Integers:
    """Gives each group, large ones first, to the side that is furthest from its share of the group's strata."""
    shares = np.array([1 - validation - test, validation, test][: 3 if test else 2])
    sizes = np.bincount(units)
    if len(sizes) < len(shares):
        raise InputError(
            f"A split needs at least {len(shares)} separate groups, but there are {len(sizes)}. "
            f"{'Set test to 0, or group' if len(sizes) == 2 else 'Group'} by something finer.",
            "dataset.group_by",
        )
    members = np.split(strata[np.argsort(units, kind="stable")], sizes.cumsum()[:-1])
    wanted = np.outer(shares, np.bincount(strata))
    held = np.zeros_like(wanted)
    sides = np.full(len(sizes), TRAIN)
    # Sizes are compared coarsely, which leaves the order among similar groups to the seed.
    for unit in np.argsort(-np.round(np.log2(sizes / np.median(sizes)) / 2), kind="stable"):
        present, counts = np.unique(members[unit], return_counts=True)
        if held[TRAIN, present].all():
            sides[unit] = np.argmin(((held[:, present] + counts / 2) / wanted[:, present]) @ counts)
        held[sides[unit], present] += counts
    for side in range(VALIDATION, len(shares)):
        if not (sides == side).any():
            _give_a_group(side, sides, members, held)
    return sides[units]


def _add_missing_classes(side: int, sides: Integers, classes: Integers, units: Integers) -> None:
    """A score says nothing of a class that its side lacks. It gets a unit of each that training can spare."""
    sizes = np.bincount(units)
    held, training = (np.bincount(classes[sides == each], minlength=classes.max() + 1) for each in (side, TRAIN))
    if held.all():
        return
    by_unit = np.split(np.argsort(units, kind="stable"), sizes.cumsum()[:-1])
    by_class = np.split(np.argsort(classes, kind="stable"), np.bincount(classes).cumsum()[:-1])
    room = _MOST_HELD_OUT * len(sides) - held.sum()
    for missing in np.flatnonzero(held == 0):
        offers = np.unique(units[by_class[missing][sides[by_class[missing]] == TRAIN]])
        if held[missing] or len(offers) < 2:
            continue
        rows = by_unit[offers[sizes[offers].argmin()]]
        moved = np.bincount(classes[rows], minlength=len(held))
        if len(rows) <= room and (training > moved)[moved > 0].all():
            sides[rows] = side
            held, training, room = held + moved, training - moved, room - len(rows)


def _give_a_group(side: int, sides: Integers, members: list[Integers], held: NDArray[np.float64]) -> None:
    """Moves to an empty side the smallest group that its own side can do without."""
    for unit in np.argsort([len(group) for group in members], kind="stable"):
        donor = sides[unit]
        present, counts = np.unique(members[unit], return_counts=True)
        if (held[TRAIN, present] > counts).all() if donor == TRAIN else (sides == donor).sum() > 1:
            held[donor, present] -= counts
            held[side, present] += counts
            sides[unit] = side
            return
    raise InputError(
        f"No group can go to {layout.SIDE_NAMES[side]} without taking a whole class out of training. "
        f"{'Set test to 0, or group' if side == TEST else 'Group'} by something finer.",
        "dataset.group_by",
    )
