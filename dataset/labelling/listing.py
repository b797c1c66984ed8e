"""Turns a reading's entries into the samples' labels, sides and groups."""

from collections import Counter, defaultdict

import numpy as np

from cnntune.dataset.context import Clue, ImportContext, Listing
from cnntune.dataset.files.names import clean, natural_key
from cnntune.dataset.files.texts import has_lost_character, lost_character
from cnntune.dataset.labelling.amounts import ask_about_amounts
from cnntune.dataset.labelling.spelling import missing_labels, one_spelling, plain_numbers
from cnntune.dataset.labelling.tags import Tags, split_tags
from cnntune.dataset.packed.layout import SIDE_NAMES, TEST, TRAIN
from cnntune.dataset.readings.reading import Entry, Reading
from cnntune.spec.errors import InputError
from cnntune.spec.text.counting import counted

_FEWEST_PLACEHOLDERS = 4
"""Fewer test samples than this may all have one label by chance."""
_FEWEST_TAGGED_FILES, _ONE_TAGGED_FILE_IN = 5, 10
"""Rows are tags if this many files, and one file in so many, have rows with different labels. Fewer are mistakes."""


def list_entries(reading: Reading, context: ImportContext) -> Listing:
    """Lists the reading's samples. Only the entries that have a label stay in `reading.entries`, in the same order."""
    _refuse_lost_characters(reading)
    is_declared = _is_declared(reading)
    if is_declared:
        _drop_unlabelled(reading, context)
    _drop_unlabelled_sides(reading, context)
    reading.are_names |= is_declared
    tags = None
    if not reading.are_names and len(reading.headings) <= 1:
        tags = _tags(reading, context)
    if tags is not None:
        listing = _tagged(reading, tags, context)
    elif reading.are_names:
        listing = Listing(np.array([entry.labels[0] for entry in reading.entries], str), np.empty(0))
        listing.labels_are_names = True
    else:
        listing = _labelled(reading, context)
    entries = reading.entries
    listing.paths = [entry.path for entry in entries]
    listing.sides = np.array([entry.side or TRAIN for entry in entries], np.int8)
    listing.label_origin, listing.split_origin = reading.origin, reading.split_origin
    listing.class_order, listing.headings = reading.class_order, reading.headings
    _add_groups(listing, reading, context)
    if not context.options.labels:
        ask_about_amounts(listing, context.options.task)
    return listing


def _refuse_lost_characters(reading: Reading) -> None:
    # The headings of several columns become the names of tags or classes.
    if len(reading.headings) > 1 and (heading := next(filter(has_lost_character, reading.headings), None)):
        raise lost_character(f"The header of {reading.origin}", heading)
    damaged = {labels for labels in reading.classes if any(map(has_lost_character, labels))}
    if damaged:
        first = next(entry for entry in reading.entries if entry.labels in damaged)
        raise lost_character(first.place, next(filter(has_lost_character, first.labels)))


def _is_declared(reading: Reading) -> bool:
    """Whether each label is one of the classes that the format declares. Nothing is then guessed from their names."""
    declared = {(" ".join(clean(name).split()),) for name in reading.class_order}
    return bool(declared) and reading.classes - {("",)} <= declared


def _drop_unlabelled(reading: Reading, context: ImportContext) -> None:
    unlabelled = [entry.path for entry in reading.entries if entry.labels == ("",)]
    for path in unlabelled:
        context.skip(path, "it has no label")
    if unlabelled:
        context.warnings.append(
            f"{counted(len(unlabelled), 'sample has', 'samples have')} no label, and will be left out."
        )
    reading.entries = [entry for entry in reading.entries if entry.labels != ("",)]
    if not reading.entries:
        raise InputError(f"No sample has a label in {reading.origin}. Give the part of the data that has labels.")


def _drop_unlabelled_sides(reading: Reading, context: ImportContext) -> None:
    """Drops a held-out side whose samples all have one placeholder label, because the true ones were withheld."""
    counts: dict[int, Counter[tuple[str, ...]]] = defaultdict(Counter)
    for entry in reading.entries:
        counts[entry.side or TRAIN][entry.labels] += 1
    for side, own in counts.items():
        if side == TRAIN or len(own) > 1 or len(counts.get(TRAIN, ())) < 2 or reading.are_names:
            continue
        (labels,) = own
        if labels not in counts[TRAIN] or (side == TEST and own.total() >= _FEWEST_PLACEHOLDERS):
            context.warnings.append(
                f"All {own.total():,} {SIDE_NAMES[side]} samples have the label {' '.join(labels[:5])!r}, which is "
                "taken as a placeholder. They are left out."
            )
            for entry in reading.entries:
                if entry.side == side:
                    context.skip(entry.path, "its label is withheld")
            reading.entries = [entry for entry in reading.entries if entry.side != side]


def _tags(reading: Reading, context: ImportContext) -> Tags | None:
    """The tags in each cell, or None if the labels are not tags. A file with a row for each tag gets one entry."""
    by_file: dict[tuple[str, int | None], list[Entry]] = defaultdict(list)
    for entry in reading.entries:
        by_file[entry.path, entry.side].append(entry)
    tags = split_tags({entry.labels[0] for entry in reading.entries}, context)
    several = sum(len({entry.labels for entry in rows} - {("",)}) > 1 for rows in by_file.values() if len(rows) > 1)
    task = context.options.task
    are_many = several >= max(_FEWEST_TAGGED_FILES, len(by_file) / _ONE_TAGGED_FILE_IN)
    if several and (task == "multilabel" or (task is None and are_many)):
        cells = {key: sorted({entry.labels[0] for entry in rows} - {""}) for key, rows in by_file.items()}
        has_fractions = any("." in cell and cell[0].isdigit() for own in cells.values() for cell in own)
        if task or not has_fractions:
            # A file's cells are joined by line breaks, which no label holds.
            reading.entries = [rows[0]._replace(labels=("\n".join(cells[key]),)) for key, rows in by_file.items()]
            in_cell = tags if tags and task is None else {}
            return {
                "\n".join(own): [tag for cell in own for tag in in_cell.get(cell, [cell])] for own in cells.values()
            }
    if tags is None:
        return None
    return _unless_vectors(reading, tags, context)


