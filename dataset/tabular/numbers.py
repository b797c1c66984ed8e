"""A table of numbers: where its header ends, and the values in its rows."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np

from cnntune.dataset.context import NOT_FINITE, Array
from cnntune.dataset.files.sheets import Sheet
from cnntune.dataset.files.tables import Row
from cnntune.dataset.labelling.spelling import is_blank, is_number, plain_numbers

_LIST = re.compile(r"\[[^a-df-zA-DF-Z]*[0-9]\.?\s*\]+|([-+0-9.eE]+[ ,;]+){3,}[-+0-9.eE]+")
"""Numbers in brackets, or at least four numbers with separators between them."""
_BRACKETS = str.maketrans("[],;", "    ")
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean")
"""A last row that starts with one of these sums up the table, and is no sample."""
_LOOKED_AT = 40
"""How many rows are read to find the header. Their second half is taken to lie below it."""
_LAST_NUMBERED_HEADER = 4
"""Up to this row, from 0, cells that count up are a header. Further down they are data."""
_FEWEST_ITEMS = 4
"""Of a list in a cell, or of headings that count up. Fewer could be something else, such as 1,234,567."""
_BLOCK_VALUES = 2**16
"""How many cells are converted to numbers at a time."""
_QUOTED_LETTERS = 40


def is_value(cell: str) -> bool:
    """Whether the cell holds one number. Some files end each line with a semicolon."""
    return is_number(cell.rstrip(";"))


def is_list(cell: str) -> bool:
    """Whether the cell holds a list of numbers, such as all of an image's pixels."""
    return _LIST.fullmatch(cell) is not None and not is_number(cell) and len(items(cell)) >= _FEWEST_ITEMS


def items(cell: str) -> list[str]:
    """The numbers of a list in a cell, as text."""
    return cell.translate(_BRACKETS).split()


