"""Finds the tables that are about the sample files, and the file that each of their rows means."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice

from cnntune.dataset.context import ImportContext, SampleError
from cnntune.dataset.files import tables
from cnntune.dataset.files.kinds import has_sample_suffix
from cnntune.dataset.files.locator import Locator
from cnntune.dataset.files.names import clean, side_of, stem, suffix, table_stem, words
from cnntune.dataset.files.sheets import Sheet, is_table
from cnntune.dataset.files.tables import Row
from cnntune.dataset.files.trees import Tree
from cnntune.dataset.packed.layout import TEST, TRAIN
from cnntune.dataset.readings import headings
from cnntune.dataset.readings.columns import Table
from cnntune.dataset.readings.places import Places
from cnntune.dataset.readings.reading import Entry
from cnntune.spec.errors import InputError
from cnntune.spec.text.decoding import EncodingError, printable

_MOST_CANDIDATES = 40
"""How many tables are opened to see whether they list the files. A data set can hold a table for each sample."""
_SAMPLED_ROWS, _SAMPLED_CHARACTERS = 200, 2**16
"""How much of a table is looked at to tell that. Each cell costs a search among the files."""
_KNOWN_FILE, _SAMPLE_SUFFIX = 2, 1
"""The weight of a cell that means one of the files, and of one that only looks like a sample's name."""
_LEAST_WEIGHT = 2 * _KNOWN_FILE
"""What a manifest's first rows must weigh together."""
_WIDE = 16
_SHARE_OF_IDS = 0.9
"""A table of `_WIDE` columns may be one of numbers. It lists files only if this share of one column means a file."""
_LONGEST_REPORTED_PATH = 500


@dataclass
class Manifest:
    """A table that lists sample files."""

    sheet: Sheet
    table: Table
    locator: Locator
    places: Places

    @property
    def name(self) -> str:
        return self.table.name

    @cached_property
    def named_side(self) -> int | None:
        """The side that the table's name gives, as in `test.csv`."""
        return side_of(table_stem(self.name))

    @cached_property
    def files(self) -> set[str]:
        return {entry.path for entry, _ in self.located}

    @cached_property
    def error(self) -> InputError | None:
        """Why the table's sides or groups cannot be used."""
        split, group = self.table.split, self.table.group
        for row in self.table.rows:
            side = "" if split is None else row.cell(split)
            if side and side not in self._sides and self._is_known(row):
                return headings.unknown_side(self.sheet.place(row.line), side)
            if group is not None and not row.cell(group) and self._is_known(row):
                return InputError(f"{self.sheet.place(row.line)}: the group is empty. Fill it in.", "dataset.group_by")
        return None

    @property
    def located(self) -> list[tuple[Entry, Row]]:
        """Each row that means a file, with an entry that has no labels yet."""
        found, _ = self._lookups
        return found

    @property
    def failures(self) -> list[tuple[str, str]]:
        """The path in each row that means no file, with the reason."""
        _, failures = self._lookups
        return failures

    @cached_property
    def _lookups(self) -> tuple[list[tuple[Entry, Row]], list[tuple[str, str]]]:
        table = self.table
        folder = posixpath.dirname(self.name)
        where = f"{self.name}, {self.sheet.unit}"
        usual_side = self._usual_side()
        found, failures = [], []
        for row in table.rows:
            written = row.cell(table.path)
            side, likely_side = None, usual_side
            if table.split is not None:
                side = likely_side = self._sides.get(row.cell(table.split), TRAIN)
            try:
                path = self.locator.find(written, folder, partial(self._fit, likely_side))
            except SampleError as error:
                place = f"{where} {row.line}"
                failures.append((printable(written[:_LONGEST_REPORTED_PATH]) or place, f"{error} ({place})"))
                continue
            group = fold = ""
            if table.group is not None:
                group = group_name(row.cell(table.group))
            if table.fold is not None:
                fold = headings.fold_name(row.cell(table.fold))
            found.append((Entry(path, (), side, group, fold, where, row.line), row))
        return found, failures

    def _usual_side(self) -> int | None:
        """The side that a row means where train/1.jpg and test/1.jpg both fit it.

        A table that names each file once is about the training files, unless it has as many rows as there are test
        files.
        """
        if self.named_side is not None:
            return self.named_side
        row_count = len(self.table.rows)
        if len(self.table.values(self.table.path)) != row_count:
            return None
        if row_count == self.places.counts[TEST] != self.places.counts[TRAIN]:
            return TEST
        return TRAIN

    @cached_property
    def _sides(self) -> dict[str, int]:
        """The side that each value in the split's column stands for."""
        if self.table.split is None:
            return {}
        values = self.table.values(self.table.split)
        named = {value: side for value in values if (side := side_of(value)) is not None}
        return headings.sides_in(self.table.key(self.table.split), values) or named

    def _fit(self, side: int | None, path: str) -> tuple[bool, bool]:
        """Ranks the files that one row could mean: samples before masks and the like, and then those on `side`."""
        place = self.places.of(path)
        return not place.aside, side is not None and place.side == side

    def _is_known(self, row: Row) -> bool:
        return self.locator.knows(row.cell(self.table.path), posixpath.dirname(self.name))


