"""Splits a packed set into training, validation and test samples.

These arrays have one integer for each sample:

strata  Its stratum: a class, a combination of tags, or a band of a regression's range. Each side gets a share of it.
units   Its unit: the samples that must stay on one side, such as copies of a photo or the scans of a patient.
sides   Its side: TRAIN, VALIDATION, TEST or LEFT_OUT.

The only randomness is in `shuffled`, which renumbers the units by the seed. All later steps take units in that order.
A stored search draws its split again from the seed, so any change to a number or an order here moves its samples.
"""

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
"""The share of the samples that a side may grow to in order to hold every class. More would starve training."""

# The constants of the SplitMix64 hash: its increment, and the shift and the factor of each mixing round.
_SPLITMIX_INCREMENT = 0x9E3779B97F4A7C15
_SPLITMIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))

Integers = NDArray[np.integer[Any]]


class Split(NamedTuple):
    """The indices of each side's samples, in ascending order. Only `test` can be empty."""

    train: NDArray[np.intp]
    validation: NDArray[np.intp]
    test: NDArray[np.intp]

    def sides(self, samples: int) -> NDArray[np.int8]:
        """The side of each of the data set's `samples`, with LEFT_OUT for those that the split does not use."""
        sides = np.full(samples, LEFT_OUT, np.int8)
        sides[self.validation] = VALIDATION
        sides[self.test] = TEST
        sides[self.train] = TRAIN
        return sides


class SplitSettings(NamedTuple):
    """How a split is drawn. `validation` and `test` are shares of the samples."""

    validation: float
    test: float
    seed: int
    fills_classes: bool
    """Whether the strata are classes, and each side is to get some samples of every class if it can."""


def load_split(folder: Path | str, validation: float, test: float, seed: int) -> Split:
    """Keeps the sides that came with the data, and draws the missing ones from its training samples."""
    info = layout.read_info(Path(folder))
    strata, units, sides = np.load(Path(folder) / layout.SPLIT)
    # A set that 0.2.0 or earlier packed has no `grouping`, and keeps the split that its searches had.
    is_recent = info.grouping is not None
    settings = SplitSettings(validation, test, seed, fills_classes=is_recent and info.rules.is_exclusive)
    sides = drawn_sides(strata, units, sides, settings, is_grouped=bool(info.groups))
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


def drawn_sides(
    strata: Integers, units: Integers, given: Integers, settings: SplitSettings, *, is_grouped: bool
) -> Integers:
    """Each sample's side. Unless the `given` sides have validation, the missing ones are drawn from their training."""
    if (given == VALIDATION).any():
        return given
    test_share = settings.test
    if (given == TEST).any():
        test_share = 0.0
    if settings.validation + test_share >= 1:
        raise InputError(
            f"validation ({settings.validation}) and test ({settings.test}) leave nothing to train on. Lower them.",
            "dataset.validation",
        )

    in_pool = given == TRAIN
    pool_strata = strata[in_pool]
    pool_units = shuffled(units[in_pool], settings.seed)
    if is_grouped:
        drawn = _draw_groups(pool_strata, pool_units, settings.validation, test_share)
    else:
        drawn = _draw_samples(pool_strata, pool_units, settings.validation, test_share)
    if settings.fills_classes:
        _add_missing_classes(VALIDATION, drawn, pool_strata, pool_units)
        if test_share:
            _add_missing_classes(TEST, drawn, pool_strata, pool_units)

    sides = given.copy()
    sides[in_pool] = drawn
    return sides


def shuffled(units: Integers, seed: int) -> Integers:
    """Renumbers units from 0 in a seeded order. It uses a hash, since NumPy's random streams may change by release."""
    offset = np.uint64(((seed % 2**32) << 32) + 1)
    keys = (units.astype(np.uint64) + offset) * np.uint64(_SPLITMIX_INCREMENT)
    for shift, factor in _SPLITMIX_ROUNDS:
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return np.unique(keys, return_inverse=True)[1]


def rows_by_value(values: Integers) -> list[NDArray[np.intp]]:
    """For each number from 0 to the largest of the `values`, the rows that have that number.

    >>> [rows.tolist() for rows in rows_by_value(np.array([2, 0, 2]))]
    [[1], [], [0, 2]]
    """
    return np.split(np.argsort(values, kind="stable"), np.bincount(values).cumsum()[:-1])


def strata_by_unit(strata: Integers, units: Integers) -> list[Integers]:
    """For each unit, the strata of its samples. The units are numbered from 0."""
    return [strata[rows] for rows in rows_by_value(units)]