@dataclass
class NumberTable:
    """A sheet that has columns of numbers, with its header and the line at which its data starts."""

    sheet: Sheet
    header: list[str]
    """The headings or, where the table has none, the columns' positions from 1."""
    is_headed: bool
    first_line: int

    @classmethod
    def open(cls, sheet: Sheet) -> Self | None:
        """Finds the header and the first row of data. None unless a column holds numbers."""
        rows = list(islice(sheet.rows(), _LOOKED_AT))
        data = [row for row in rows[len(rows) // 2 :] if not _is_comment(row.cells)]
        if not data:
            return None
        width = Counter(len(row.cells) for row in data).most_common(1)[0][0]
        numeric = [column for column in range(width) if sum(_holds_number(row, column) for row in data) * 2 > len(data)]
        if not numeric:
            return None
        if not sheet.is_delimited:
            return cls(sheet, rows[0].cells, is_headed=True, first_line=1)

        first = _first_data_row(rows, numeric)
        # Damaged rows right below the header are data too, so that they are reported and not passed over.
        while first > 1 and _is_mostly_numbers(rows[first - 1], numeric) and _header_among(rows[: first - 1], width):
            first -= 1
        header = _header_among(rows[:first], width)
        if header is None:
            positions = [str(column + 1) for column in range(width)]
            return cls(sheet, positions, is_headed=False, first_line=rows[first].line)
        return cls(sheet, header, is_headed=True, first_line=rows[first].line)

    @property
    def name(self) -> str:
        return self.sheet.name

    def rows(self) -> Iterator[Row]:
        """The rows of data, without comments, repeats of the header, or a last row of totals."""
        # Each row is held back until the next is read, since only the last can be a summary.
        last = None
        for row in self.sheet.rows():
            if row.line >= self.first_line and row.cells != self.header and not row.cells[0].startswith("# "):
                if last:
                    yield last
                last = row
        if last and last.cells[0].casefold().rstrip(":") not in _SUMMARIES:
            yield last

    def positions(self, headings: Sequence[str]) -> list[int] | None:
        """The columns with these headings, or None if one is missing. A heading that stands twice is found in order."""
        columns: dict[str, deque[int]] = defaultdict(deque)
        for column, heading in enumerate(self.header):
            columns[heading.casefold()].append(column)
        try:
            return [columns[heading.casefold()].popleft() for heading in headings]
        except IndexError:
            return None

    def values(self, rows: Iterable[Row], columns: list[int], size: int) -> Iterator[tuple[Row, Array | str]]:
        """Each row with the `size` numbers in its `columns`, or the reason why it cannot be used."""
        rows = iter(rows)
        while block := list(islice(rows, max(1, _BLOCK_VALUES // max(size, len(self.header))))):
            cells = [self._cells(row, columns, size) for row in block]
            reasons = [self._flaw(row, own, size) for row, own in zip(block, cells, strict=True)]
            for index, reason in enumerate(reasons):
                if reason:
                    cells[index] = ["nan"] * size
            with np.errstate(over="ignore"):
                try:
                    values = np.array(cells, np.float32)
                except ValueError:
                    values = np.array(self._respelled(block, cells, reasons), np.float32)
            are_finite = np.asarray(np.isfinite(values).all(axis=1))
            for row, own, reason, finite in zip(block, values, reasons, are_finite, strict=True):
                if reason or not finite:
                    yield row, reason or NOT_FINITE
                else:
                    yield row, own

    def _cells(self, row: Row, columns: list[int], size: int) -> list[str]:
        padded = row.cells + [""] * (len(self.header) - len(row.cells))
        cells = [padded[column] for column in columns]
        if size == len(columns):
            return cells
        return [item for cell in cells for item in items(cell)]

    def _flaw(self, row: Row, cells: list[str], size: int) -> str:
        """What is wrong with the row's length, or "" if nothing is."""
        if len(row.cells) > len(self.header):
            return f"it has {len(row.cells)} cells, where the table has {len(self.header)} columns"
        if len(cells) != size:
            return f"it has {len(cells):,} values, where others have {size:,}"
        return ""

    def _respelled(self, block: list[Row], cells: list[list[str]], reasons: list[str]) -> list[list[str]]:
        """The cells with decimal commas and the like in Python's spelling, and "nan" for what is no number.

        It adds to `reasons` for each row that has text in place of a number.
        """
        places: dict[str, str] = {}
        for index, (row, own) in enumerate(zip(block, cells, strict=True)):
            own[-1] = own[-1].rstrip(";")
            for cell in own:
                if cell not in places and is_number(cell):
                    places[cell] = self.sheet.place(row.line)
                elif cell not in places and not is_blank(cell):
                    reasons[index] = reasons[index] or f"{cell[:_QUOTED_LETTERS]!r} is not a number"
        plain = plain_numbers(places, "regression")
        return [[plain.get(cell, "nan") for cell in own] for own in cells]


def number(cell: str) -> float:
    """A rough reading of a cell's number, with any comma as a decimal point. NaN if the cell holds none."""
    with suppress(ValueError):
        return float(cell.rstrip(";").replace(",", "."))
    return float("nan")


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("#")


def _holds_number(row: Row, column: int) -> bool:
    return is_value(row.cell(column)) or is_list(row.cell(column))


def _is_mostly_numbers(row: Row, numeric: list[int]) -> bool:
    if _is_comment(row.cells) or _counts_up(row.cells):
        return False
    return sum(_holds_number(row, column) for column in numeric) * 2 > len(numeric)


def _first_data_row(rows: list[Row], numeric: list[int]) -> int:
    """The index of the first row that fills most of the `numeric` columns, and fills them only with numbers."""
    for index, row in enumerate(rows):
        if _is_comment(row.cells) or (index <= _LAST_NUMBERED_HEADER and _counts_up(row.cells)):
            continue
        filled = [column for column in numeric if not is_blank(row.cell(column))]
        if len(filled) * 2 > len(numeric) and all(_holds_number(row, column) for column in filled):
            return index
    return 0


def _header_among(rows: list[Row], width: int) -> list[str] | None:
    """The header among the rows above the data. A title can lie above the header, and a row of units below it."""
    wide = [row.cells for row in rows if len(row.cells) >= width and not row.cells[0].startswith("sep=")]
    if not wide:
        return None
    # If all are comments, the last is the header, as NumPy writes it.
    candidates = [cells for cells in wide if not _is_comment(cells)] or wide[-1:]
    # The nearest in width wins, and then one without empty headings.
    header = min(candidates, key=lambda cells: (abs(len(cells) - width), "" in cells[1:]))
    return [header[0].lstrip("# "), *header[1:]]


def _counts_up(cells: list[str]) -> bool:
    """Whether the cells count up from 0 or 1, as pandas heads columns that have no names."""
    if not cells[0]:
        cells = cells[1:]  # The heading of the index.
    if len(cells) < _FEWEST_ITEMS:
        return False
    return any(cells == [str(n + start) for n in range(len(cells))] for start in (0, 1))
