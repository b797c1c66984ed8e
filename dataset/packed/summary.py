"""Finishes a packed set: its labels, what a split must respect, and what the user should know."""

from collections import Counter

import numpy as np

from cnntune.dataset.context import Array, ImportContext, Listing, Packed
from cnntune.dataset.files.names import some
from cnntune.dataset.labelling import labels
from cnntune.dataset.labelling.labels import Targets
from cnntune.dataset.packed import layout
from cnntune.dataset.packed.layout import LEFT_OUT, SIDE_NAMES, TRAIN
from cnntune.spec.sections.dataset import DatasetInfo

_TINY_CLASS = 10
_IMBALANCE = 5


def finish(context: ImportContext, listing: Listing, packed: Packed) -> DatasetInfo:
    targets = labels.encode(listing, packed.kept, context.options.task)
    context.choose(task=targets.task)
    copies = np.unique(packed.digests, return_inverse=True)[1]
    groups = None if listing.groups is None else np.unique(listing.groups[packed.kept], return_inverse=True)[1]
    _warn_of_failures(context)
    _warn_of_classes(context, targets)
    if listing.labels_are_names and targets.classes and (lost := set(listing.labels.tolist()) - targets.classes.keys()):
        context.warnings.append(f"These classes have no usable samples, and are left out: {some(sorted(lost))}.")
    _warn_of_duplicates(context, copies, targets.y, [listing.paths[i] for i in packed.kept] if listing.paths else None)
    sides = _settle_sides(context, listing.sides[packed.kept], copies, groups)
    _warn_of_untrained_classes(context, targets, sides)
    units = _first_members(copies if groups is None else _join(groups, copies))
    np.save(context.folder / layout.Y, targets.y)
    np.save(context.folder / layout.SPLIT, np.stack([_strata(targets), units, sides]).astype(np.int32))
    own_split = {name: int((sides == side).sum()) for side, name in enumerate(SIDE_NAMES) if (sides == side).any()}
    info = DatasetInfo(
        kind=packed.kind,
        task=targets.task,
        samples=len(targets.y),
        classes=targets.classes,
        outputs=len(targets.classes) or targets.y.shape[1],
        shape=packed.shape,
        scaling=packed.scaling,
        mean=packed.mean,
        variance=packed.variance,
        skipped=tuple(sorted(context.skipped, key=lambda file: file.path)),
        skipped_count=context.skipped_count,
        warnings=tuple(context.warnings),
        dtype="uint8" if packed.dtype == np.uint8 else "float32",
        own_split=own_split if len(own_split) > 1 else {},
        groups=None if groups is None else int(groups.max()) + 1,
        audio=packed.audio,
        photo_side=context.photo_side,
        target_mean=() if targets.classes else tuple(targets.y.mean(0, np.float64).tolist()),
        target_spread=() if targets.classes else tuple(targets.y.std(0, np.float64).tolist()),
        options=context.options,
    )
    layout.write_info(context.folder, info)
    return info


def _strata(targets: Targets) -> Array:
    """Classes, or bands of the first target, so that each side of a regression covers its whole range."""
    if targets.task == "classification":
        return targets.y
    count = len(targets.y)
    return targets.y[:, 0].argsort(kind="stable").argsort() * min(10, max(1, count // 20)) // count


def _first_members(units: Array) -> Array:
    """Names each unit by its first sample, so that a split does not hang on how the samples were resized."""
    _, first, inverse = np.unique(units, return_index=True, return_inverse=True)
    return first[inverse]


def _join(groups: Array, copies: Array) -> Array:
    """Merges groups that share a duplicate."""
    parents = list(range(groups.max() + 1))

    def root(group: int) -> int:
        while parents[group] != group:
            parents[group] = parents[parents[group]]
            group = parents[group]
        return group

    others = groups[_first_members(copies)]
    for index in np.flatnonzero(others != groups):
        parents[root(groups[index])] = root(others[index])
    return np.array([root(group) for group in range(len(parents))])[groups]


def _last_side(units: Array, sides: Array) -> Array:
    """For each sample, the most held-out side that its unit is on."""
    last = np.zeros(units.max() + 1, sides.dtype)
    np.maximum.at(last, units, sides)
    return last[units]


def _settle_sides(context: ImportContext, sides: Array, copies: Array, groups: Array | None) -> Array:
    if not (sides == TRAIN).any():
        context.warnings.append("The data's own split has no training samples, so a new split is drawn.")
        return np.full_like(sides, TRAIN)
    if groups is not None and (_last_side(groups, sides) != sides).any():
        context.warnings.append(
            f"The data's own split puts one {context.options.group_by} on several sides, "
            "so a new split is drawn by group."
        )
        return np.full_like(sides, TRAIN)
    leaked = _last_side(copies, sides) != sides
    if not leaked.any():
        return sides
    found = f"{leaked.sum():,} samples have an exact duplicate on another side of the data's own split."
    if any(leaked[sides == side].mean() > 0.5 for side in np.unique(sides)):
        context.warnings.append(f"{found} They are too many to leave out, so scores will be too good.")
        return sides
    context.warnings.append(f"{found} Only the held-out copy is used.")
    return np.where(leaked, LEFT_OUT, sides)


def _warn_of_failures(context: ImportContext) -> None:
    if context.not_finite_count:
        context.warnings.append(f"{context.not_finite_count:,} samples hold NaN or infinity, and were skipped.")
    if others := context.failed_count - context.not_finite_count:
        context.warnings.append(f"{others:,} samples cannot be used, and were skipped.")


def _warn_of_classes(context: ImportContext, targets: Targets) -> None:
    classes = targets.classes
    if not classes:
        return
    largest, smallest = max(classes, key=classes.__getitem__), min(classes, key=classes.__getitem__)
    if classes[largest] >= _IMBALANCE * classes[smallest]:
        context.warnings.append(
            f"The classes are imbalanced: {largest} has {classes[largest]:,} samples "
            f"and {smallest} has {classes[smallest]:,}."
        )
    if tiny := [name for name, count in classes.items() if count < _TINY_CLASS]:
        context.warnings.append(f"Tiny classes, with fewer than {_TINY_CLASS} samples, get rough scores: {some(tiny)}.")
    if len(classes) > 20 and len(tiny) > len(classes) / 2 and all(map(labels.NUMBER.fullmatch, classes)):
        context.warnings.append(
            f"The labels are {len(classes):,} numbers. If they are amounts, set task to regression."
        )
    spellings = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        context.warnings.append(f"Labels that differ only in letter case count as different classes: {some(alike)}.")


def _warn_of_untrained_classes(context: ImportContext, targets: Targets, sides: Array) -> None:
    if targets.classes:
        trained = np.bincount(targets.y[sides == TRAIN], minlength=len(targets.classes))
        if missing := [name for name, count in zip(targets.classes, trained, strict=True) if not count]:
            context.warnings.append(f"The data's own split has no training samples of: {some(missing)}.")


def _warn_of_duplicates(context: ImportContext, copies: Array, y: Array, paths: list[str] | None) -> None:
    first = _first_members(copies)
    if repeats := int((first != np.arange(len(first))).sum()):
        context.warnings.append(
            f"{repeats:,} samples are exact duplicates of others. Copies stay on one side of a split."
        )
    conflicts = np.flatnonzero((y != y[first]).reshape(len(y), -1).any(axis=1))
    if len(conflicts):
        pair = " and ".join(paths[i] if paths else f"sample {i}" for i in (first[conflicts[0]], conflicts[0]))
        context.warnings.append(f"{len(conflicts):,} duplicates have different labels, such as {pair}.")
