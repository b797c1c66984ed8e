"""`dataset.corrections`: changes single samples' labels as they are packed. The user's files stay as they are."""

import posixpath
from collections import defaultdict
from collections.abc import Callable
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from cnntune.dataset.context import Array, ImportContext
from cnntune.dataset.files.names import clean, some
from cnntune.dataset.files.sheets import Sheet
from cnntune.dataset.files.streams import file_opener
from cnntune.dataset.files.tables import choose_delimiter
from cnntune.dataset.labelling.encoded import Labels
from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits
from cnntune.spec.text.counting import counted
from cnntune.spec.text.spreadsheets import as_written
from cnntune.spec.wire.corrections import COLUMNS, Correction

_FIELD = "dataset.corrections"


class Corrected(NamedTuple):
    targets: Labels
    dropped: Array
    confirmed: Array
    """The indices of the samples to leave out, and of those whose labels the user has vouched for."""


def read_corrections(file: Path, limits: Limits) -> list[Correction]:
    """From `corrections.csv`, or from a `suspects.csv` whose `suggested` labels are to be taken."""
    if not file.is_file():
        raise InputError(f"There is no file {file}.", _FIELD)
    sheet = Sheet("corrections.csv", file_opener(file), None, limits)
    rows = sheet.rows(lambda text: choose_delimiter(text, lambda cell: cell.casefold() in COLUMNS))
    header = [heading.strip().casefold() for heading in next(rows, (0, []))[1]]
    new = next((heading for heading in ("corrected", "suggested") if heading in header), None)
    if "path" not in header or not (new or "action" in header):
        raise InputError("The table needs the columns `path` and `corrected`, as corrections.csv has them.", _FIELD)
    corrections = []
    for line, cells in rows:
        row = {heading: as_written(cell.strip()) for heading, cell in zip_longest(header, cells, fillvalue="")}
        action = row.get("action", "").casefold() or "relabel"
        fields = {
            "path": clean(row.get("path", "")),
            "label": row.get("label") or None,
            "corrected": row.get(new or ""),
        }
        try:
            corrections += [Correction.model_validate(fields | {"action": action})] if any(row.values()) else []
        except ValidationError:
            mend = "Give a path, and as `action` confirm, drop, or relabel with the new label."
            raise InputError(f"Line {line} cannot be used. {mend}", _FIELD) from None
    return corrections


def corrected(targets: Labels, sources: list[str], corrections: list[Correction], context: ImportContext) -> Corrected:
    """A later correction of a sample replaces an earlier one."""
    if not corrections:
        return Corrected(targets, np.empty(0, np.int32), np.empty(0, np.int32))
    rows_of, y = _finder(sources), targets.y.copy()
    dropped, confirmed, outdated = list[int](), list[int](), list[str]()
    for path, correction in {each.path: each for each in corrections}.items():
        rows, versions = rows_of(path), (targets, type(targets)(y, targets.classes))
        if not rows or not any(_still_holds(correction, each, rows[0]) for each in versions):
            outdated.append(path)
        elif correction.action == "drop":
            dropped += rows
        else:
            confirmed += rows
            if correction.action == "relabel":
                y[rows] = _parsed(correction.corrected or "", targets, path)
    if outdated:
        found = counted(len(outdated), "correction is for a sample", "corrections are for samples")
        context.warnings.append(f"{found} that the data no longer has with that label: {some(outdated, 2)}.")
    changed = targets.counted(y, targets.names)
    return Corrected(changed, np.array(dropped, np.int32), np.array(confirmed, np.int32))


def _finder(sources: list[str]) -> Callable[[str], list[int]]:
    """From a path to its samples. The same files may have come inside one more folder, or one fewer."""
    root, rows_of = posixpath.commonprefix([source.split("/")[:-1] for source in sources]), defaultdict(list)
    for row, source in enumerate(sources):
        rows_of[tuple(source.split("/")[len(root) :])].append(row)

    # `train/a/7.jpg` must not be taken for `a/7.jpg` where `train` is a folder of this data too.
    top_folders = {parts[0] for parts in rows_of}

    def rows(path: str) -> list[int]:
        parts = tuple(path.split("/"))
        if list(parts[: len(root)]) == root and parts[len(root) :] in rows_of:
            return rows_of[parts[len(root) :]]
        return rows_of.get(parts) or (rows_of.get(parts[1:], []) if parts[0] not in top_folders else [])

    return rows


def _still_holds(correction: Correction, targets: Labels, row: int) -> bool:
    if correction.label is None or targets.written(row) in (correction.label, correction.corrected):
        return True
    # A spreadsheet may have written the same numbers otherwise.
    try:
        return bool(np.allclose(_parsed(correction.label, targets, correction.path), targets.y[row], rtol=1e-6))
    except InputError:
        return False


def _parsed(text: str, targets: Labels, path: str) -> Array:
    try:
        return targets.parsed(text, path)
    except InputError as error:
        raise InputError(error.faults[0].message, _FIELD) from error
