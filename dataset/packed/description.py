"""Builds the description of a newly packed set, which `cnntune inspect` shows."""

import numpy as np

from cnntune.dataset.context import Array, ImportContext, Listing, Packed
from cnntune.dataset.grouping import wording
from cnntune.dataset.grouping.arrangement import Arrangement
from cnntune.dataset.labelling.encoded import Labels
from cnntune.dataset.packed.layout import SIDE_NAMES
from cnntune.spec.sections.dataset import ATTACHED_OPTIONS, DatasetInfo, Grouping


def describe(
    context: ImportContext, listing: Listing, packed: Packed, labels: Labels, arrangement: Arrangement
) -> DatasetInfo:
    """All of the description but the statistics, which need a split."""
    own_split = _own_split_sizes(arrangement.sides)
    unlabelled = packed.unlabelled
    if arrangement.group_names:
        # Unlabelled pictures may show a subject that the split holds out, and nothing says whose they are.
        unlabelled = 0
    dtype = "uint8" if packed.dtype == np.uint8 else "float32"
    return DatasetInfo(
        kind=packed.kind,
        task=labels.task,
        samples=len(labels.y),
        classes=labels.classes,
        outputs=len(labels.classes) or labels.y.shape[1],
        shape=packed.shape,
        scaling=packed.scaling,
        skipped=tuple(sorted(context.skipped, key=lambda file: file.path)),
        skipped_count=context.skipped_count,
        unlabelled=unlabelled,
        warnings=tuple(context.warnings),
        dtype=dtype,
        own_split=own_split,
        groups=len(arrangement.group_names) or None,
        grouping=arrangement.grouping,
        audio=packed.audio,
        table=packed.table,
        levels=packed.levels,
        photo_side=context.photo_side,
        photo_aspect=context.photo_aspect,
        keeps_files=packed.keeps_files,
        reduced_to=packed.reduced_to,
        targets=_target_names(listing, labels),
        origin=_origin(listing, own_split, arrangement.grouping),
        # The paths of attached files mean nothing on another machine.
        options=context.options.model_copy(update=dict.fromkeys(ATTACHED_OPTIONS)),
    )


def _own_split_sizes(sides: Array) -> dict[str, int]:
    """The number of samples on each side that has any. Empty if they are all on one side."""
    counts = {name: int((sides == side).sum()) for side, name in enumerate(SIDE_NAMES)}
    sizes = {name: count for name, count in counts.items() if count}
    if len(sizes) < 2:
        return {}
    return sizes


def _target_names(listing: Listing, labels: Labels) -> tuple[str, ...]:
    """The headings of a regression's columns, unless they are only the columns' numbers."""
    if labels.rules.has_classes or all(map(str.isdecimal, listing.headings)):
        return ()
    if len(listing.headings) != labels.y.shape[1]:
        return ()
    return tuple(listing.headings)


def _origin(listing: Listing, own_split: dict[str, int], grouping: Grouping) -> str:
    """Says in one line where the labels, the split and the groups came from."""
    if own_split:
        split = f"split from {listing.split_origin}"
        if "validation" not in own_split:
            split += ", with validation drawn from train"
    elif grouping.origin and not grouping.is_found:
        split = f"split drawn by {grouping.origin}"
    else:
        split = "split drawn at random"
    return f"Labels from {listing.label_origin}; {split}. {wording.describe(grouping)}".rstrip()
