"""Runs the search for subjects and copies on the samples of an import."""

from functools import cache
from pathlib import Path

import numpy as np

from cnntune.dataset.context import Array, Clue, ImportContext, Listing, Packed
from cnntune.dataset.files.names import subject_noun
from cnntune.dataset.grouping import clues
from cnntune.dataset.grouping.arrangement import Arrangement, arrange
from cnntune.dataset.grouping.copies import near_copies
from cnntune.dataset.grouping.sketches import sketch
from cnntune.dataset.grouping.subjects import SampleFacts, Subjects, find_subjects
from cnntune.dataset.grouping.units import as_pairs, merge, no_pairs, units_of
from cnntune.dataset.labelling.encoded import Labels
from cnntune.dataset.packed import layout
from cnntune.dataset.packed.layout import TRAIN

_COMPARED_STEPS = 16
"""How many steps stand for a sequence. More would tell sequences apart better, and take more memory."""


def arrange_samples(
    context: ImportContext, listing: Listing, packed: Packed, labels: Labels, strata: Array, duplicates: Array
) -> Arrangement:
    """Finds which of the packed samples must stay together. `duplicates` are the units of exact copies."""
    x = _rows_to_compare(context.folder, packed)
    files = units_of(packed.kept)
    classes = labels.y if labels.rules.is_exclusive else np.zeros_like(strata)
    paths = []
    if listing.file_names:
        paths = [listing.file_names[position] for position in packed.kept.tolist()]
    samples = SampleFacts(
        strata=strata,
        classes=classes,
        sides=_own_sides(context, listing, packed),
        files=files,
        duplicates=merge(files, duplicates),
        paths=paths,
        sketches=cache(lambda: sketch(x)),
    )
    pairs = no_pairs()
    if context.finds_groups and packed.kind in ("images", "audio"):
        by_content = near_copies(x, samples.sketches(), strata, packed.shape, is_sound=packed.kind == "audio")
        pairs = np.concatenate([_without_harmless(by_content, labels, samples.sides), _copies_by_name(samples)])
    subjects = _subjects(context, listing, packed, samples)
    return arrange(samples, subjects, pairs, is_found=listing.groups is None)


def _rows_to_compare(folder: Path, packed: Packed) -> Array:
    """A row for each sample. For a sequence, it holds some steps of the first window."""
    x = np.asarray(np.load(folder / layout.X, mmap_mode="r"))
    if packed.kind != "sequences":
        return x
    starts = np.load(folder / layout.OFFSETS)[:-1]
    steps = np.unique(np.linspace(0, packed.shape[0] - 1, _COMPARED_STEPS).astype(int))
    return np.asarray(x[starts[:, None] + steps])


def _own_sides(context: ImportContext, listing: Listing, packed: Packed) -> Array:
    """The sides that came with the data, or all TRAIN if a new split is to be drawn."""
    sides = listing.sides[packed.kept]
    if context.options.redraw:
        return np.full_like(sides, TRAIN)
    if not (sides == TRAIN).any():
        context.warnings.append("The data's own split has no training samples, so a new split is drawn.")
        return np.full_like(sides, TRAIN)
    return np.asarray(sides)


def _subjects(context: ImportContext, listing: Listing, packed: Packed, samples: SampleFacts) -> Subjects | None:
    """The groups that the listing gives, or else any subjects that can be found."""
    if listing.groups is not None:
        origin = listing.group_origin or str(context.options.group_by or "")
        values = listing.groups[packed.kept]
        return Subjects(Clue(origin, values.tolist(), subject_noun(origin)), units_of(values.astype(str)))
    if not context.finds_groups:
        return None
    kept = packed.kept.tolist()
    given = [clue._replace(values=[clue.values[position] for position in kept]) for clue in listing.clues]
    return find_subjects(given, samples)


def _without_harmless(pairs: Array, labels: Labels, sides: Array) -> Array:
    """Drops the pairs that have two labels and lie on two sides. Such a look-alike cannot make a score too good."""
    first, second = pairs.T
    y = labels.y.reshape(len(labels.y), -1)
    is_same_label = (y[first] == y[second]).all(axis=1)
    return np.asarray(pairs[is_same_label | (sides[first] == sides[second])])


def _copies_by_name(samples: SampleFacts) -> Array:
    """Pairs of files whose names say that they are altered copies of one photo."""
    names = clues.originals(samples.paths)
    if not names:
        return no_pairs()
    photos = clues.numbers_of(names)
    # Photos of different classes often have the same name.
    photo_and_class = photos * (samples.classes.max() + 1) + samples.classes
    return as_pairs(units_of(np.where(photos < 0, -1, photo_and_class)))