def _draw_samples(strata: Integers, units: Integers, validation: float, test: float) -> Integers:
    """Gives each stratum's first units to validation, the next to test, and the rest to training.

    A unit counts in the stratum of its first sample.
    """
    _, first_samples, sizes = np.unique(units, return_index=True, return_counts=True)
    unit_sides = np.full(len(sizes), TRAIN)
    # How many samples each side is short of its share.
    owed = {VALIDATION: 0.0, TEST: 0.0}
    for members in rows_by_value(strata[first_samples]):
        if not len(members):
            continue
        stratum_size = sizes[members].sum()
        # The largest unit always trains: no class goes unseen, and many copies of one sample cannot fill validation.
        spare = np.delete(members, sizes[members].argmax())
        for side, share in ((VALIDATION, validation), (TEST, test)):
            owed[side] += share * stratum_size
            # A unit is taken if more than half of it is owed.
            middles = sizes[spare].cumsum() - sizes[spare] / 2
            count = int(np.searchsorted(middles, owed[side]))
            if side == VALIDATION:
                count = max(count, 1)
            taken, spare = spare[:count], spare[count:]
            unit_sides[taken] = side
            # A rounding error of up to one sample carries over to the next stratum, so that the totals come out right.
            owed[side] = float(np.clip(owed[side] - sizes[taken].sum(), -1, 1))
    return unit_sides[units]


def _draw_groups(strata: Integers, units: Integers, validation: float, test: float) -> Integers:
    """Gives each group, large ones first, to the side that is furthest from its share of the group's strata."""
    shares = [1 - validation - test, validation]
    if test:
        shares.append(test)
    sizes = np.bincount(units)
    if len(sizes) < len(shares):
        raise InputError(
            f"A split needs at least {len(shares)} separate groups, but there are {len(sizes)}. "
            + _grouping_advice(can_do_without_test=len(sizes) == 2),
            "dataset.group_by",
        )

    unit_strata = strata_by_unit(strata, units)
    # Both count samples, with a row for each side and a column for each stratum.
    wanted = np.outer(shares, np.bincount(strata))
    held = np.zeros_like(wanted)
    unit_sides = np.full(len(sizes), TRAIN)
    # Sizes are rounded to powers of 4, which leaves the order among similar groups to the seed.
    rough_sizes = np.round(np.log2(sizes / np.median(sizes)) / 2)
    for unit in np.argsort(-rough_sizes, kind="stable"):
        present, counts = np.unique(unit_strata[unit], return_counts=True)
        # A group with a stratum that training still lacks stays in training.
        if held[TRAIN, present].all():
            fullness = (held[:, present] + counts / 2) / wanted[:, present]
            unit_sides[unit] = np.argmin(fullness @ counts)
        held[unit_sides[unit], present] += counts

    for side in range(VALIDATION, len(shares)):
        if not (unit_sides == side).any():
            _fill_empty_side(side, unit_sides, unit_strata, held)
    return unit_sides[units]


def _fill_empty_side(side: int, unit_sides: Integers, unit_strata: list[Integers], held: NDArray[np.float64]) -> None:
    """Moves to `side` the smallest group that another side can spare. It updates `unit_sides` and `held`."""
    sizes = [len(strata) for strata in unit_strata]
    for unit in np.argsort(sizes, kind="stable"):
        donor = unit_sides[unit]
        present, counts = np.unique(unit_strata[unit], return_counts=True)
        # Training must keep some of every stratum, and a held-out side must keep one group.
        keeps_strata = (held[TRAIN, present] > counts).all()
        can_spare = keeps_strata if donor == TRAIN else (unit_sides == donor).sum() > 1
        if can_spare:
            held[donor, present] -= counts
            held[side, present] += counts
            unit_sides[unit] = side
            return
    raise InputError(
        f"No group can go to {layout.SIDE_NAMES[side]} without taking a whole class out of training. "
        + _grouping_advice(can_do_without_test=side == TEST),
        "dataset.group_by",
    )


def _grouping_advice(*, can_do_without_test: bool) -> str:
    if can_do_without_test:
        return "Set test to 0, or group by something finer."
    return "Group by something finer."


def _add_missing_classes(side: int, sides: Integers, classes: Integers, units: Integers) -> None:
    """Moves to `side`, for each class that it lacks, the smallest training unit with that class. It updates `sides`.

    A score says nothing of a class that its side lacks. No unit moves if training would lose a class by it.
    """
    class_count = classes.max() + 1
    held = np.bincount(classes[sides == side], minlength=class_count)
    if held.all():
        return
    in_training = np.bincount(classes[sides == TRAIN], minlength=class_count)
    sizes = np.bincount(units)
    unit_rows = rows_by_value(units)
    class_rows = rows_by_value(classes)
    room = _MOST_HELD_OUT * len(sides) - held.sum()
    for missing in np.flatnonzero(held == 0):
        rows = class_rows[missing]
        candidates = np.unique(units[rows[sides[rows] == TRAIN]])
        # A unit that moved for an earlier class may have brought this class along.
        if held[missing] or len(candidates) < 2:
            continue
        moving = unit_rows[candidates[sizes[candidates].argmin()]]
        moved = np.bincount(classes[moving], minlength=class_count)
        keeps_classes = (in_training > moved)[moved > 0].all()
        if len(moving) <= room and keeps_classes:
            sides[moving] = side
            held += moved
            in_training -= moved
            room -= len(moving)
