"""Checks a newly packed set, and warns the user of what would make its scores doubtful."""

from collections import Counter

import numpy as np

from cnntune.dataset.context import Array, ImportContext, Listing
from cnntune.dataset.files.names import some
from cnntune.dataset.grouping.arrangement import Arrangement
from cnntune.dataset.labelling.encoded import Labels
from cnntune.dataset.packed.layout import LEFT_OUT, TRAIN
from cnntune.spec.errors import Answer, InputError
from cnntune.spec.text.counting import counted

_TINY_CLASS = 10
"""With fewer samples, a class has only one or two in the default validation split."""
_IMBALANCE = 5
"""The ratio of the largest class to the smallest from which the user is warned. It changes nothing else."""


def refuse_one_training_class(labels: Labels, sides: Array) -> None:
    if not labels.rules.is_exclusive:
        return
    trained = np.unique(labels.y[sides == TRAIN])
    if len(trained) == 1:
        names = list(labels.classes)
        only = names.pop(trained[0])
        raise InputError(
            f"The training samples have only one class, {only!r}, so a model could not learn {some(names)}. "
            "Move some samples of each class to the training side, or draw a new split from all of them.",
            "dataset.redraw",
            choices=[Answer(label="Draw a new split from all samples", options={"redraw": True})],
        )


def warn_of_failures(context: ImportContext) -> None:
    if context.not_finite_count:
        context.warnings.append(
            f"{counted(context.not_finite_count, 'sample holds', 'samples hold')} NaN or infinity, and cannot be used."
        )
    if others := context.failed_count - context.not_finite_count:
        context.warnings.append(f"{counted(others, 'sample')} cannot be used, and will be skipped.")


def warn_of_classes(context: ImportContext, listing: Listing, labels: Labels) -> None:
    """Warns of classes or tags that are imbalanced, tiny, spelled alike, or left without samples."""
    classes = labels.classes
    if context.options.class_count:
        # The user asked for the outputs that have no samples.
        classes = {name: count for name, count in classes.items() if count}
    if not classes:
        return
    noun = labels.rules.outputs
    largest = max(classes, key=classes.__getitem__)
    smallest = min(classes, key=classes.__getitem__)
    if classes[largest] >= _IMBALANCE * classes[smallest]:
        context.warnings.append(
            f"The {noun} are imbalanced: {largest} has {counted(classes[largest], 'sample')} "
            f"and {smallest} has {classes[smallest]:,}."
        )
    if tiny := [name for name, count in classes.items() if count < _TINY_CLASS]:
        context.warnings.append(f"Tiny {noun}, with fewer than {_TINY_CLASS} samples, get rough scores: {some(tiny)}.")
    spellings = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        context.warnings.append(f"Labels that differ only in letter case count as different {noun}: {some(alike)}.")
    if listing.labels_are_names:
        lost = set(listing.labels.ravel().tolist()) - classes.keys()
        if lost:
            context.warnings.append(f"These classes have no usable samples, and are left out: {some(sorted(lost))}.")


def warn_of_own_split(
    context: ImportContext, labels: Labels, arrangement: Arrangement, sources: list[str], dropped: Array
) -> None:
    """Reports what was changed in the data's own split, and the classes that it does not train on.

    `dropped` are the samples that a correction leaves out.
    """
    for row in dropped:
        context.skip(sources[row], "a correction drops it")
    sides = arrangement.sides
    if arrangement.grouping.why_redrawn:
        context.warnings.append(f"The data's own split {arrangement.grouping.why_redrawn}, so a new split is drawn.")
    left_out = np.setdiff1d(np.flatnonzero(sides == LEFT_OUT), dropped)
    if len(left_out):
        # Later rows overwrite earlier ones, so each unit ends up with a sample of its most held-out side.
        held_out = {int(arrangement.units[row]): sources[row] for row in np.argsort(sides, kind="stable")}
        for row in left_out:
            context.skip(sources[row], f"it belongs with {held_out[int(arrangement.units[row])]}, which is held out")
        context.warnings.append(
            f"{counted(len(left_out), 'sample has', 'samples have')} a copy or a subject on another side of the "
            "data's own split. Only the held-out copy is used."
        )
    if labels.classes:
        trained = labels.count(labels.y[sides == TRAIN], len(labels.classes))
        counts = zip(labels.classes.items(), trained, strict=True)
        if missing := [name for (name, total), count in counts if total and not count]:
            context.warnings.append(f"The data's own split has no training samples of: {some(missing)}.")


def warn_of_matching_by_name(context: ImportContext, earlier_digests: Array, digests: Array) -> None:
    """Warns where names are all that keeps an earlier search's samples on their sides."""
    if not np.isin(digests, earlier_digests).any():
        context.warnings.append(
            "No sample has the same content as in the earlier search, as happens with another image_size, color or "
            "fit. They were recognised by name alone, so any that was moved or renamed may have changed sides."
        )


def warn_of_duplicates(context: ImportContext, first: Array, y: Array, sources: list[str]) -> None:
    """Warns of exact copies, and of copies with different labels. `first` is the index of each sample's first copy."""
    repeats = int((first != np.arange(len(first))).sum())
    if repeats:
        context.warnings.append(
            f"{counted(repeats, 'sample is an exact duplicate', 'samples are exact duplicates')} of others. "
            "Copies stay on one side of a split."
        )
    conflicts = np.flatnonzero((y != y[first]).reshape(len(y), -1).any(axis=1))
    if len(conflicts):
        pair = f"{sources[first[conflicts[0]]]} and {sources[conflicts[0]]}"
        context.warnings.append(
            f"{counted(len(conflicts), 'duplicate has', 'duplicates have')} different labels, such as {pair}."
        )
