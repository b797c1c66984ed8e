"""The last step of an import: once the samples are packed, it writes every other file of the packed set."""

import json
from pathlib import Path

import numpy as np

from cnntune.dataset.context import Array, ImportContext, Listing, Packed
from cnntune.dataset.grouping.arrangement import Arrangement
from cnntune.dataset.grouping.arranging import arrange_samples
from cnntune.dataset.grouping.continuing import continued_sides, earlier_places
from cnntune.dataset.grouping.units import units_of
from cnntune.dataset.labelling.corrections import Corrected, corrected, read_corrections
from cnntune.dataset.labelling.labels import encode, with_class_count
from cnntune.dataset.labelling.renaming import renamed
from cnntune.dataset.packed import cautions, layout, statistics
from cnntune.dataset.packed.description import describe
from cnntune.dataset.packed.handover import Handover
from cnntune.dataset.packed.layout import LEFT_OUT, TRAIN
from cnntune.dataset.packed.reader import PackedSet
from cnntune.dataset.packed.writer import short_digests
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import NO_GROUPS, DatasetInfo, DatasetSpec
from cnntune.spec.text.counting import counted


def finish(context: ImportContext, listing: Listing, packed: Packed, sibling: Path | None = None) -> DatasetInfo:
    """Writes the labels, the arrangement and the description beside the packed samples.

    `sibling` is a packed set of the same data at another picture size, whose groups and sides are taken over.
    """
    folder = context.folder
    sources = [listing.source(position) for position in packed.kept.tolist()]
    digests = short_digests(packed.digests)
    labels, dropped, confirmed = _final_labels(context, listing, packed, sources)
    np.save(folder / layout.Y, labels.y)
    np.save(folder / layout.DIGESTS, digests)
    with (folder / layout.SOURCES).open("w", encoding="ascii") as file:
        file.writelines(json.dumps(source) + "\n" for source in sources)
    if context.options.corrections:
        np.save(folder / layout.CONFIRMED, confirmed)
    if listing.folds is not None:
        folds = np.unique(listing.folds[packed.kept], return_inverse=True)[1]
        np.save(folder / layout.FOLDS, folds.astype(np.int32))

    strata = labels.strata()
    duplicates = units_of(packed.digests)
    if sibling and (sibling / layout.SOURCES).read_bytes() == (folder / layout.SOURCES).read_bytes():
        arrangement = Arrangement.load(sibling)
    else:
        arrangement = arrange_samples(context, listing, packed, labels, strata, duplicates)
        if context.options.sides_from:
            earlier = Handover.read(Path(context.options.sides_from))
            places = earlier_places(earlier, digests, sources)
            arrangement.sides = continued_sides(earlier, places, arrangement, strata)
            cautions.warn_of_matching_by_name(context, earlier.digests, digests)
            listing.split_origin = f"the earlier search, with {counted(int((places < 0).sum()), 'new sample')}"
    arrangement.sides[dropped] = LEFT_OUT
    arrangement.save(folder, strata)
    if packed.keeps_files:
        (folder / layout.X).unlink()

    if not context.like:
        cautions.refuse_one_training_class(labels, arrangement.sides)
    cautions.warn_of_failures(context)
    cautions.warn_of_classes(context, listing, labels)
    cautions.warn_of_duplicates(context, duplicates, labels.y, sources)
    cautions.warn_of_own_split(context, labels, arrangement, sources, dropped)

    if len(dropped) or len(confirmed):
        listing.label_origin += f", with {len(confirmed):,} confirmed or corrected and {len(dropped):,} dropped"
    context.choose(task=labels.task)
    if not context.finds_groups:
        context.choose(group_by=NO_GROUPS)
    # The statistics are measured on the opened set, which needs a description. So that is written twice.
    layout.write_info(folder, describe(context, listing, packed, labels, arrangement))
    info = _with_default_statistics(PackedSet.open(folder), arrangement.sides)
    layout.write_info(folder, info)
    return info


def _final_labels(context: ImportContext, listing: Listing, packed: Packed, sources: list[str]) -> Corrected:
    """The labels as they were read, then renamed, and then corrected."""
    options = context.options
    task = options.task
    is_one_column = listing.labels.size == len(listing.labels) and not listing.are_tags
    if options.labels and is_one_column and task != "multilabel":
        # Labels that are to be renamed are names, whatever they look like.
        task = "classification"
    labels = encode(listing, packed.kept, task)
    if options.labels:
        labels = renamed(labels, options.labels, as_numbers=options.task == "regression", is_strict=not context.like)
    if not context.like:
        labels.require_variety()
    if options.class_count:
        labels = with_class_count(labels, options.class_count)
    corrections = []
    if options.corrections:
        corrections = read_corrections(Path(options.corrections), context.limits)
    return corrected(labels, sources, corrections, context)


def _with_default_statistics(data: PackedSet, sides: Array) -> DatasetInfo:
    """The set's description, with the statistics of the training samples of the default split."""
    default = DatasetSpec(source="default")
    try:
        train = data.split(default.validation, default.test, default.seed).train
    except InputError:
        # Other shares may still give a split, and a search with those shares measures its own training samples.
        train = np.flatnonzero(sides == TRAIN)

    def rows(first: int, count: int) -> Array:
        if data.info.keeps_files:
            return data.gather(np.arange(first, first + count))
        return data.x[first : first + count]

    return data.info.with_statistics(statistics.measure(data.info, rows, data.y, train, data.offsets))
