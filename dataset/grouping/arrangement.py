"""Settles which samples stay together, and what becomes of the split that came with the data."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from cnntune.dataset.context import Array, Clue
from cnntune.dataset.grouping import clues
from cnntune.dataset.grouping.subjects import SampleFacts, Subjects, spans_sides
from cnntune.dataset.grouping.units import can_split, join, last_side, merge, units_of
from cnntune.dataset.packed import layout
from cnntune.dataset.packed.layout import LEFT_OUT, TRAIN, VALIDATION
from cnntune.spec.sections.dataset import Grouping

_SPARED = 0.1
"""Up to this share of the training samples is left out to keep a held-out subject unseen."""
_PLENTY = 10
"""With fewer subjects, a split that shares them is taken to be meant, and the score says what it covers."""


@dataclass
class Arrangement:
    units: Array
    sides: Array
    groups: Array | None
    """Each sample's place in `group_names`, if a split keeps groups whole."""
    group_names: list[str]
    grouping: Grouping

    def save(self, folder: Path, strata: Array) -> None:
        np.save(folder / layout.SPLIT, np.stack([strata, self.units, self.sides]).astype(np.int32))
        if self.groups is not None:
            np.save(folder / layout.GROUPS, self.groups.astype(np.int32))
            (folder / layout.GROUP_NAMES).write_text(json.dumps(self.group_names), encoding="ascii")

    @classmethod
    def load(cls, folder: Path) -> Self:
        _, units, sides = np.load(folder / layout.SPLIT)
        grouping = layout.read_info(folder).grouping or Grouping()
        if not (folder / layout.GROUPS).exists():
            return cls(units, sides, None, [], grouping)
        names = json.loads((folder / layout.GROUP_NAMES).read_bytes())
        return cls(units, sides, np.load(folder / layout.GROUPS), names, grouping)


def arrange(samples: SampleFacts, subjects: Subjects | None, near: Array, *, is_found: bool) -> Arrangement:
    """`near` are pairs of near copies. Subjects that were found, and not asked for, give way where they have to."""
    sides, why_redrawn, is_shared = samples.sides, "", False
    if subjects and (last_side(subjects.units, sides) != sides).any():
        if is_found and not spans_sides(subjects, samples):
            subjects = subjects._replace(units=units_of(subjects.units * 3 + sides))
        elif is_found and (spared := _without_leaks(subjects.units, samples, _SPARED)) is not None:
            sides = spared
        elif is_found and (_count(subjects.units) < _PLENTY or not can_split(subjects.units, samples.classes)):
            is_shared = True
        else:
            sides, why_redrawn = (
                np.full_like(sides, TRAIN),
                f"puts one {subjects.clue.noun or 'group'} on several sides",
            )
    if subjects and is_found and _count(subjects.units) == len(sides):
        subjects = None
    if subjects and is_found and not is_shared:
        is_shared = not _is_drawable(merge(subjects.units, samples.duplicates), sides, samples)
    whole = subjects if subjects and not is_shared else None

    base = merge(whole.units, samples.duplicates) if whole else samples.duplicates
    copies = join(samples.duplicates, near)
    if len(near) and not _is_drawable(merge(base, copies), sides, samples):
        # Nearly everything is a copy of a few scenes. The score can then only say that it covers those.
        if subjects is None:
            subjects, is_shared = Subjects(Clue("samples that look alike", [], "scene"), copies), True
        copies = samples.duplicates
    if (last_side(copies, sides) != sides)[sides != LEFT_OUT].any():
        if (spared := _without_leaks(copies, samples, 0.5, sides)) is None:
            spared, why_redrawn = np.full_like(sides, TRAIN), "has copies of most samples on several sides"
        sides = spared

    grouping = Grouping(
        origin=subjects.clue.origin if subjects else "",
        noun=(subjects and subjects.clue.noun) or "group",
        count=_count(subjects.units) if subjects else 0,
        is_found=is_found and subjects is not None,
        is_shared=is_shared,
        copies=_count(samples.files) - _count(copies),
        why_redrawn=why_redrawn,
    )
    if whole is None:
        return Arrangement(copies, sides, None, [], grouping)
    firsts, groups = np.unique(whole.units, return_inverse=True)
    names = [str(whole.clue.values[row]) for row in firsts]
    # Where the numbering starts again on each side, one name stands for several groups.
    uses = Counter(names)
    names = [f"{name} ({group + 1})" if name and uses[name] > 1 else name for group, name in enumerate(names)]
    return Arrangement(merge(base, copies), sides, groups, names, grouping)


def same_original(samples: SampleFacts) -> Array:
    """Pairs of files whose names say that they are altered copies of one photo."""
    if not (names := clues.originals(samples.paths)):
        return np.empty((0, 2), np.intp)
    numbers = clues.numbers_of(names)
    # Photos of different classes often have the same name.
    units = units_of(np.where(numbers < 0, -1, numbers * (samples.classes.max() + 1) + samples.classes))
    return np.column_stack([np.arange(len(units)), units])


def _without_leaks(units: Array, samples: SampleFacts, most: float, sides: Array | None = None) -> Array | None:
    """Keeps each unit on its most held-out side. None if training would lose a class, or more than `most` of itself."""
    sides = samples.sides if sides is None else sides
    spared = np.where(last_side(units, sides) != sides, LEFT_OUT, sides)
    before, after = sides == TRAIN, spared == TRAIN
    if after.sum() < (1 - most) * before.sum() or set(samples.classes[before]) != set(samples.classes[after]):
        return None
    if (spared == VALIDATION).sum() * 2 < (sides == VALIDATION).sum():
        # The validation samples are mostly the test samples again, so validation is drawn from training.
        spared[spared == VALIDATION] = TRAIN
    return spared


def _is_drawable(units: Array, sides: Array, samples: SampleFacts) -> bool:
    """Whether the sides that the data lacks can be drawn from its training samples, unit by unit."""
    pool = sides == TRAIN
    return bool((sides == VALIDATION).any()) or can_split(units[pool], samples.classes[pool])


def _count(units: Array) -> int:
    return int(np.count_nonzero(units == np.arange(len(units))))
