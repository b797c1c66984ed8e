"""Tests each reading against the files, and takes the one that stands alone."""

import re

from cnntune.dataset.context import ImportContext
from cnntune.dataset.files.names import some
from cnntune.dataset.files.trees import Tree
from cnntune.dataset.packed.layout import TRAIN
from cnntune.dataset.readings import filenames, headings
from cnntune.dataset.readings.folders import folder_readings
from cnntune.dataset.readings.manifests import Manifest, find_manifests
from cnntune.dataset.readings.places import Places
from cnntune.dataset.readings.reading import Certainty, Entry, Reading
from cnntune.dataset.readings.sides import add_sides
from cnntune.dataset.readings.tables import table_readings
from cnntune.spec.errors import Answer, InputError
from cnntune.spec.text.counting import counted

_MOST_SHOWN = 12
_SPLIT_TABLE = re.compile(r"(split|partition)[^/]*\.(txt|csv|tsv|json|mat)$", re.IGNORECASE)


class Readings:
    """The ways to label `samples`, of which folders and names are tried on those of the main kind.

    >>> readings = Readings(tree, samples, main, context)
    >>> entries = readings.choose().entries
    """

    def __init__(self, tree: Tree, samples: list[str], main: list[str], context: ImportContext) -> None:
        self._tree, self._samples, self._main, self._context = tree, samples, main, context
        self._places = Places(main)
        self._folders = folder_readings(main, self._places)
        self._manifests: list[Manifest] = []
        self._all: list[Reading] = []

    @property
    def has_class_folders(self) -> bool:
        return any(reading.evidence and len(reading.classes) > 1 for reading in self._folders)

    @property
    def has_tables(self) -> bool:
        return any(reading.tables for reading in self._all)

    def gather(self) -> bool:
        """Whether any reading has more than a hint for it."""
        options = self._context.options
        self._manifests = find_manifests(self._tree, self._samples, self._places, self._context)
        self._check_columns()
        in_folders = len(self._folders[0].entries) if self.has_class_folders else 0
        tables = table_readings(self._manifests, options, in_folders)
        listed = {path for manifest in self._manifests for path in manifest.files}
        files = [path for path in self._main if path in listed] if options.manifest else self._main
        folders = folder_readings(files, self._places) if options.manifest else self._folders
        if options.labels_from == "names":
            position = options.label_column if isinstance(options.label_column, int) else None
            self._all = _asked(filenames.name_readings(files, self._places, position)[:1])
        elif options.labels_from in ("folders", "innermost_folders"):
            self._all = _asked(folders[:1] if options.labels_from == "folders" else folders[-1:])
        elif options.labels_from == "table" or (tables and (options.manifest or options.label_column)):
            self._all = tables
        elif options.manifest and self.has_class_folders:
            self._context.warnings.append(f"{options.manifest} has no label column, so labels come from the folders.")
            self._all = folders[-1:] and _asked(folders[-1:])
        else:
            self._all = [*tables, *folders]
            if not any(reading.evidence > Certainty.NAMES and len(reading.classes) > 1 for reading in self._standing()):
                self._all += filenames.name_readings(files, self._places)
        return any(reading.evidence for reading in self._standing())

    def choose(self) -> Reading:
        standing = self._standing()
        if not standing:
            doubtful = [reading for reading in self._all if reading.tables and reading.entries]
            raise _refusal(doubtful) if doubtful else InputError(self._why_none())
        best = max((reading.evidence, reading.preference) for reading in standing)
        top = [r for r in standing if r.evidence == best[0] and (r.preference == best[1] or not r.tables)]
        rivals = self._distinct(top)
        if len(rivals) == 1 and rivals[0].tables and self.has_class_folders and not self._context.options.manifest:
            rivals += self._contradicted(rivals[0])
        if len(rivals) > 1 or not best[0]:
            raise _refusal(rivals)
        return self._take(rivals[0])

    def _standing(self) -> list[Reading]:
        """Those that label training files, and not all alike unless no other reading does better."""
        found = []
        for reading in self._all:
            labels = {entry.labels for entry in reading.entries if self._is_for_training(entry)}
            if labels or (reading.failures and not reading.entries and not self.has_class_folders):
                found.append((reading, len(labels) > 1 or bool(reading.tables and reading.evidence < Certainty.STATED)))
        sorting = [reading for reading, sorts in found if sorts and (reading.evidence or not reading.tables)]
        stated = [reading for reading, _ in found if reading.tables and self._context.options.manifest]
        return stated or sorting or [reading for reading, _ in found if reading.evidence]

    def _is_for_training(self, entry: Entry) -> bool:
        return bool(self._context.options.manifest) or self._places.is_for_training(entry.path)

    def _distinct(self, readings: list[Reading]) -> list[Reading]:
        folders = [reading for reading in readings if not reading.tables]
        if folders and any(reading.sorts_like(folders[0]) for reading in readings if reading.tables):
            readings = folders
        kept: list[Reading] = []
        for reading in readings:
            if not any(_same(reading, other) for other in kept):
                kept.append(reading)
        return kept

    def _contradicted(self, table: Reading) -> list[Reading]:
        """A table may correct a few files, or label folders that sort them otherwise. It may not say the opposite."""
        folders = self._folders[0]
        if table.sorts_like(folders) and table.classes != folders.classes:
            return []
        pairs = [(mine, theirs) for mine, theirs in table.pairs(folders) if mine != theirs]
        if table.classes == folders.classes and len(pairs) > 0.1 * len(table.entries) + 1:
            return [] if self._context.options.label_column or self._context.options.labels_from else [folders]
        if pairs and len(table.headings) == 1:
            table.warnings.append(
                f"{counted(len(pairs), 'file has', 'files have')} another label in {some(table.tables)} than the "
                "folder's name, and the table counts. To go by the folders, set labels_from: folders."
            )
        return []

    def _take(self, reading: Reading) -> Reading:
        context = self._context
        if reading.error:
            raise reading.error
        context.warnings += reading.warnings
        for path, reason in reading.failures:
            context.fail(path, reason)
        if not context.options.manifest:
            self._label_held_out(reading)
        add_sides(reading, self._manifests, self._places, context)
        is_drawn = not any(entry.side or entry.fold for entry in reading.entries)
        if is_drawn and (unread := list(filter(_SPLIT_TABLE.search, self._tree.files))):
            context.warnings.append(
                f"{some(unread)} is not used, and the split is drawn. To keep a split, give a table with the columns "
                "path and split."
            )
        rivals = (r for r in self._all if r.tables and r.evidence and len(r.entries) * 2 > len(reading.entries))
        unused = [r.tables[0] for r in rivals if r.tables[0] not in reading.origin + reading.split_origin]
        if unused and not reading.tables:
            context.warnings.append(f"Labels come from {reading.origin}. To take them from {unused[0]}, set manifest.")
        return reading

    def _label_held_out(self, reading: Reading) -> None:
        """A held-out side can have its labels in another form, which must name the same classes."""
        known = {_plain(labels): labels for labels in reading.classes}
        labelled = {entry.path for entry in reading.entries}
        # Each table by itself too: the training side may have tables of something else, such as boxes.
        tables = [m for m in self._manifests if not m.files <= labelled]
        alone = [found for m in tables for found in table_readings([m], self._context.options, 0)]
        for other in sorted([*self._all, *alone], key=lambda other: -other.evidence):
            side = next((m.named_side for m in self._manifests if [m.name] == other.tables), None)
            held_out = [
                entry._replace(side=entry.side or self._places.of(entry.path).side or side)
                for entry in other.entries
                if entry.path not in labelled and (self._places.of(entry.path).side or side or TRAIN) != TRAIN
            ]
            labels = {_plain(entry.labels) for entry in held_out}
            if other.evidence and not other.error and len(labels) > 1 and labels <= known.keys():
                reading.entries += [entry._replace(labels=known[_plain(entry.labels)]) for entry in held_out]
                reading.origin += f" and {other.origin}"
                reading.split_origin = reading.split_origin or self._places.split_origin
                labelled |= {entry.path for entry in held_out}

    def _check_columns(self) -> None:
        for option in ("path_column", "label_column", "split_column", "group_by"):
            asked = getattr(self._context.options, option)
            for column in asked if isinstance(asked, tuple) else filter(None, [asked]):
                is_field = isinstance(column, int) and self._context.options.labels_from == "names"
                if self._manifests and not is_field and all(m.table.find(column) is None for m in self._manifests):
                    raise headings.no_column(self._manifests[0].name, column, self._manifests[0].table.header, option)

    def _why_none(self) -> str:
        if empty := [m.name for m in self._manifests if len(m.table.header) > 1 and not m.table.label_choices]:
            return f"The samples have no labels: {empty[0]} has no column of labels that is filled in."
        which = "training samples" if self._places.has_training_side else "samples"
        return (
            f"The {which} have no labels. Put them in one folder for each class, name them like cat.1.jpg, "
            "or add a manifest of path,label."
        )


