"""Finishes a packed set: its labels, what a split must respect, and where it all came from."""

import json
from functools import cache
from pathlib import Path

import numpy as np

from cnntune.dataset.context import Array, Clue, ImportContext, Listing, Packed
from cnntune.dataset.files.names import some, subject_noun
from cnntune.dataset.grouping import wording
from cnntune.dataset.grouping.arrangement import Arrangement, arrange, same_original
from cnntune.dataset.grouping.continuing import continued_sides, earlier_places
from cnntune.dataset.grouping.copies import near_copies
from cnntune.dataset.grouping.sketches import sketch
from cnntune.dataset.grouping.subjects import SampleFacts, Subjects, find_subjects
from cnntune.dataset.grouping.units import merge, units_of
from cnntune.dataset.labelling import labels
from cnntune.dataset.labelling.corrections import Corrected, corrected, read_corrections
from cnntune.dataset.labelling.encoded import Labels
from cnntune.dataset.labelling.renaming import renamed
from cnntune.dataset.packed import cautions, layout, statistics
from cnntune.dataset.packed.handover import Handover
from cnntune.dataset.packed.layout import LEFT_OUT, SIDE_NAMES, TRAIN
from cnntune.dataset.packed.reader import PackedSet
from cnntune.dataset.packed.writer import short_digests
from cnntune.spec.errors import Answer, InputError
from cnntune.spec.sections.dataset import ATTACHED_OPTIONS, NO_GROUPS, DatasetInfo, DatasetSpec, Grouping
from cnntune.spec.text.counting import counted


def finish(context: ImportContext, listing: Listing, packed: Packed, sibling: Path | None = None) -> DatasetInfo:
    """`sibling` is a pack of the same data at another picture size, whose groups and sides are taken over."""
    folder = context.folder
    sources = [listing.source(position) for position in packed.kept.tolist()]
    targets, dropped, confirmed = _targets(context, listing, packed, sources)
    np.save(folder / layout.DIGESTS, digests := short_digests(packed.digests))
    if context.options.corrections:
        np.save(folder / layout.CONFIRMED, confirmed)
    (folder / layout.SOURCES).write_text("".join(json.dumps(source) + "\n" for source in sources), encoding="ascii")
    np.save(folder / layout.Y, targets.y)
    if listing.folds is not None:
        np.save(folder / layout.FOLDS, np.unique(listing.folds[packed.kept], return_inverse=True)[1].astype(np.int32))
    strata, duplicates = targets.strata(), units_of(packed.digests)
    if sibling and (sibling / layout.SOURCES).read_bytes() == (folder / layout.SOURCES).read_bytes():
        arrangement = Arrangement.load(sibling)
    else:
        arrangement = _arrange(context, listing, packed, targets, strata, duplicates)
        if context.options.sides_from:
            earlier = Handover.read(Path(context.options.sides_from))
            places = earlier_places(earlier, digests, sources)
            arrangement.sides = continued_sides(earlier, places, arrangement, strata)
            listing.split_origin = f"the earlier search, with {counted(int((places < 0).sum()), 'new sample')}"
    arrangement.sides[dropped] = LEFT_OUT
    arrangement.save(folder, strata)
    if not context.like:
        _refuse_one_class(targets, arrangement.sides)
    cautions.warn_of_failures(context)
    if len(dropped) or len(confirmed):
        listing.label_origin += f", with {len(confirmed):,} confirmed or corrected and {len(dropped):,} dropped"
    cautions.warn_of_classes(context, listing, targets)
    cautions.warn_of_duplicates(context, duplicates, targets.y, sources)
    cautions.warn_of_own_split(context, targets, arrangement, sources, dropped)
    context.choose(task=targets.task, group_by=context.options.group_by if context.finds_groups else NO_GROUPS)
    own_split = {name: int((arrangement.sides == side).sum()) for side, name in enumerate(SIDE_NAMES)}
    own_split = {name: count for name, count in own_split.items() if count}
    is_named = not targets.rules.has_classes and not all(map(str.isdecimal, listing.headings))
    info = DatasetInfo(
        kind=packed.kind,
        task=targets.task,
        samples=len(targets.y),
        classes=targets.classes,
        outputs=len(targets.classes) or targets.y.shape[1],
        shape=packed.shape,
        scaling=packed.scaling,
        skipped=tuple(sorted(context.skipped, key=lambda file: file.path)),
        skipped_count=context.skipped_count,
        # They may show the subjects that the split holds out, and nothing says whose they are.
        unlabelled=0 if len(arrangement.group_names) else packed.unlabelled,
        warnings=tuple(context.warnings),
        dtype="uint8" if packed.dtype == np.uint8 else "float32",
        own_split=own_split if len(own_split) > 1 else {},
        groups=len(arrangement.group_names) or None,
        grouping=arrangement.grouping,
        audio=packed.audio,
        table=packed.table,
        levels=packed.levels,
        photo_side=context.photo_side,
        photo_aspect=context.photo_aspect,
        targets=tuple(listing.headings) if is_named and len(listing.headings) == targets.y.shape[1] else (),
        origin=_origin(listing, own_split, arrangement.grouping),
        # The paths of attached files are this machine's own.
        options=context.options.model_copy(update=dict.fromkeys(ATTACHED_OPTIONS)),
    )
    layout.write_info(folder, info)
    info = _with_default_statistics(PackedSet.open(folder), arrangement.sides)
    layout.write_info(folder, info)
    return info


