"""What the user should know about a packed set."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from cnntune.dataset.context import Array, ImportContext, Listing
from cnntune.dataset.files.names import some
from cnntune.dataset.labelling.labels import NUMBER, Targets
from cnntune.dataset.packed.layout import TRAIN

_TINY_CLASS = 10
_IMBALANCE = 5
_MANY_NUMBERS = 20


def warn_of_failures(context: ImportContext) -> None:
    if context.not_finite_count:
        context.warnings.append(f"{context.not_finite_count:,} samples hold NaN or infinity, and were skipped.")
    if others := context.failed_count - context.not_finite_count:
        context.warnings.append(f"{others:,} samples cannot be used, and were skipped.")


def warn_of_classes(context: ImportContext, listing: Listing, targets: Targets) -> None:
    classes = targets.classes
    if not classes:
        return
    noun = "tags" if targets.task == "multilabel" else "classes"
    largest, smallest = max(classes, key=classes.__getitem__), min(classes, key=classes.__getitem__)
    if classes[largest] >= _IMBALANCE * classes[smallest]:
        context.warnings.append(
            f"The {noun} are imbalanced: {largest} has {classes[largest]:,} samples "
            f"and {smallest} has {classes[smallest]:,}."
        )
    if tiny := [name for name, count in classes.items() if count < _TINY_CLASS]:
        context.warnings.append(f"Tiny {noun}, with fewer than {_TINY_CLASS} samples, get rough scores: {some(tiny)}.")
    if context.options.task is None and targets.task == "classification" and _look_like_amounts(classes, len(tiny)):
        context.warnings.append(
            f"The labels are {len(classes):,} numbers from {next(iter(classes))} to {list(classes)[-1]}, taken as "
            "classes. If they are amounts, set task: regression."
        )
    spellings = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        context.warnings.append(f"Labels that differ only in letter case count as different {noun}: {some(alike)}.")
    if listing.labels_are_names and (lost := set(listing.labels.ravel().tolist()) - classes.keys()):
        context.warnings.append(f"These classes have no usable samples, and are left out: {some(sorted(lost))}.")


def _look_like_amounts(classes: dict[str, int], tiny: int) -> bool:
    """Class numbers count up from 0 or 1 without gaps, and each has its share of samples."""
    if not all(map(NUMBER.fullmatch, classes)):
        return False
    highest, many = max(map(float, classes)), len(classes) > _MANY_NUMBERS
    return (many and (tiny > len(classes) / 2 or highest > len(classes))) or (5 < len(classes) < highest / 2)


def warn_of_untrained_classes(context: ImportContext, targets: Targets, sides: Array) -> None:
    if targets.classes:
        y = targets.y[sides == TRAIN]
        trained = y.sum(axis=0) if y.ndim == 2 else np.bincount(y, minlength=len(targets.classes))
        counts = zip(targets.classes.items(), trained, strict=True)
        if missing := [name for (name, total), count in counts if total and not count]:
            context.warnings.append(f"The data's own split has no training samples of: {some(missing)}.")


def warn_of_duplicates(context: ImportContext, first: Array, y: Array, source: Callable[[int], str]) -> None:
    """`first` is each sample's first copy."""
    if repeats := int((first != np.arange(len(first))).sum()):
        context.warnings.append(
            f"{repeats:,} samples are exact duplicates of others. Copies stay on one side of a split."
        )
    conflicts = np.flatnonzero((y != y[first]).reshape(len(y), -1).any(axis=1))
    if len(conflicts):
        pair = f"{source(first[conflicts[0]])} and {source(conflicts[0])}"
        context.warnings.append(f"{len(conflicts):,} duplicates have different labels, such as {pair}.")