def _unless_vectors(reading: Reading, tags: Tags, context: ImportContext) -> Tags | None:
    """The tags, unless the lists in the cells hold one class, a 0 or 1 for each tag, or several targets.

    In those cases each item becomes a label of its entry, as if it had a column of its own.
    """
    task = context.options.task
    lengths = {len(items) for items in tags.values()}
    items = {item for own in tags.values() for item in own}
    is_numbers = all(item.lstrip("-").replace(".", "", 1).isdigit() for item in items)
    is_vector = is_numbers and (items <= {"0", "1"} or any("." in item for item in items) or task == "regression")
    if len(lengths) == 1 and ((lengths == {1} and task != "multilabel") or (is_vector and lengths != {1})):
        blank = ("",) * max(lengths)
        reading.entries = [e._replace(labels=tuple(tags.get(e.labels[0], blank))) for e in reading.entries]
        return None
    if task in ("classification", "regression"):
        raise InputError(
            "Samples have lists of labels. Set task to multilabel, or give each one label.", "dataset.task"
        )
    return tags


def _tagged(reading: Reading, tags: Tags, context: ImportContext) -> Listing:
    """A listing with a column of 0 and 1 for each tag."""
    cells = Counter(entry.labels[0] for entry in reading.entries)
    counts: Counter[str] = Counter()
    for cell, count in cells.items():
        counts.update(dict.fromkeys(tags.get(cell, ()), count))
    spelling = one_spelling(counts, context)
    names = sorted(set(spelling.values()), key=natural_key)
    if set(names) <= set(reading.class_order):
        names = [name for name in dict.fromkeys(reading.class_order) if name in counts]
    context.limits.check("unpacked_bytes", len(reading.entries) * len(names), "The table of tags")
    columns = {name: column for column, name in enumerate(names)}
    present = np.zeros((len(reading.entries), len(names)), np.uint8)
    for row, entry in enumerate(reading.entries):
        present[row, [columns[spelling[tag]] for tag in tags.get(entry.labels[0], ())]] = 1
    if cells[""]:
        context.warnings.append(f"{counted(cells[''], 'sample has', 'samples have')} an empty cell, and so no tag.")
    return Listing(present, np.empty(0), class_names=names, are_tags=True)


def _labelled(reading: Reading, context: ImportContext) -> Listing:
    """A listing of classes or numbers, each in one spelling. A sample without a label is reported and dropped."""
    missing = missing_labels({label for labels in reading.classes for label in labels})
    for entry in reading.entries:
        if missing.intersection(entry.labels):
            reason = "it has no label"
            if entry.place != entry.path:
                reason += f" ({entry.place})"
            context.fail(entry.path, reason)
    entries = reading.entries = [entry for entry in reading.entries if missing.isdisjoint(entry.labels)]
    context.refuse_if_mostly_failed(len(entries))
    first: dict[tuple[str, ...], Entry] = {}
    for entry in entries:
        first.setdefault(entry.labels, entry)
    places: dict[str, str] = {}
    for entry in sorted(first.values(), key=lambda entry: (entry.table, entry.line)):
        places |= {label: entry.place for label in entry.labels if label not in places}
    # Labels that are to be renamed are names, whatever they look like.
    task = "classification" if context.options.labels else context.options.task
    plain = plain_numbers(places, task)
    plain = plain or one_spelling(Counter(label for entry in entries for label in entry.labels), context)
    rows = {labels: row for row, labels in enumerate(first)}
    distinct = np.array([[plain.get(label, label) for label in labels] for labels in first])
    labels = distinct[np.array([rows[entry.labels] for entry in entries], np.intp)]
    listing = Listing(labels, np.empty(0))
    if len(reading.headings) > 1:
        listing.class_names = reading.headings
    return listing


def _add_groups(listing: Listing, reading: Reading, context: ImportContext) -> None:
    """Adds the folds, clues and groups.

    A data set's authors keep related samples in one fold. So folds serve as groups, and two folds as the sides.
    """
    entries = reading.entries
    folds = sorted({entry.fold for entry in entries}, key=natural_key)
    if len(folds) > 1:
        numbers = {fold: number for number, fold in enumerate(folds)}
        listing.folds = np.array([numbers[entry.fold] for entry in entries], np.int32)
    for fact in reading.facts:
        values = [fact.values.get(entry.path, "") for entry in entries]
        listing.clues.append(Clue(fact.origin, values, fact.noun, is_stated=bool(fact.noun)))
    if any(entry.group for entry in entries):
        listing.groups = np.array([entry.group for entry in entries])
        is_named_column = isinstance(context.options.group_by, str)
        if not is_named_column:
            listing.group_origin = reading.group_origin
    elif listing.folds is not None and not listing.sides.any():
        if len(folds) > 2 and context.finds_groups:
            listing.groups = listing.folds
            listing.group_origin = reading.group_origin
        elif len(folds) == 2:
            listing.sides = np.where(listing.folds == 0, TRAIN, TEST).astype(np.int8)
            listing.split_origin = reading.group_origin