def _targets(context: ImportContext, listing: Listing, packed: Packed, sources: list[str]) -> Corrected:
    """The labels as they were read, then renamed, and then corrected."""
    options = context.options
    # Labels that are to be renamed are names, whatever they look like.
    is_one_column = listing.labels.size == len(listing.labels) and not listing.are_tags
    as_names = options.labels and is_one_column and options.task != "multilabel"
    targets = labels.encode(listing, packed.kept, "classification" if as_names else options.task)
    if options.labels:
        targets = renamed(targets, options.labels, as_numbers=options.task == "regression", is_strict=not context.like)
    if not context.like:
        targets.require_variety()
    if options.class_count:
        targets = labels.with_class_count(targets, options.class_count)
    corrections = read_corrections(Path(options.corrections), context.limits) if options.corrections else []
    return corrected(targets, sources, corrections, context)


def _arrange(
    context: ImportContext, listing: Listing, packed: Packed, targets: Labels, strata: Array, duplicates: Array
) -> Arrangement:
    kept = packed.kept.tolist()
    sides = listing.sides[packed.kept]
    if context.options.redraw:
        sides = np.full_like(sides, TRAIN)
    elif not (sides == TRAIN).any():
        context.warnings.append("The data's own split has no training samples, so a new split is drawn.")
        sides = np.full_like(sides, TRAIN)
    x = _rows_to_compare(context.folder, packed)
    files = units_of(packed.kept)
    samples = SampleFacts(
        strata=strata,
        classes=targets.y if targets.rules.is_exclusive else np.zeros_like(strata),
        sides=sides,
        files=files,
        duplicates=merge(files, duplicates),
        paths=[listing.file_names[position] for position in kept] if listing.file_names else [],
        sketches=cache(lambda: sketch(x)),
    )
    subjects, near = None, np.empty((0, 2), np.intp)
    if listing.groups is not None:
        asked = str(context.options.group_by or "")
        origin, values = listing.group_origin or asked, listing.groups[packed.kept]
        subjects = Subjects(Clue(origin, values.tolist(), subject_noun(origin)), units_of(values.astype(str)))
    elif context.finds_groups:
        given = [clue._replace(values=[clue.values[position] for position in kept]) for clue in listing.clues]
        subjects = find_subjects(given, samples)
    if context.finds_groups and packed.kind in ("images", "audio"):
        near = near_copies(x, samples.sketches(), strata, is_sound=packed.kind == "audio")
        # A look-alike with another label cannot make a score too good, so the data's own split may part them.
        first, second = near.T
        is_same_label = (targets.y[first] == targets.y[second]).reshape(len(near), targets.y[0].size).all(axis=1)
        near = np.concatenate([near[is_same_label | (sides[first] == sides[second])], same_original(samples)])
    return arrange(samples, subjects, near, is_found=listing.groups is None)


def _rows_to_compare(folder: Path, packed: Packed) -> Array:
    """A row for each sample. Of a sequence, some steps from its start."""
    x = np.asarray(np.load(folder / layout.X, mmap_mode="r"))
    if packed.kind != "sequences":
        return x
    steps = np.unique(np.linspace(0, packed.shape[0] - 1, 16).astype(int))
    return np.asarray(x[np.load(folder / layout.OFFSETS)[:-1, None] + steps])


def _refuse_one_class(targets: Labels, sides: Array) -> None:
    if targets.rules.is_exclusive and len(trained := np.unique(targets.y[sides == TRAIN])) == 1:
        names = list(targets.classes)
        only = names.pop(trained[0])
        raise InputError(
            f"The training samples have only one class, {only!r}, so a model could not learn {some(names)}. "
            "Move some samples of each class to the training side, or draw a new split from all of them.",
            "dataset.redraw",
            choices=[Answer(label="Draw a new split from all samples", options={"redraw": True})],
        )


def _with_default_statistics(data: PackedSet, sides: Array) -> DatasetInfo:
    default = DatasetSpec(source="default")
    try:
        train = data.split(default.validation, default.test, default.seed).train
    except InputError:
        # Other shares may still give a split, and a search with those measures its own training samples.
        train = np.flatnonzero(sides == TRAIN)
    measured = statistics.measure(data.info, lambda first, count: data.x[first:][:count], data.y, train, data.offsets)
    return data.info.with_statistics(measured)


def _origin(listing: Listing, own_split: dict[str, int], grouping: Grouping) -> str:
    if len(own_split) > 1:
        rest = "" if "validation" in own_split else ", with validation drawn from train"
        split = f"split from {listing.split_origin}{rest}"
    elif grouping.origin and not grouping.is_found:
        split = f"split drawn by {grouping.origin}"
    else:
        split = "split drawn at random"
    return f"Labels from {listing.label_origin}; {split}. {wording.describe(grouping)}".rstrip()
