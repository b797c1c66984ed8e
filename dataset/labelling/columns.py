"""Tells a manifest's header from its rows, and which column holds what."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from cnntune.dataset.files.names import side_of, some, words
from cnntune.dataset.files.tables import Row
from cnntune.dataset.labelling.folders import has_sample_suffix
from cnntune.spec.errors import InputError, suggest
from cnntune.spec.sections.dataset import ImportOptions

# Headings, in order of preference, without case, spaces or punctuation.
_PATHS = ("path", "filepath", "file", "filename", "fname", "image", "imagepath", "imageid", "img", "audio", "wav", "id")
_LABELS = ("label", "labels", "labelname", "class", "classname", "category", "target", "y", "classid", "labelid")
_SPLITS = ("split", "set", "subset", "partition", "usage", "dataset", "phase", "fold")
_NOTES = ("note", "notes", "remark", "remarks", "comment", "comments", "description")
_SAMPLED_ROWS = 200


def _key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


@dataclass
class Columns:
    path: int
    labels: list[int]
    """Empty for a plain list of files, whose folders are then their labels."""
    split: int | None
    group: int | None


class Table:
    """A manifest's rows, without what stands above them."""

    def __init__(self, name: str, rows: list[Row], locate: Callable[[str], str | None]) -> None:
        self.name, self._locate = name, locate
        first = next((i for i, row in enumerate(rows[:_SAMPLED_ROWS]) if any(map(self._is_path, row.cells))), None)
        if first is None or all(map(self._is_remark, rows[first:])):
            raise InputError(
                f"{name} lists no images, audio or .npy files. Give each sample a line of its path and its label."
            )
        header = max(range(first), key=lambda index: (*_heading_merit(rows[index], rows[first]), index), default=None)
        if header is not None and not any(_heading_merit(rows[header], rows[first])):
            header = None
        self.header = [] if header is None else rows[header].cells
        self._keys = [_key(heading) for heading in self.header]
        below = rows[first if header is None else header + 1 :]
        self.rows = [row for row in below if not self._is_remark(row) and row.cells != self.header]

    @property
    def names_its_labels(self) -> bool:
        return self._headed(_LABELS) is not None

    def has(self, column: str | int) -> bool:
        return isinstance(column, int) or _key(column) in self._keys

    def columns(self, options: ImportOptions) -> Columns:
        path = self._asked(options.path_column, "path_column") if options.path_column else self._path_column()
        group = self._asked(options.group_by, "group_by") if options.group_by else None
        others = [column for column in self._filled if column not in (path, group)]
        split = (
            self._asked(options.split_column, "split_column") if options.split_column else self._split_column(others)
        )
        if options.label_column is None:
            labels = self._label_column([column for column in others if column != split])
        else:
            asked = options.label_column if isinstance(options.label_column, tuple) else (options.label_column,)
            labels = [self._asked(column, "label_column") for column in asked]
        return Columns(path, labels, split, group)

    def check_widths(self) -> None:
        """A row with a cell too many has an unquoted delimiter in it, and its cells are in the wrong columns."""
        widths = sorted(len(row.cells) for row in self.rows)
        usual = max(len(self.header), widths[len(widths) // 2], 2)
        if wide := next(
            (row for row in self.rows if len(row.cells) > usual and any(map(self._is_path, row.cells))), None
        ):
            raise InputError(
                f"{self.name}, line {wide.line}: there are {len(wide.cells)} cells, where other lines have {usual}. "
                "Put quotation marks around a value that holds the delimiter."
            )

    @cached_property
    def _filled(self) -> list[int]:
        return sorted({column for row in self.rows for column, cell in enumerate(row.cells) if cell})

    def _is_path(self, cell: str) -> bool:
        return has_sample_suffix(cell) or (bool(cell) and self._locate(cell) is not None)

    def _is_remark(self, row: Row) -> bool:
        return row.cells[0].startswith(("#", "--", "==", "```")) and self._locate(row.cells[0]) is None

    def _headed(self, keys: tuple[str, ...]) -> int | None:
        return next((self._keys.index(key) for key in keys if key in self._keys), None)

    def _asked(self, column: str | int, option: str) -> int:
        if isinstance(column, str) and _key(column) in self._keys:
            return self.header.index(column) if column in self.header else self._keys.index(_key(column))
        if str(column).isdecimal() and int(column) - 1 in self._filled:
            return int(column) - 1
        mend = suggest(str(column), self.header) if self.header else "It has no header: give a position, from 1."
        raise InputError(f"{self.name} has no column {column!r}. {mend}", f"dataset.{option}")

    def _path_column(self) -> int:
        sample = self.rows[:: max(1, len(self.rows) // _SAMPLED_ROWS)]

        def merit(column: int) -> tuple[int, int, bool]:
            cells = {row.cell(column) for row in sample}
            files = {self._locate(cell) for cell in cells if cell} - {None}
            return sum(map(has_sample_suffix, cells)) + len(files), len(files), column == self._headed(_PATHS)

        return max(self._filled, key=merit)

    def _split_column(self, others: list[int]) -> int | None:
        for column in others:
            key = self._keys[column] if column < len(self._keys) else ""
            if key == "split":
                return column
            if len(others) > 1 and (key in _SPLITS or not key):
                values = {row.cell(column) for row in self.rows} - {""}
                if all(side_of(value) is not None for value in values):
                    return column
        return None

    def _holds_notes(self, column: int) -> bool:
        headed_so = any(key in _NOTES for key in self._keys[column : column + 1])
        return headed_so or sum(not row.cell(column) for row in self.rows) * 2 >= len(self.rows)

    def _label_column(self, others: list[int]) -> list[int]:
        headed = self._headed(_LABELS)
        if headed is not None:
            if self._keys.count(self._keys[headed]) > 1:
                raise InputError(f"{self.name} has two columns named {self.header[headed]}. Rename or remove one.")
            return [headed]
        # A column without a heading, before the others, is a table library's row number.
        others = [column for column in others if self._keys[column : column + 1] not in ([""], ["unnamed0"])] or others
        others = [column for column in others if not self._holds_notes(column)] or others
        if not others and len(self.header) > len(self._filled):
            raise InputError(f"The label column of {self.name} is empty. Fill it in.")
        worded = [column for column in others if set(words("".join(self.header[column : column + 1]))) & {*_LABELS}]
        if len(worded) == 1 or len(others) <= 1:
            return worded or others
        choices = some([self.header[c] if c < len(self.header) else str(c + 1) for c in others], 10)
        raise InputError(
            f"The label in {self.name} could be in any of these columns: {choices}. Name one in label_column, or head "
            "it 'label'. If a value holds the delimiter, put quotation marks around it.",
            "dataset.label_column",
        )


def _heading_merit(row: Row, first_data: Row) -> tuple[int, bool]:
    cells = row.cells
    known = sum(_key(cell) in (*_PATHS, *_LABELS, *_SPLITS) for cell in cells)
    return known if len(cells) >= len(first_data.cells) or known > 1 else 0, len(cells) == len(first_data.cells)
