"""Splits delimited text into rows, however a spreadsheet or an editor saved it."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from cnntune.spec.errors import InputError

_DELIMITERS = ("\t", ";", "|", ",", " ")
"""In order of preference: a comma can be a decimal mark, and a space can lie inside a cell."""
_PADDING = " \t\r\n\xa0\u3000\u200b\ufeff\x1a\0"
_WORD = re.compile(r'"([^"]*)"|(\S+)')
# In a line split by spaces, a leading path runs up to its suffix, even across spaces.
_LEADING_PATH = re.compile(
    r'\s*([^"\s#].*?\.(?:jpe?g|png|bmp|gif|webp|tiff?|heic|wav|flac|ogg|mp3|npy))\s+(.*)', re.IGNORECASE
)


class Row(NamedTuple):
    """A table's row, with the number of the line that it starts on."""

    line: int
    cells: list[str]
    """Trimmed, and without the empty ones at the end."""

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Delimiter(NamedTuple):
    """A character that may part a table's cells, and how well it parts the first rows."""

    character: str
    splits_most_rows: bool
    weight: int
    """The sum over the rows of each one's heaviest cell."""
    split_weight: int
    """The same sum over the rows that it splits, or 0 if those hold less than half of the weight."""


def choose_delimiter(text: str, weigh: Callable[[str], int] = lambda cell: 0, row_count: int = 30) -> Delimiter:
    """The delimiter of the table that starts with `text`, judged by its first `row_count` rows.

    `weigh` tells how surely a cell is one that the caller expects, such as the name of a file. The delimiter that sets
    the most such cells apart wins. Among equals, it is the first that splits most rows, or else the comma.

    >>> choose_delimiter("1,5;2,5").character
    ';'
    """
    tried = {character: _try_delimiter(text, character, weigh, row_count) for character in _DELIMITERS}
    splitting = [delimiter for delimiter in tried.values() if delimiter.splits_most_rows]
    by_preference = [*splitting, tried[","], *tried.values()]
    return max(by_preference, key=lambda delimiter: (delimiter.split_weight, delimiter.weight))


def _try_delimiter(text: str, character: str, weigh: Callable[[str], int], row_count: int) -> Delimiter:
    sample = _first_rows(text, character, row_count)
    weight = split_weight = split_rows = 0
    for cells in sample:
        heaviest = max(map(weigh, cells))
        weight += heaviest
        if len(cells) > 1:
            split_weight += heaviest
            split_rows += 1
    # In a plain list of files, a few names hold a space or a comma.
    if split_weight * 2 < weight:
        split_weight = 0
    return Delimiter(character, split_rows * 2 > len(sample), weight, split_weight)


def _first_rows(text: str, delimiter: str, count: int) -> list[list[str]]:
    try:
        return [row.cells for row in islice(rows(io.StringIO(text, newline=None), delimiter, "", strict=False), count)]
    except InputError:
        return []


def rows(lines: Iterable[str], delimiter: str, name: str, *, strict: bool = True) -> Iterator[Row]:
    """The rows that are not blank. `strict` refuses a cell that seems to have swallowed the lines after it."""
    for line, raw in _split_lines(lines, delimiter, name):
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


def _split_lines(lines: Iterable[str], delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
    if delimiter == " ":
        return enumerate(map(_split_at_spaces, lines), 1)
    return _csv_rows(lines, delimiter, name)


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
    cells = []
    if leading := _LEADING_PATH.match(line):
        path, line = leading.groups()
        cells.append(path)
    return cells + [quoted or plain for quoted, plain in _WORD.findall(line)]
