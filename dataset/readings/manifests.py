"""Finds the tables that are about the sample files, and the file that each of their rows means."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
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
_WIDE = 16


@dataclass
class Manifest:
    sheet: Sheet
    table: Table
    locator: Locator
    places: Places

    @property
    def name(self) -> str:
        return self.table.name

    @cached_property
    def named_side(self) -> int | None:
        return side_of(table_stem(self.name))

    @cached_property
    def files(self) -> set[str]:
        return {entry.path for entry, _ in self.located[0]}

    @cached_property
    def error(self) -> InputError | None:
        """Why its sides or groups cannot be used."""
        for row in self.table.rows:
            place = self.sheet.place(row.line)
            if (
                self.table.split is not None
                and (value := row.cell(self.table.split))
                and value not in self._sides
                and self._is_known(row)
            ):
                return headings.unknown_side(place, value)
            if self.table.group is not None and not row.cell(self.table.group) and self._is_known(row):
                return InputError(f"{place}: the group is empty. Fill it in.", "dataset.group_by")
        return None

    @cached_property
    def located(self) -> tuple[list[tuple[Entry, Row]], list[tuple[str, str]]]:
        """An entry without labels for each row that means a file, and the reason why each other row does not."""
        table, folder, unit = self.table, posixpath.dirname(self.name), f"{self.name}, {self.sheet.unit}"
        # Where train/1.jpg and test/1.jpg both fit, a table that names each file once is about the training files,
        # unless it has just as many rows as there are test files.
        usual = TRAIN if self.named_side is None and len(table.values(table.path)) == len(table.rows) else None
        if usual is not None and len(table.rows) == self.places.counts[TEST] != self.places.counts[TRAIN]:
            usual = TEST
        found, failures = [], []
        for row in table.rows:
            written = row.cell(table.path)
            side = None if table.split is None else self._sides.get(row.cell(table.split), TRAIN)
            likely = next((each for each in (side, self.named_side, usual) if each is not None), None)
            try:
                path = self.locator.find(written, folder, lambda name, likely=likely: self._fit(name, likely))  # type: ignore[misc]
            except SampleError as error:
                failures.append((printable(written[:500]) or f"{unit} {row.line}", f"{error} ({unit} {row.line})"))
                continue
            group = "" if table.group is None else group_name(row.cell(table.group))
            fold = "" if table.fold is None else headings.fold_name(row.cell(table.fold))
            found.append((Entry(path, (), side, group, fold, unit, row.line), row))
        return found, failures

    @cached_property
    def _sides(self) -> dict[str, int]:
        if self.table.split is None:
            return {}
        values = self.table.values(self.table.split)
        named = {value: side for value in values if (side := side_of(value)) is not None}
        return headings.sides_in(self.table.key(self.table.split), values) or named

    def _fit(self, path: str, side: int | None) -> int:
        place = self.places.of(path)
        return 2 * (not place.aside) + (side is not None and place.side == side)

    def _is_known(self, row: Row) -> bool:
        return self.locator.knows(row.cell(self.table.path), posixpath.dirname(self.name))


def group_name(value: str) -> str:
    """Two spellings of one person must not end up on two sides."""
    return re.sub(r"^([0-9]+)\.0+$", r"\1", re.sub(r"\s+", " ", clean(value).casefold()))


def is_answer_form(name: str) -> bool:
    """A competition's form of placeholder answers, or answers that were handed in."""
    found = set(words(table_stem(name)))
    is_example = bool(found & {"sample", "example", "dummy"} and found & {"solution", "output", "answers", "result"})
    return is_example or "submi" in table_stem(name).lower() or bool(found & {"predictions", "preds"})


def asked_tables(tree: Tree, context: ImportContext) -> list[str]:
    asked = context.options.manifest or ()
    try:
        return [Locator(tree.files).find(name, "") for name in ((asked,) if isinstance(asked, str) else asked)]
    except SampleError as error:
        raise InputError(f"{asked} cannot be used: {error}.", "dataset.manifest") from error


def find_manifests(tree: Tree, samples: list[str], places: Places, context: ImportContext) -> list[Manifest]:
    """Those that the spec names or, without any, all that can be found."""
    locator, options = Locator(dict.fromkeys(samples)), context.options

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
    """Whether its first rows name samples. In a table of many numbers, some will match a file called 7.png."""
    folder = posixpath.dirname(sheet.name)
    try:
        if sheet.is_delimited:
            delimiter = _delimiter(sheet.head, folder, locator)
            weight = delimiter.weight
            lines = sheet.head.splitlines()[:200]
            rows = [row.cells for row in tables.rows(lines, delimiter.character, sheet.name, strict=False)]
        else:
            rows = [row.cells for row in islice(sheet.rows(), 200)]
            weight = sum(max(_weight(cell, folder, locator) for cell in cells) for cells in rows)
    except EncodingError:
        # To pass over a manifest would lose its labels. Only a binary file, such as a .dat, is surely none.
        if sheet.encoding or suffix(sheet.name) in ("csv", "tsv"):
            raise
        return False
    except InputError:
        return table_stem(sheet.name).lower() in ("metadata", "labels") and sheet.name.endswith(".jsonl")
    if weight < 4 or len(rows[-1]) < _WIDE or any(map(has_sample_suffix, rows[-1])):
        return weight >= 4
    ids = ({cell for cell in column if locator.knows(cell, folder)} for column in zip(*rows[1:], strict=False))
    return any(len(known) > 0.9 * (len(rows) - 1) for known in ids)


def _candidates(tree: Tree, samples: list[str], locator: Locator, context: ImportContext) -> Iterator[str]:
    """The topmost tables, and all that are named like a manifest among them. One for each sample is not looked at."""
    stems, taken = {stem(path) for path in samples}, set(samples)
    names = [name for name in tree.files if is_table(name) and name not in taken]
    if sum(table_stem(name) in stems for name in names) > 2:
        names = [name for name in names if table_stem(name) not in stems]
    accepted: Counter[str] = Counter()
    for index, name in enumerate(sorted(names, key=lambda name: (name.count("/"), name))):
        family = re.sub("[0-9]+", "", table_stem(name))
        if (index < _MOST_CANDIDATES or accepted[family]) and lists_files(
            Sheet(name, tree.files[name], context.options.encoding, context.limits), locator
        ):
            accepted[family] += 1
            yield name


def _weight(cell: str, folder: str, locator: Locator) -> int:
    return 2 if cell and locator.knows(cell, folder) else has_sample_suffix(cell)


def _delimiter(text: str, folder: str, locator: Locator) -> tables.Delimiter:
    return tables.choose_delimiter(text[: 2**16], lambda cell: _weight(cell, folder, locator), 200)
