"""`dataset.corrections`: changes single samples' labels as they are packed. The user's files stay as they are."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from cnntune.dataset.context import Array, ImportContext
from cnntune.dataset.files.names import clean, some
from cnntune.dataset.files.sheets import Sheet
from cnntune.dataset.files.streams import file_opener
from cnntune.dataset.files.tables import Row, choose_delimiter
from cnntune.dataset.labelling.encoded import Labels
from cnntune.dataset.labelling.spelling import spelling_key
from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits
from cnntune.spec.text.counting import counted
from cnntune.spec.text.spreadsheets import as_written
from cnntune.spec.wire.corrections import COLUMNS, Correction

_FIELD = "dataset.corrections"


class Corrected(NamedTuple):
    """A data set's labels after the corrections."""

    labels: Labels
    dropped: Array
    """The indices of the samples to leave out."""
    confirmed: Array
    """The indices of the samples whose labels the user has confirmed or changed."""


def read_corrections(file: Path, limits: Limits) -> list[Correction]:
    """Reads a `corrections.csv`, or a `suspects.csv` whose `suggested` labels are to be taken."""
    if not file.is_file():
        raise InputError(f"There is no file {file}.", _FIELD)
    sheet = Sheet("corrections.csv", file_opener(file), None, limits)
    rows = sheet.rows(lambda text: choose_delimiter(text, lambda cell: cell.casefold() in COLUMNS))
    header = _read_header(rows)
    corrections = []
    for row in rows:
        is_remark = len(row.cells) == 1 and row.cells[0].startswith(("#", "```"))
        if not is_remark and _headings(row) != header:
            corrections.append(_correction(header, row))
    return corrections


def _read_header(rows: Iterator[Row]) -> list[str]:
    """Takes the header from `rows`, and any title above it."""
    for row in rows:
        headings = _headings(row)
        if "path" in headings and {"corrected", "suggested", "action"}.intersection(headings):
            return headings
    raise InputError("The table needs the columns `path` and `corrected`, as corrections.csv has them.", _FIELD)


def _headings(row: Row) -> list[str]:
    return [spelling_key(cell) for cell in row.cells]


def _correction(header: list[str], row: Row) -> Correction:
    cells = {heading: as_written(cell) for heading, cell in zip_longest(header, row.cells, fillvalue="")}
    fields = {
        "path": clean(cells["path"]),
        "label": cells.get("label") or None,
        "action": spelling_key(cells.get("action") or "relabel"),
        "corrected": cells.get("corrected", cells.get("suggested")),
    }
    try:
        return Correction.model_validate(fields)
    except ValidationError:
        mend = "Give a path, and as `action` confirm, drop, or relabel with the new label."
        raise InputError(f"Line {row.line} cannot be used. {mend}", _FIELD) from None


def corrected(labels: Labels, sources: list[str], corrections: list[Correction], context: ImportContext) -> Corrected:
    """Applies the corrections to a copy of the labels. A later correction of a sample replaces an earlier one."""
    if not corrections:
        return Corrected(labels, np.empty(0, np.int32), np.empty(0, np.int32))
    rows_of = _row_finder(sources)
    spellings = {clean(name): name for name in labels.names}
    y = labels.y.copy()
    so_far = type(labels)(y, labels.classes)
    dropped: list[int] = []
    confirmed: list[int] = []
    outdated: list[str] = []
    for path, as_given in {each.path: each for each in corrections}.items():
        correction = _respelled(as_given, spellings)
        rows = rows_of(path)
        # Two paths can mean one sample, so an earlier correction may have changed its label already.
        if not rows or not any(_still_holds(correction, version, rows[0]) for version in (labels, so_far)):
            outdated.append(path)
        elif correction.action == "drop":
            dropped += rows
        else:
            confirmed += rows
            if correction.action == "relabel":
                y[rows] = _parsed(correction.corrected or "", labels, path)
    if outdated:
        found = counted(len(outdated), "correction is for a sample", "corrections are for samples")
        context.warnings.append(f"{found} that the data no longer has with that label: {some(outdated, 2)}.")
    return Corrected(labels.counted(y, labels.names), np.array(dropped, np.int32), np.array(confirmed, np.int32))


def _respelled(correction: Correction, spellings: dict[str, str]) -> Correction:
    """The correction with its accents composed as in the data's classes or tags."""

    def respell(label: str | None) -> str | None:
        if label is None or label.isascii():
            return label
        if clean(label) in spellings:
            return spellings[clean(label)]
        return "|".join(spellings.get(clean(tag.strip()), tag) for tag in label.split("|"))

    return correction.model_copy(
        update={"label": respell(correction.label), "corrected": respell(correction.corrected)}
    )


def _row_finder(sources: list[str]) -> Callable[[str], list[int]]:
    """A function from a path to its samples' rows. The files may have come inside one more folder, or one fewer."""
    root = posixpath.commonprefix([source.split("/")[:-1] for source in sources])
    rows_of = defaultdict(list)
    for row, source in enumerate(sources):
        rows_of[tuple(source.split("/")[len(root) :])].append(row)
    top_folders = {parts[0] for parts in rows_of}

    def rows(path: str) -> list[int]:
        parts = tuple(path.split("/"))
        below_root = parts[len(root) :]
        if list(parts[: len(root)]) == root and below_root in rows_of:
            return rows_of[below_root]
        if parts in rows_of:
            return rows_of[parts]
        # `train/a/7.jpg` must not be taken for `a/7.jpg` where `train` is a folder of this data too.
        if parts[0] in top_folders:
            return []
        return rows_of.get(parts[1:], [])

    return rows


def _still_holds(correction: Correction, labels: Labels, row: int) -> bool:
    """Whether the sample has the label that the correction was made for, or the one that it gives."""
    if correction.label is None or labels.written(row) in (correction.label, correction.corrected):
        return True
    # A spreadsheet may have written the same numbers in another way.
    try:
        return bool(np.allclose(_parsed(correction.label, labels, correction.path), labels.y[row], rtol=1e-6))
    except InputError:
        return False


def _parsed(text: str, labels: Labels, path: str) -> Array:
    try:
        return labels.parsed(text, path)
    except InputError as error:
        raise InputError(error.faults[0].message, _FIELD) from error