def group_name(value: str) -> str:
    """One spelling for a group, so that `Ann` and `ann`, or 7 and 7.0, do not end up on two sides."""
    return re.sub(r"^([0-9]+)\.0+$", r"\1", re.sub(r"\s+", " ", clean(value).casefold()))


def is_answer_form(name: str) -> bool:
    """Whether a table's name is that of a competition's placeholder answers, or of answers that were handed in."""
    found = set(words(table_stem(name)))
    is_example = bool(found & {"sample", "example", "dummy"} and found & {"solution", "output", "answers", "result"})
    return is_example or "submi" in table_stem(name).lower() or bool(found & {"predictions", "preds"})


def asked_tables(tree: Tree, context: ImportContext) -> list[str]:
    """The paths of the tables that the `manifest` option names."""
    asked = context.options.manifest or ()
    names = (asked,) if isinstance(asked, str) else asked
    try:
        return [Locator(tree.files).find(name, "") for name in names]
    except SampleError as error:
        raise InputError(f"{asked} cannot be used: {error}.", "dataset.manifest") from error


def find_manifests(tree: Tree, samples: list[str], places: Places, context: ImportContext) -> list[Manifest]:
    """The manifests that the spec names or, without any, all that can be found."""
    locator = Locator(dict.fromkeys(samples))
    options = context.options

    def open_manifest(name: str) -> Manifest:
        sheet = Sheet(name, tree.files[name], options.encoding, context.limits)
        folder = posixpath.dirname(name)
        rows = list(sheet.rows(lambda text: _delimiter(text, folder, locator)))
        table = Table(name, rows, lambda cell: locator.knows(cell, folder), options, headed=not sheet.is_delimited)
        sheet.forget_head()
        return Manifest(sheet, table, locator, places)

    if options.manifest:
        return [open_manifest(name) for name in asked_tables(tree, context)]
    return [open_manifest(name) for name in _candidates(tree, samples, locator, context)]


def lists_files(sheet: Sheet, locator: Locator) -> bool:
    """Whether the table's first rows name samples."""
    folder = posixpath.dirname(sheet.name)
    try:
        if sheet.is_delimited:
            delimiter = _delimiter(sheet.head, folder, locator)
            weight = delimiter.weight
            lines = sheet.head.splitlines()[:_SAMPLED_ROWS]
            rows = [row.cells for row in tables.rows(lines, delimiter.character, sheet.name, strict=False)]
        else:
            rows = [row.cells for row in islice(sheet.rows(), _SAMPLED_ROWS)]
            weight = sum(max(_weight(cell, folder, locator) for cell in cells) for cells in rows)
    except EncodingError:
        # To pass over a manifest would lose its labels. Only a binary file, such as a .dat, is surely none.
        if sheet.encoding or suffix(sheet.name) in ("csv", "tsv"):
            raise
        return False
    except InputError:
        # These are surely meant as manifests, and reading them will name the fault.
        return table_stem(sheet.name).lower() in ("metadata", "labels") and sheet.name.endswith(".jsonl")
    if weight < _LEAST_WEIGHT:
        return False
    if len(rows[-1]) < _WIDE or any(map(has_sample_suffix, rows[-1])):
        return True
    # In a table of many numbers, some will match a file called 7.png by chance.
    body = rows[1:]
    ids = ({cell for cell in column if locator.knows(cell, folder)} for column in zip(*body, strict=False))
    return any(len(known) > _SHARE_OF_IDS * len(body) for known in ids)


def _candidates(tree: Tree, samples: list[str], locator: Locator, context: ImportContext) -> Iterator[str]:
    """The tables that list the samples: of the topmost tables, and of the others named like one that does."""
    sample_paths = set(samples)
    sample_stems = {stem(path) for path in samples}
    names = [name for name in tree.files if is_table(name) and name not in sample_paths]
    # Tables that are named after samples each describe one, as 7.txt holds the boxes of 7.jpg.
    if sum(table_stem(name) in sample_stems for name in names) > 2:
        names = [name for name in names if table_stem(name) not in sample_stems]
    accepted_titles = set()
    for index, name in enumerate(sorted(names, key=lambda name: (name.count("/"), name))):
        title = re.sub("[0-9]+", "", table_stem(name))
        if index >= _MOST_CANDIDATES and title not in accepted_titles:
            continue
        if lists_files(Sheet(name, tree.files[name], context.options.encoding, context.limits), locator):
            accepted_titles.add(title)
            yield name


def _weight(cell: str, folder: str, locator: Locator) -> int:
    """How surely the cell names a sample."""
    if cell and locator.knows(cell, folder):
        return _KNOWN_FILE
    return _SAMPLE_SUFFIX if has_sample_suffix(cell) else 0


def _delimiter(text: str, folder: str, locator: Locator) -> tables.Delimiter:
    return tables.choose_delimiter(
        text[:_SAMPLED_CHARACTERS], lambda cell: _weight(cell, folder, locator), _SAMPLED_ROWS
    )