def _asked(readings: list[Reading]) -> list[Reading]:
    for reading in readings:
        reading.evidence, reading.warnings = Certainty.STATED, []
    return readings


def _plain(labels: tuple[str, ...]) -> tuple[str, ...]:
    """The folder 00007 and the cell 7 are one class."""
    return tuple(label.casefold().lstrip("0") for label in labels)


def _same(one: Reading, other: Reading) -> bool:
    if not one.tables and not other.tables:
        return one.sorts_like(other)
    return {entry[:3] for entry in one.entries} == {entry[:3] for entry in other.entries}


def _refusal(rivals: list[Reading]) -> InputError:
    tables = list(dict.fromkeys(reading.tables[0] for reading in rivals if reading.tables))
    lead, field = "The labels cannot be told for certain. If one of these is right, choose it", "labels_from"
    if len(tables) > 1:
        lead, field = f"There are several manifests: {some(tables)}. Name one", "manifest"
    elif all(reading.tables for reading in rivals):
        columns = some([some(reading.headings, 3) for reading in rivals], 10)
        lead = f"The label in {tables[0]} could be in any of these columns: {columns}. Name one in label_column"
        field = "label_column"
        if not any(reading.evidence for reading in rivals):
            lead = (
                f"{tables[0]} has no column that looks like labels, only {columns}. If one is, name it in label_column"
            )
    choices = [
        Answer(
            label=reading.origin[0].upper() + reading.origin[1:],
            options=reading.options,
            detail=reading.describe(),
        )
        for reading in rivals[:_MOST_SHOWN]
    ]
    return InputError(f"{lead}.", f"dataset.{field}", choices=choices)
