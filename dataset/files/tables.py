"""Reads delimited text, however a spreadsheet or an editor saved it."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from cnntune.spec.errors import InputError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "mac_roman", "cp850", "cp932", "gb18030", "cp949", "big5", "latin-1")
_DELIMITERS = (",", ";", "\t", "|", " ")
_PADDING = " \t\r\n\xa0\u3000\u200b\ufeff\x1a\0"
_WORD = re.compile(r'"([^"]*)"|(\S+)')
# In a line split by spaces, a leading path runs up to its suffix, even across spaces.
_LEADING_PATH = re.compile(r'\s*([^"\s#].*?\.(?:jpe?g|png|bmp|gif|webp|tiff?|wav|flac|npy))\s+(.*)', re.IGNORECASE)
_SAMPLED_ROWS = 200


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Trimmed, and without the empty ones at the end."""

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def decode(data: bytes, merit: Callable[[str], int]) -> tuple[str, str | None]:
    """The text and, where it had to be guessed, its encoding: the likeliest of those with the highest `merit`."""
    if wide := next((name for mark, name in _MARKS if data.startswith(mark)), None):
        return data.decode(wide, "replace"), None
    if data[:200].count(0) > len(data[:200]) / 4:
        return data.decode(
            "utf-16-le" if data[1:200:2].count(0) > data[:200:2].count(0) else "utf-16-be", "replace"
        ), None
    try:
        return data.decode("utf-8-sig"), None
    except UnicodeDecodeError:
        unusual = b"\n".join(islice((line for line in data.splitlines() if not line.isascii()), _SAMPLED_ROWS))
    encodings = [name for name in (*_detected(unusual), *_CODE_PAGES) if _decodes(data, name)]
    best = max(encodings, key=lambda name: merit(unusual.decode(name, "replace")))
    return data.decode(best), best


def choose_delimiter(text: str, weight: Callable[[str], int]) -> tuple[str, int]:
    """The delimiter that sets apart the cells of most `weight`, and that weight."""

    def merit(delimiter: str) -> tuple[int, int]:
        try:
            sample = [row.cells for row in islice(rows(text[: 2**16], delimiter, "", strict=False), _SAMPLED_ROWS)]
        except InputError:
            return 0, 0
        weights = [(max(map(weight, cells)), len(cells) > 1) for cells in sample]
        return sum(value for value, is_split in weights if is_split), sum(value for value, _ in weights)

    merits = {delimiter: merit(delimiter) for delimiter in _DELIMITERS}
    best = max(merits, key=merits.__getitem__)
    return best, merits[best][0]


def rows(text: str, delimiter: str, name: str, *, strict: bool = True) -> Iterator[Row]:
    """The rows that are not blank."""
    lines = io.StringIO(text, newline=None)
    numbered = enumerate(map(_split_at_spaces, lines), 1) if delimiter == " " else _csv_rows(lines, delimiter, name)
    for line, raw in numbered:
        if strict and any(cell.count("\n") and cell.count(delimiter) > 1 and cell.endswith("\n") for cell in raw):
            raise InputError(f"{name}, line {line}: a quotation mark is never closed. Close or remove it.")
        cells = [cell.strip(_PADDING) for cell in raw]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(line, cells)


def _csv_rows(lines: io.StringIO, delimiter: str, name: str) -> Iterator[tuple[int, list[str]]]:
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


def _detected(data: bytes) -> list[str]:
    """Detection is unreliable on a few accents, so it is asked only about text with runs of other scripts."""
    if not re.search(rb"[\x80-\xff]{3}", data):
        return []
    from charset_normalizer import from_bytes

    return [match.encoding for match in from_bytes(data, cp_isolation=list(_CODE_PAGES))]


def _decodes(data: bytes, encoding: str) -> bool:
    try:
        data.decode(encoding)
    except UnicodeDecodeError:
        return False
    return True
