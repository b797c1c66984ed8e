"""Splits delimited text into rows, however a spreadsheet or an editor saved it."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from cnntune.spec.errors import InputError

_DELIMITERS = (",", ";", "\t", "|", " ")
_PADDING = " \t\r\n\xa0\u3000\u200b\ufeff\x1a\0"
_WORD = re.compile(r'"([^"]*)"|(\S+)')
# In a line split by spaces, a leading path runs up to its suffix, even across spaces.
_LEADING_PATH = re.compile(
    r'\s*([^"\s#].*?\.(?:jpe?g|png|bmp|gif|webp|tiff?|heic|wav|flac|ogg|mp3|npy))\s+(.*)', re.IGNORECASE
)
_SAMPLED_ROWS = 200


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Trimmed, and without the empty ones at the end."""

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def choose_delimiter(text: str, weight: Callable[[str], int]) -> tuple[str, int]:
    """The delimiter that sets apart the cells of most `weight`, and that weight."""

    def merit(delimiter: str) -> tuple[int, int]:
        sample = _first_rows(text[: 2**16], delimiter, _SAMPLED_ROWS)
        weights = [(max(map(weight, cells)), len(cells) > 1) for cells in sample]
        return sum(value for value, is_split in weights if is_split), sum(value for value, _ in weights)

    merits = {delimiter: merit(delimiter) for delimiter in _DELIMITERS}
    # In a plain list of files, a space is part of a name.
    best = max(merits, key=lambda delimiter: (merits[delimiter][0] * 2 >= merits[delimiter][1]) * merits[delimiter][0])
    if not merits[best][0] or merits[best][0] * 2 < merits[best][1]:
        best = max(merits, key=lambda delimiter: merits[delimiter][1])
    return best, merits[best][1]


def numbers_delimiter(text: str) -> str:
    """For a table of numbers, where a comma can be a decimal mark and a space can lie inside a cell."""
    for delimiter in ("\t", ";", "|", ",", " "):
        sample = _first_rows(text, delimiter, 30)
        if sum(len(cells) > 1 for cells in sample) * 2 > len(sample):
            return delimiter
    return ","


def _first_rows(text: str, delimiter: str, count: int) -> list[list[str]]:
    try:
        return [row.cells for row in islice(rows(io.StringIO(text, newline=None), delimiter, "", strict=False), count)]
    except InputError:
        return []


def rows(lines: Iterable[str], delimiter: str, name: str, *, strict: bool = True) -> Iterator[Row]:
    """The rows that are not blank."""
    numbered = enumerate(map(_split_at_spaces, lines), 1) if delimiter == " " else _csv_rows(lines, delimiter, name)
    for line, raw in numbered:
        has_break = strict and "\n" in "".join(raw)
        if has_break and any(cell.count(delimiter) > 1 and cell.endswith("\n") for cell in raw):
            raise InputError(f"{name}, line {line}: a quotation mark is never closed. Close or remove it.")
        if cells := trimmed(raw):
            yield Row(line, cells)


def trimmed(raw: Iterable[str]) -> list[str]:
    cells = [cell.strip(_PADDING) for cell in raw]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _csv_rows(lines: Iterable[str], delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{name}, line {line}: {error}. Look there for a quotation mark that is not closed."
        ) from error


def _split_at_spaces(line: str) -> list[str]:
    line = re.sub(r"^#\s+", "#", line)
    leading = _LEADING_PATH.match(line)
    words = [quoted or plain for quoted, plain in _WORD.findall(leading[2] if leading else line)]
    return [leading[1], *words] if leading else words
