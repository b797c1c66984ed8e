"""Settles which samples stay together, and what becomes of the split that came with the data."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from cnntune.dataset.context import Array, Clue
from cnntune.dataset.grouping.subjects import SampleFacts, Subjects, spans_sides
from cnntune.dataset.grouping.units import can_split, count_units, join, merge, most_held_out_side, units_of
from cnntune.dataset.packed import layout
from cnntune.dataset.packed.layout import LEFT_OUT, SIDE_NAMES, TRAIN, VALIDATION
from cnntune.spec.sections.dataset import Grouping

# These trade keeping the data's own split against keeping its training samples.
_MOST_LOST_TO_SUBJECTS = 0.1
"""Up to this share of the training samples is left out to keep held-out subjects unseen."""
_MOST_LOST_TO_COPIES = 0.5
"""The same for held-out copies."""
_FEWEST_SUBJECTS_TO_REDRAW = 10
"""With fewer subjects, an own split that shares them is taken to be meant, and the verdict says so."""


@dataclass
class Arrangement:
    """Which samples stay together, and the sides that they have before a split is drawn."""

    units: Array
    sides: Array
    """Those that came with the data, after any mending. Without an own split, all are TRAIN."""
    groups: Array | None
    """Each sample's index in `group_names`, if a split keeps groups whole."""
    group_names: list[str]
    grouping: Grouping
    """What the user is told of it."""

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


class _OwnSplit(NamedTuple):
    """The split that came with the data, as far as it is kept."""

    sides: Array
    why_redrawn: str = ""
    """Completes "The data's own split ...", if it is given up."""


def arrange(samples: SampleFacts, subjects: Subjects | None, near_copies: Array, *, is_found: bool) -> Arrangement:
    """Makes units of the subjects and the pairs of `near_copies`, and mends an own split that divides them.

    `is_found` says that the import found the subjects, and nobody asked for them. Such subjects may be shared among
    the sides where they cannot be kept whole. Subjects that were asked for are always kept whole.
    """
    own = _OwnSplit(samples.sides)
    is_shared = False
    if subjects and _divides(own.sides, subjects.units):
        if not is_found:
            own = _redrawn_for(subjects)
        elif spans_sides(subjects, samples):
            own, is_shared = _mend_for_found_subjects(subjects, samples)
        else:
            # The numbering starts again on each side, so one number on two sides is two subjects.
            subjects = subjects._replace(units=units_of(subjects.units * len(SIDE_NAMES) + own.sides))
    if subjects and is_found:
        if count_units(subjects.units) == len(own.sides):
            subjects = None  # Each has only one sample.
        elif not is_shared:
            is_shared = not _is_drawable(merge(subjects.units, samples.duplicates), own.sides, samples)

    kept_whole = None
    units = samples.duplicates
    if subjects and not is_shared:
        kept_whole = subjects
        units = merge(subjects.units, samples.duplicates)

    copies = join(samples.duplicates, near_copies)
    if len(near_copies) and not _is_drawable(merge(units, copies), own.sides, samples):
        # Nearly everything is a copy of a few scenes, which the sides have to share. Only exact copies stay together.
        if subjects is None:
            subjects = Subjects(Clue("samples that look alike", [], "scene"), copies)
            is_shared = True
        copies = samples.duplicates
    own = _mend_for_copies(copies, own, samples)

    copy_count = count_units(samples.files) - count_units(copies)
    grouping = Grouping(origin="", noun="group", count=0, copies=copy_count, why_redrawn=own.why_redrawn)
    if subjects:
        grouping = Grouping(
            origin=subjects.clue.origin,
            noun=_noun(subjects),
            count=count_units(subjects.units),
            is_found=is_found,
            is_shared=is_shared,
            copies=copy_count,
            why_redrawn=own.why_redrawn,
        )
    if kept_whole is None:
        return Arrangement(copies, own.sides, None, [], grouping)
    groups, names = _named_groups(kept_whole)
    return Arrangement(merge(units, copies), own.sides, groups, names, grouping)


def _divides(sides: Array, units: Array) -> bool:
    """Whether some unit lies on several sides. Samples that are left out do not count."""
    is_leak = most_held_out_side(units, sides) != sides
    return bool(is_leak[sides != LEFT_OUT].any())


def _mend_for_found_subjects(subjects: Subjects, samples: SampleFacts) -> tuple[_OwnSplit, bool]:
    """What becomes of an own split that divides subjects, and whether its sides still share them afterwards."""
    mended = _without_leaks(subjects.units, samples.sides, samples.classes, _MOST_LOST_TO_SUBJECTS)
    if mended is not None:
        return _OwnSplit(mended), False
    if count_units(subjects.units) < _FEWEST_SUBJECTS_TO_REDRAW or not can_split(subjects.units, samples.classes):
        return _OwnSplit(samples.sides), True
    return _redrawn_for(subjects), False


def _mend_for_copies(copies: Array, own: _OwnSplit, samples: SampleFacts) -> _OwnSplit:
    if not _divides(own.sides, copies):
        return own
    mended = _without_leaks(copies, own.sides, samples.classes, _MOST_LOST_TO_COPIES)
    if mended is None:
        return _OwnSplit(np.full_like(own.sides, TRAIN), "has copies of most samples on several sides")
    return own._replace(sides=mended)


def _redrawn_for(subjects: Subjects) -> _OwnSplit:
    return _OwnSplit(np.full(len(subjects.units), TRAIN), f"puts one {_noun(subjects)} on several sides")


def _noun(subjects: Subjects) -> str:
    return subjects.clue.noun or "group"


def _without_leaks(units: Array, sides: Array, classes: Array, most_lost: float) -> Array | None:
    """The sides with each unit kept only on its most held-out side, and its other samples left out.

    None if training would lose a class, or more than the share `most_lost` of its samples.
    """
    mended = np.where(most_held_out_side(units, sides) != sides, LEFT_OUT, sides)
    trained_before = sides == TRAIN
    trained_after = mended == TRAIN
    loses_too_many = trained_after.sum() < (1 - most_lost) * trained_before.sum()
    if loses_too_many or set(classes[trained_before]) != set(classes[trained_after]):
        return None
    if (mended == VALIDATION).sum() * 2 < (sides == VALIDATION).sum():
        # Most validation samples were test samples too. The rest join training, from which validation is then drawn.
        mended[mended == VALIDATION] = TRAIN
    return mended


def _is_drawable(units: Array, sides: Array, samples: SampleFacts) -> bool:
    """Whether the sides that the data lacks can be drawn from its training samples, unit by unit."""
    if (sides == VALIDATION).any():
        return True
    in_pool = sides == TRAIN
    return can_split(units[in_pool], samples.classes[in_pool])


def _named_groups(subjects: Subjects) -> tuple[Array, list[str]]:
    """Each sample's group, from 0, and each group's name."""
    first_samples, groups = np.unique(subjects.units, return_inverse=True)
    names = [str(subjects.clue.values[row]) for row in first_samples]
    # Where the numbering starts again on each side, one name stands for several groups.
    uses = Counter(names)
    for group, name in enumerate(names):
        if name and uses[name] > 1:
            names[group] = f"{name} ({group + 1})"
    return groups, names
