"""Lists samples from manifests: tables of paths and labels."""

import posixpath
import re
from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from cnntune.dataset.context import ImportContext, Listing, SampleError
from cnntune.dataset.files import tables
from cnntune.dataset.files.locator import Locator
from cnntune.dataset.files.names import clean, side_of, some, stem, suffix
from cnntune.dataset.files.tables import Row
from cnntune.dataset.files.trees import READ_ERRORS, Tree
from cnntune.dataset.labelling.columns import Columns, Table
from cnntune.dataset.labelling.folders import has_sample_suffix
from cnntune.dataset.labelling.spelling import missing_labels, one_spelling, plain_numbers
from cnntune.dataset.packed.layout import TRAIN
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import Kind
from cnntune.spec.wire.bundles import MANIFEST_SUFFIXES

_USUAL_NAMES = ("manifest", "labels", "metadata")
_MOST_CANDIDATES = 20
_LARGEST = 2**30


class Entry(NamedTuple):
    place: str
    path: str
    labels: list[str]
    side: int | None
    group: str


@dataclass
class _Reader:
    tree: Tree
    locator: Locator
    context: ImportContext

    def text(self, name: str, size: int = _LARGEST) -> tuple[str, str | None]:
        try:
            data = self.tree.read(name, size)
        except READ_ERRORS as error:
            raise InputError(f"{name} cannot be read ({error}). Copy it again.") from error
        if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise InputError(f"{name} is a workbook, not text. Save it as CSV.")
        if len(data) == size:
            if size == _LARGEST:
                raise InputError(f"{name} is too large for a manifest. Keep only the columns that are needed.")
            data = data[: data.rfind(b"\n") + 1]
        return tables.decode(data, lambda text: self.delimiter(name, text)[1])

    def delimiter(self, name: str, text: str) -> tuple[str, int]:
        folder = posixpath.dirname(name)
        return tables.choose_delimiter(
            text, lambda cell: 2 if cell and self.locator.lookup(cell, folder) else has_sample_suffix(cell)
        )

    def is_manifest(self, name: str) -> bool:
        try:
            return self.delimiter(name, self.text(name, 2**16)[0])[1] >= 4
        except InputError:
            return False

    def table(self, name: str) -> Table:
        text, guessed = self.text(name)
        if guessed:
            self.context.warnings.append(f"{name} was read as {guessed}. If labels look wrong, save it as UTF-8.")
        rows = list(tables.rows(text, self.delimiter(name, text)[0], name))
        return Table(name, rows, partial(self.locator.lookup, folder=posixpath.dirname(name)))


def list_manifests(tree: Tree, kinds: dict[str, Kind], context: ImportContext, in_class_folders: int) -> Listing | None:
    """None if there is no manifest, or only a table that is no match for the files in class folders."""
    reader = _Reader(tree, Locator(kinds), context)
    options = context.options
    chosen = [reader.table(_named(tree, options.manifest))] if options.manifest else None
    if chosen is None:
        names = sorted((n for n in tree.files if suffix(n) in MANIFEST_SUFFIXES), key=lambda n: (n.count("/"), n))
        found = [reader.table(name) for name in names[:_MOST_CANDIDATES] if reader.is_manifest(name)]
        is_needed = options.group_by or options.label_column or not in_class_folders
        chosen = _choose(found if is_needed else _rivals(found, in_class_folders, context), context)
    if not chosen:
        return None
    entries = [entry for table in chosen for entry in _entries(table, reader, by_name=len(chosen) > 1)]
    listed = {entry.path for entry in entries}
    if not options.manifest and (unlisted := len(kinds.keys() - listed)):
        context.warnings.append(f"{unlisted:,} files are not listed in {some([table.name for table in chosen])}.")
    listing = _listing(entries, context)
    listing.label_origin = listing.split_origin = some([table.name for table in chosen])
    return listing


def _named(tree: Tree, manifest: str) -> str:
    try:
        return Locator(tree.files).find(manifest, "")
    except SampleError as error:
        raise InputError(f"{manifest} cannot be used: {error}.", "dataset.manifest") from error


def _rivals(found: list[Table], in_class_folders: int, context: ImportContext) -> list[Table]:
    """Beside class folders, a table may be credits or notes. It counts if it plainly labels most of the files."""
    plain = [
        table
        for table in found
        if stem(table.name).lower() in _USUAL_NAMES[:2]
        or table.names_its_labels
        or (not table.header and all(len(row.cells) == 2 for row in table.rows))
    ]
    if sum(len(table.rows) for table in plain) * 2 > in_class_folders:
        return plain
    if found:
        context.warnings.append(f"Labels come from the folders. To take them from {found[0].name}, set manifest.")
    return []


