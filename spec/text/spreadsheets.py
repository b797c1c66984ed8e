"""Writes tables that a spreadsheet opens safely."""

import csv
import io
import json
import re
from collections.abc import Iterable

# A label such as -1 is a number to a spreadsheet too, and stays as it is.
_FORMULA = re.compile(r" *(?![-+]?[0-9.]+( [-+]?[0-9.]+)*\Z)[-+=@\t\r]")


def text_cell(text: str) -> str:
    """The text as a safe cell. Text that would start a formula gets an apostrophe before it."""
    if _FORMULA.match(text):
        text = f"'{text}"
    # A file's name need not be valid UTF-8.
    return text.encode(errors="backslashreplace").decode()


def as_written(cell: str) -> str:
    """The text that `text_cell` was given."""
    if cell.startswith("'") and _FORMULA.match(cell[1:]):
        return cell[1:]
    return cell


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """The rows as CSV. Lists and mappings are written as JSON, and None as an empty cell.

    >>> csv_text([["path", "label"], ["a.jpg", "=cat"]])
    "path,label\\r\\na.jpg,'=cat\\r\\n"
    """
    text = io.StringIO()
    csv.writer(text).writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str):
        return text_cell(value)
    if isinstance(value, list | dict):
        return json.dumps(value)
    return value
