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


def list_entries(reading: Reading, context: ImportContext) -> Listing:
    """Leaves in `reading.entries` those that have a label, in the listing's order."""
    _refuse_lost_characters(reading)
    is_declared = _is_declared(reading)
    if is_declared:
        _drop_unlabelled(reading, context)
    _drop_unlabelled_sides(reading, context)
    reading.are_names |= is_declared
    tags = None if reading.are_names or len(reading.headings) > 1 else _tags(reading, context)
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
    """A held-out side whose labels are blank, or a test side with one answer for all, has had them withheld."""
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
    """Tags stand in one cell, or in a row each."""
    by_file: dict[tuple[str, int | None], list[Entry]] = defaultdict(list)
    for entry in reading.entries:
        by_file[entry.path, entry.side].append(entry)
    tags = split_tags({entry.labels[0] for entry in reading.entries}, context)
    several = sum(len({entry.labels for entry in rows} - {("",)}) > 1 for rows in by_file.values() if len(rows) > 1)
    task = context.options.task
    if several and (task == "multilabel" or (task is None and several >= max(5, len(by_file) / 10))):
        cells = {key: sorted({entry.labels[0] for entry in rows} - {""}) for key, rows in by_file.items()}
        if task or not any("." in cell and cell[0].isdigit() for own in cells.values() for cell in own):
            reading.entries = [rows[0]._replace(labels=("\n".join(cells[key]),)) for key, rows in by_file.items()]
            whole = tags if tags and task is None else {}
            return {"\n".join(own): [tag for cell in own for tag in whole.get(cell, [cell])] for own in cells.values()}
    return None if tags is None else _unless_vectors(reading, tags, context)


def _unless_vectors(reading: Reading, tags: Tags, context: ImportContext) -> Tags | None:
    """A list in a cell can also hold one class, a 0 or 1 for each tag, or several targets."""
    task, lengths = context.options.task, {len(items) for items in tags.values()}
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
    missing = missing_labels({label for labels in reading.classes for label in labels})
    for entry in reading.entries:
        if missing.intersection(entry.labels):
            context.fail(entry.path, "it has no label" + f" ({entry.place})" * (entry.place != entry.path))
    entries = reading.entries = [entry for entry in reading.entries if missing.isdisjoint(entry.labels)]
    context.refuse_if_mostly_failed(len(entries))
    first: dict[tuple[str, ...], Entry] = {}
    for entry in entries:
        first.setdefault(entry.labels, entry)
    places: dict[str, str] = {}
    for entry in sorted(first.values(), key=lambda entry: (entry.table, entry.line)):
        places |= {label: entry.place for label in entry.labels if label not in places}
    plain = plain_numbers(places, "classification" if context.options.labels else context.options.task)
    plain = plain or one_spelling(Counter(label for entry in entries for label in entry.labels), context)
    rows = {labels: row for row, labels in enumerate(first)}
    distinct = np.array([[plain.get(label, label) for label in labels] for labels in first])
    labels = distinct[np.array([rows[entry.labels] for entry in entries], np.intp)]
    return Listing(labels, np.empty(0), class_names=reading.headings if len(reading.headings) > 1 else None)


def _add_groups(listing: Listing, reading: Reading, context: ImportContext) -> None:
    """Folds are made so that what belongs together shares one, so a drawn split keeps each whole."""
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
        is_column = isinstance(context.options.group_by, str)
        listing.group_origin = "" if is_column else reading.group_origin
    elif listing.folds is not None and not listing.sides.any():
        if len(folds) > 2 and context.finds_groups:
            listing.groups, listing.group_origin = listing.folds, reading.group_origin
        elif len(folds) == 2:
            listing.sides, listing.split_origin = (listing.folds * TEST).astype(np.int8), reading.group_origin