def _choose(found: list[Table], context: ImportContext) -> list[Table]:
    for column in (context.options.group_by, context.options.label_column, context.options.split_column):
        if isinstance(column, str):
            found = [table for table in found if table.has(column)] or found
    if len(found) <= 1:
        return found
    by_side = [table for table in found if side_of(stem(table.name)) is not None]
    sides = [side_of(stem(table.name)) for table in by_side]
    if TRAIN in sides and len(set(sides)) == len(sides) > 1:
        return by_side
    for name in (*_USUAL_NAMES, "train"):
        if len(usual := [table for table in found if stem(table.name).lower() == name]) == 1:
            return usual
    raise InputError(f"There are several manifests: {some([t.name for t in found])}. Name one.", "dataset.manifest")


def _entries(table: Table, reader: _Reader, *, by_name: bool) -> list[Entry]:
    columns = table.columns(reader.context.options)
    table.check_widths()
    if not columns.labels:
        reader.context.warnings.append(f"{table.name} has no label column, so labels come from the files' folders.")
    elif len(table.header) > 2 and not table.names_its_labels and not reader.context.options.label_column:
        heading = Row(0, table.header).cell(columns.labels[0])
        reader.context.warnings.append(f"Labels come from the column {heading!r}. Set label_column if that is wrong.")
    folder = posixpath.dirname(table.name)
    entries = []
    for row in table.rows:
        place, written = f"{table.name}, line {row.line}", row.cell(columns.path)
        try:
            path = reader.locator.find(written, folder)
        except SampleError as error:
            reader.context.fail(written[:500] or place, f"{error} ({place})")
            continue
        labels = [clean(row.cell(column)) for column in columns.labels] or path.split("/")[-2:-1] or [""]
        if any("\n" in label for label in labels):
            raise InputError(f"{place}: the label runs over several lines. Look for a stray quotation mark.")
        side = side_of(stem(table.name)) if by_name else _side(row, columns, place)
        entries.append(Entry(place, path, labels, side, _group(row, columns, place)))
    return entries


def _side(row: Row, columns: Columns, place: str) -> int | None:
    if columns.split is None:
        return None
    value = row.cell(columns.split)
    side = side_of(value) if value else TRAIN
    if side is None:
        raise InputError(f"{place}: the split is {value!r}. Write train, val or test, or rename the column.")
    return side


def _group(row: Row, columns: Columns, place: str) -> str:
    if columns.group is None:
        return ""
    if not (value := row.cell(columns.group)):
        raise InputError(f"{place}: the group is empty. Fill it in.", "dataset.group_by")
    # Two spellings of one person must not end up on two sides.
    return re.sub(r"\s+", " ", clean(value).casefold())


def _listing(entries: list[Entry], context: ImportContext) -> Listing:
    missing = missing_labels({label for entry in entries for label in entry.labels})
    for entry in entries:
        if missing.intersection(entry.labels):
            context.fail(entry.path, f"it has no label ({entry.place})")
    entries = [entry for entry in entries if missing.isdisjoint(entry.labels)]
    context.refuse_if_mostly_failed(len(entries))
    places: dict[str, str] = {}
    for entry in entries:
        for label in entry.labels:
            places.setdefault(label, entry.place)
    # The order of the rows changes neither the packed set nor its split.
    entries.sort(key=lambda entry: entry.path)
    plain = plain_numbers(places, context.options.task)
    plain = plain or one_spelling(Counter(label for entry in entries for label in entry.labels), context)
    paths = [entry.path for entry in entries]
    return Listing(
        labels=np.array([[plain.get(label, label) for label in entry.labels] for entry in entries]),
        sides=np.array(_sides(entries), np.int8),
        groups=np.array([entry.group for entry in entries]) if context.options.group_by else None,
        paths=paths,
    )


def _sides(entries: list[Entry]) -> list[int]:
    """A manifest that names no sides takes them from train, val and test folders, if all its files are in such."""
    if entries[0].side is not None:
        return [entry.side or TRAIN for entry in entries]
    shared = posixpath.commonpath([entries[0].path, entries[-1].path])
    folders = [entry.path.removeprefix(shared).lstrip("/").rpartition("/")[0].partition("/")[0] for entry in entries]
    sides = {folder: side_of(folder) for folder in set(folders)}
    if None in sides.values():
        return [TRAIN] * len(entries)
    return [sides[folder] or TRAIN for folder in folders]
