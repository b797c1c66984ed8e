"""Tests each reading against the files, and takes the most certain one, or asks the user."""

import re

from cnntune.dataset.context import ImportContext
from cnntune.dataset.files.names import some
from cnntune.dataset.files.trees import Tree
from cnntune.dataset.packed.layout import TRAIN
from cnntune.dataset.readings import filenames, headings
from cnntune.dataset.readings.columns import as_columns
from cnntune.dataset.readings.folders import folder_readings
from cnntune.dataset.readings.manifests import Manifest, find_manifests
from cnntune.dataset.readings.places import Places
from cnntune.dataset.readings.reading import Certainty, Entry, Reading
from cnntune.dataset.readings.sides import add_sides
from cnntune.dataset.readings.tables import table_readings
from cnntune.spec.errors import Answer, InputError
from cnntune.spec.text.counting import counted

_MOST_SHOWN = 12
"""How many answers a question offers."""
_CORRECTED_SHARE = 0.1
"""A table that differs from the class folders for up to this share of its files corrects them. More is a conflict."""
_SPLIT_TABLE = re.compile(r"(split|partition)[^/]*\.(txt|csv|tsv|json|mat)$", re.IGNORECASE)


class Readings:
    """The ways to label `samples`. Folders and names are tried only on `main`, the samples of the commonest kind.

    >>> readings = Readings(tree, samples, main, context)
    >>> readings.gather()
    >>> entries = readings.choose().entries
    """

    def __init__(self, tree: Tree, samples: list[str], main: list[str], context: ImportContext) -> None:
        self._tree = tree
        self._samples = samples
        self._main = main
        self._context = context
        self._places = Places(main)
        self._folders = folder_readings(main, self._places)
        self._manifests: list[Manifest] = []
        self._all: list[Reading] = []

    @property
    def has_class_folders(self) -> bool:
        return any(reading.certainty > Certainty.HINT and len(reading.classes) > 1 for reading in self._folders)

    @property
    def has_tables(self) -> bool:
        return any(reading.tables for reading in self._all)

    def gather(self) -> bool:
        """Makes the readings, and returns whether any is more than a hint."""
        self._manifests = find_manifests(self._tree, self._samples, self._places, self._context)
        self._check_columns()
        self._all = self._candidates()
        return any(reading.certainty > Certainty.HINT for reading in self._usable(self._all))

    def choose(self) -> Reading:
        """The most certain of the gathered readings. Raises a question for the user if there is no single one."""
        usable = self._usable(self._all)
        if not usable:
            if doubtful := [reading for reading in self._all if reading.tables and reading.entries]:
                raise _question(doubtful)
            raise InputError(self._why_none())
        certainty, preference = max((reading.certainty, reading.preference) for reading in usable)
        most_certain = [reading for reading in usable if reading.certainty == certainty]
        rivals = _distinct([each for each in most_certain if each.preference == preference or not each.tables])
        if len(rivals) == 1 and rivals[0].tables and self.has_class_folders and not self._context.options.manifest:
            rivals += self._contradicted(rivals[0])
        if len(rivals) > 1 or certainty == Certainty.HINT:
            raise _question(rivals)
        return self._take(rivals[0])

    def _candidates(self) -> list[Reading]:
        """The readings that the spec asks for, or else those of every layout. A new layout is registered here."""
        options = self._context.options
        in_class_folders = len(self._folders[0].entries) if self.has_class_folders else 0
        tables = table_readings(self._manifests, options, in_class_folders)
        files = self._main
        folders = self._folders
        if options.manifest:
            listed = {path for manifest in self._manifests for path in manifest.files}
            files = [path for path in files if path in listed]
            folders = folder_readings(files, self._places)

        if options.labels_from == "names":
            position = options.label_column if isinstance(options.label_column, int) else None
            return _as_stated(filenames.name_readings(files, self._places, position)[:1])
        if options.labels_from == "folders":
            return _as_stated(folders[:1])
        if options.labels_from == "innermost_folders":
            return _as_stated(folders[-1:])
        if options.labels_from == "table" or (tables and (options.manifest or options.label_column)):
            return tables
        if options.manifest and self.has_class_folders:
            self._context.warnings.append(f"{options.manifest} has no label column, so labels come from the folders.")
            return _as_stated(folders[-1:])

        found = [*tables, *folders]
        if not any(reading.certainty > Certainty.NAMES and len(reading.classes) > 1 for reading in self._usable(found)):
            found += filenames.name_readings(files, self._places)
        return found

    def _usable(self, readings: list[Reading]) -> list[Reading]:
        """The readings that label training files. One that gives them all the same label is a last resort."""
        labelling = []
        varied = []
        for reading in readings:
            labels = {entry.labels for entry in reading.entries if self._is_for_training(entry)}
            # If none of a table's files is found, taking that table tells the user why.
            has_only_failures = reading.failures and not reading.entries and not self.has_class_folders
            if not labels and not has_only_failures:
                continue
            labelling.append(reading)
            if reading.tables and reading.certainty == Certainty.HINT:
                continue
            if len(labels) > 1 or (reading.tables and reading.certainty < Certainty.STATED):
                varied.append(reading)
        asked_for = [reading for reading in labelling if reading.tables and self._context.options.manifest]
        return asked_for or varied or [reading for reading in labelling if reading.certainty > Certainty.HINT]

    def _is_for_training(self, entry: Entry) -> bool:
        return bool(self._context.options.manifest) or self._places.is_for_training(entry.path)

    def _contradicted(self, table: Reading) -> list[Reading]:
        """The class folders' reading, if `table` has the same classes and puts many files in other ones.

        A table that corrects a few files, or has classes of its own, stands and gets a warning.
        """
        folders = self._folders[0]
        options = self._context.options
        if table.sorts_like(folders) and table.classes != folders.classes:
            return []
        differing = sum(mine != theirs for mine, theirs in table.pairs(folders))
        if table.classes == folders.classes and differing > _CORRECTED_SHARE * len(table.entries) + 1:
            if options.label_column or options.labels_from:
                return []
            return [folders]
        if differing and len(table.headings) == 1:
            table.warnings.append(
                f"{counted(differing, 'file has', 'files have')} another label in {some(table.tables)} than the "
                "folder's name, and the table counts. To go by the folders, set labels_from: folders."
            )
        return []

    def _take(self, reading: Reading) -> Reading:
        """Reports the chosen reading's faults, and completes it with held-out labels, sides and groups."""
        context = self._context
        if reading.error:
            raise reading.error
        context.warnings += reading.warnings
        for path, reason in reading.failures:
            context.fail(path, reason)
        if not context.options.manifest:
            self._label_held_out(reading)
        add_sides(reading, self._manifests, self._places, context)
        self._warn_of_unused_tables(reading)
        return reading

    def _warn_of_unused_tables(self, reading: Reading) -> None:
        warnings = self._context.warnings
        is_drawn = not any(entry.side or entry.fold for entry in reading.entries)
        if is_drawn and (unread := list(filter(_SPLIT_TABLE.search, self._tree.files))):
            warnings.append(
                f"{some(unread)} is not used, and the split is drawn. To keep a split, give a table with the columns "
                "path and split."
            )
        if reading.tables:
            return
        for other in self._all:
            is_rival = other.certainty > Certainty.HINT and len(other.entries) * 2 > len(reading.entries)
            if is_rival and other.tables and other.tables[0] not in reading.origin + reading.split_origin:
                warnings.append(
                    f"Labels come from {reading.origin}. To take them from {other.tables[0]}, set manifest."
                )
                return

    def _label_held_out(self, reading: Reading) -> None:
        """Adds held-out files whose labels are in another form, such as a table beside the training side's folders.

        Those labels must name the classes that `reading` has.
        """
        known = {_plain(labels): labels for labels in reading.classes}
        labelled = {entry.path for entry in reading.entries}
        others = list(self._all)
        # Each table by itself too: the training side may have tables of something else, such as boxes.
        for manifest in self._manifests:
            if not manifest.files <= labelled:
                others += table_readings([manifest], self._context.options, 0)
        for other in sorted(others, key=lambda other: -other.certainty):
            held_out = self._held_out_entries(other, labelled)
            labels = {_plain(entry.labels) for entry in held_out}
            if other.certainty > Certainty.HINT and not other.error and len(labels) > 1 and labels <= known.keys():
                reading.entries += [entry._replace(labels=known[_plain(entry.labels)]) for entry in held_out]
                reading.origin += f" and {other.origin}"
                reading.split_origin = reading.split_origin or self._places.split_origin
                labelled |= {entry.path for entry in held_out}

    def _held_out_entries(self, reading: Reading, labelled: set[str]) -> list[Entry]:
        """The entries that are not yet `labelled`, and that a folder or their table's name holds out."""
        named_side = next((each.named_side for each in self._manifests if [each.name] == reading.tables), None)
        entries = []
        for entry in reading.entries:
            if entry.path not in labelled:
                side = self._places.of(entry.path).side or named_side
                if side not in (None, TRAIN):
                    entries.append(entry._replace(side=entry.side or side))
        return entries

    def _check_columns(self) -> None:
        """Refuses a column that the spec names and no manifest has."""
        options = self._context.options
        tables = [manifest.table for manifest in self._manifests]
        for option in ("path_column", "label_column", "split_column", "group_by"):
            asked = getattr(options, option)
            if not asked or not tables:
                continue
            for column in as_columns(asked):
                is_field_of_names = isinstance(column, int) and options.labels_from == "names"
                if not is_field_of_names and all(table.find(column) is None for table in tables):
                    raise headings.no_column(tables[0].name, column, tables[0].header, option)

    def _why_none(self) -> str:
        for manifest in self._manifests:
            if len(manifest.table.header) > 1 and not manifest.table.label_choices:
                return f"The samples have no labels: {manifest.name} has no column of labels that is filled in."
        which = "training samples" if self._places.has_training_side else "samples"
        return (
            f"The {which} have no labels. Put them in one folder for each class, name them like cat.1.jpg, "
            "or add a manifest of path,label."
        )


