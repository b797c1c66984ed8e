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
_BRACKETS = str.maketrans("[],;", "    ")
_SUMMARIES = ("total", "totals", "grand total", "sum", "mean")
_LOOKED_AT = 40
_BLOCK_VALUES = 2**16


def is_value(cell: str) -> bool:
    return is_number(cell.rstrip(";"))


def is_list(cell: str) -> bool:
    """Such as all of an image's pixels in one cell."""
    return _LIST.fullmatch(cell) is not None and not is_number(cell) and len(items(cell)) > 3


def items(cell: str) -> list[str]:
    return cell.translate(_BRACKETS).split()


@dataclass
class NumberTable:
    sheet: Sheet
    header: list[str]
    """Positions from 1, where the table has none."""
    is_headed: bool
    first_line: int

    @classmethod
    def open(cls, sheet: Sheet) -> Self | None:
        """None unless a column holds numbers."""
        rows = list(islice(sheet.rows(), _LOOKED_AT))
        body = [row for row in rows[len(rows) // 2 :] if not row.cells[0].startswith("#")]
        width = Counter(len(row.cells) for row in body).most_common(1)[0][0] if body else 0

        def holds_number(row: Row, column: int) -> bool:
            return is_value(row.cell(column)) or is_list(row.cell(column))

        numeric = [column for column in range(width) if sum(holds_number(r, column) for r in body) * 2 > len(body)]
        if not numeric:
            return None
        if not sheet.is_delimited:
            return cls(sheet, rows[0].cells, True, 1)

        def is_data(row: Row) -> bool:
            filled = [column for column in numeric if not is_blank(row.cell(column))]
            has_width = len(filled) * 2 > len(numeric)
            return (
                has_width and all(holds_number(row, column) for column in filled) and not row.cells[0].startswith("#")
            )

        first = next((i for i, row in enumerate(rows) if is_data(row) and not (i < 5 and _counts_up(row.cells))), 0)
        # Below the header there can be a row of units, and above it a title.
        wide = [row.cells for row in rows[:first] if len(row.cells) >= width and not row.cells[0].startswith("sep=")]
        plain = [cells for cells in wide if not cells[0].startswith("#")] or wide[-1:]
        if not plain:
            return cls(sheet, [str(column + 1) for column in range(width)], False, rows[first].line)
        header = min(plain, key=lambda cells: (abs(len(cells) - width), "" in cells[1:]))
        return cls(sheet, [header[0].lstrip("# "), *header[1:]], True, rows[first].line)

    @property
    def name(self) -> str:
        return self.sheet.name

    def rows(self) -> Iterator[Row]:
        last = None
        for row in self.sheet.rows():
            if row.line >= self.first_line and row.cells != self.header and not row.cells[0].startswith("# "):
                if last:
                    yield last
                last = row
        if last and last.cells[0].casefold().rstrip(":") not in _SUMMARIES:
            yield last

    def positions(self, headings: Sequence[str]) -> list[int] | None:
        """None unless it has them all. A heading that stands twice is found in order."""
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
            cells = [["nan"] * size if reason else own for own, reason in zip(cells, reasons, strict=True)]
            with np.errstate(over="ignore"):
                try:
                    values = np.array(cells, np.float32)
                except ValueError:
                    values = np.array(self._respelled(block, cells, reasons), np.float32)
            are_finite = np.asarray(np.isfinite(values).all(axis=1))
            for row, own, reason, finite in zip(block, values, reasons, are_finite, strict=True):
                yield row, reason or (own if finite else NOT_FINITE)

    def _cells(self, row: Row, columns: list[int], size: int) -> list[str]:
        padded = row.cells + [""] * (len(self.header) - len(row.cells))
        cells = [padded[column] for column in columns]
        return cells if size == len(columns) else [item for cell in cells for item in items(cell)]

    def _flaw(self, row: Row, cells: list[str], size: int) -> str:
        if len(row.cells) > len(self.header):
            return f"it has {len(row.cells)} cells, where the table has {len(self.header)} columns"
        return "" if len(cells) == size else f"it has {len(cells):,} values, where others have {size:,}"

    def _respelled(self, block: list[Row], cells: list[list[str]], reasons: list[str]) -> list[list[str]]:
        """With decimal commas and the like in Python's spelling, and NaN for what is no number."""
        places: dict[str, str] = {}
        for index, (row, own) in enumerate(zip(block, cells, strict=True)):
            own[-1] = own[-1].rstrip(";")
            for cell in own:
                if cell not in places and is_number(cell):
                    places[cell] = self.sheet.place(row.line)
                elif cell not in places and not is_blank(cell):
                    reasons[index] = reasons[index] or f"{cell[:40]!r} is not a number"
        plain = plain_numbers(places, "regression")
        return [[plain.get(cell, "nan") for cell in own] for own in cells]


def number(cell: str) -> float:
    """For looking at a column; NaN if the cell holds none."""
    with suppress(ValueError):
        return float(cell.rstrip(";").replace(",", "."))
    return float("nan")


def _counts_up(cells: list[str]) -> bool:
    """A table library heads unnamed columns 0, 1, 2 and so on."""
    cells = cells[1:] if not cells[0] else cells
    return len(cells) > 3 and any(cells == [str(n + start) for n in range(len(cells))] for start in (0, 1))
