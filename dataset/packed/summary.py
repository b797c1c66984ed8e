"""Finishes a packed set: its labels, what a split must respect, and where it all came from."""

import json
from pathlib import Path

import numpy as np

from cnntune.dataset.context import Array, ImportContext, Listing, Packed
from cnntune.dataset.labelling import labels
from cnntune.dataset.labelling.labels import Targets
from cnntune.dataset.packed import cautions, layout
from cnntune.dataset.packed.layout import LEFT_OUT, SIDE_NAMES, TRAIN
from cnntune.spec.sections.dataset import DatasetInfo

_SMALLEST_STRATUM = 20


def finish(context: ImportContext, listing: Listing, packed: Packed) -> DatasetInfo:
    targets = labels.encode(listing, packed.kept, context.options.task)
    copies = np.unique(packed.digests, return_inverse=True)[1]
    groups = _save_numbers(listing.groups, packed.kept, context.folder / layout.GROUPS)
    _save_numbers(listing.folds, packed.kept, context.folder / layout.FOLDS)
    cautions.warn_of_failures(context)
    cautions.warn_of_classes(context, listing, targets)
    cautions.warn_of_duplicates(context, _first_members(copies), targets.y, lambda i: listing.source(packed.kept[i]))
    context.choose(task=targets.task)
    sides = _settle_sides(context, listing.sides[packed.kept], copies, groups)
    cautions.warn_of_untrained_classes(context, targets, sides)
    units = _first_members(copies if groups is None else _join(groups, copies))
    np.save(context.folder / layout.Y, targets.y)
    np.save(context.folder / layout.SPLIT, np.stack([_strata(targets), units, sides]).astype(np.int32))
    with (context.folder / layout.SOURCES).open("w", encoding="ascii") as file:
        file.writelines(json.dumps(listing.source(position)) + "\n" for position in packed.kept)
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
        table=packed.table,
        levels=packed.levels,
        photo_side=context.photo_side,
        target_mean=() if targets.classes else tuple(targets.y.mean(0, np.float64).tolist()),
        target_spread=() if targets.classes else tuple(targets.y.std(0, np.float64).tolist()),
        origin=_origin(listing, own_split, context),
        options=context.options,
    )
    layout.write_info(context.folder, info)
    return info


def _save_numbers(values: Array | None, kept: Array, path: Path) -> Array | None:
    if values is None:
        return None
    numbers = np.unique(values[kept], return_inverse=True)[1].astype(np.int32)
    np.save(path, numbers)
    return numbers


def _origin(listing: Listing, own_split: dict[str, int], context: ImportContext) -> str:
    if len(own_split) > 1:
        rest = "" if "validation" in own_split else ", with validation drawn from train"
        split = f"split from {listing.split_origin}{rest}"
    elif listing.groups is not None:
        split = f"split drawn by {listing.group_origin or context.options.group_by}"
    else:
        split = "split drawn at random"
    return f"Labels from {listing.label_origin}; {split}."


def _tag_strata(y: Array) -> Array:
    """A common combination of tags is a stratum. The other samples go with their rarest tag."""
    by_rarity = y[:, np.argsort(y.sum(axis=0), kind="stable")]
    rarest = np.where(by_rarity.any(axis=1), by_rarity.argmax(axis=1), y.shape[1])
    _, combinations, counts = np.unique(np.packbits(by_rarity, axis=1), axis=0, return_inverse=True, return_counts=True)
    common = np.where(counts[combinations] >= _SMALLEST_STRATUM, combinations + 1, 0)
    return np.unique(rarest * (len(counts) + 1) + common, return_inverse=True)[1]


def _strata(targets: Targets) -> Array:
    """Classes, or bands of the first target, so that each side of a regression covers its whole range."""
    if targets.task == "classification":
        return targets.y
    if targets.task == "multilabel":
        return _tag_strata(targets.y)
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
            f"The data's own split puts one {context.options.group_by or 'group'} on several sides, "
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