def _as_stated(readings: list[Reading]) -> list[Reading]:
    """Marks readings as those that the spec asks for."""
    for reading in readings:
        reading.certainty = Certainty.STATED
        reading.warnings = []
    return readings


def _distinct(readings: list[Reading]) -> list[Reading]:
    """Drops each reading that repeats another. Where a table only repeats the folders, the folders stay."""
    without_tables = [reading for reading in readings if not reading.tables]
    if without_tables and any(reading.sorts_like(without_tables[0]) for reading in readings if reading.tables):
        readings = without_tables
    kept: list[Reading] = []
    for reading in readings:
        if not any(_same(reading, other) for other in kept):
            kept.append(reading)
    return kept


def _plain(labels: tuple[str, ...]) -> tuple[str, ...]:
    """The folder 00007 and the cell 7 are one class."""
    return tuple(label.casefold().lstrip("0") for label in labels)


def _same(one: Reading, other: Reading) -> bool:
    if not one.tables and not other.tables:
        return one.sorts_like(other)
    return _assignments(one) == _assignments(other)


def _assignments(reading: Reading) -> set[tuple[str, tuple[str, ...], int | None]]:
    return {(entry.path, entry.labels, entry.side) for entry in reading.entries}


def _question(rivals: list[Reading]) -> InputError:
    """Asks the user to choose among the readings."""
    tables = list(dict.fromkeys(reading.tables[0] for reading in rivals if reading.tables))
    if len(tables) > 1:
        field = "manifest"
        lead = f"There are several manifests: {some(tables)}. Name one"
    elif all(reading.tables for reading in rivals):
        field = "label_column"
        columns = some([some(reading.headings, 3) for reading in rivals], 10)
        if any(reading.certainty > Certainty.HINT for reading in rivals):
            lead = f"The label in {tables[0]} could be in any of these columns: {columns}. Name one in label_column"
        else:
            lead = (
                f"{tables[0]} has no column that looks like labels, only {columns}. If one is, name it in label_column"
            )
    else:
        field = "labels_from"
        lead = "The labels cannot be told for certain. If one of these is right, choose it"
    choices = [
        Answer(
            label=reading.origin[0].upper() + reading.origin[1:],
            options=reading.options,
            detail=reading.describe(),
        )
        for reading in rivals[:_MOST_SHOWN]
    ]
    return InputError(f"{lead}.", f"dataset.{field}", choices=choices)
