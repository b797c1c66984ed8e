"""Reads the `samples.csv` in a folder of results."""

import csv
from pathlib import Path
from typing import NamedTuple

from cnntune.spec.text.spreadsheets import as_written


class RosterRow(NamedTuple):
    """One sample's row of `samples.csv`."""

    path: str
    label: str
    side: str
    """`train`, `val` or `test`."""


def read_roster(results: Path) -> list[RosterRow]:
    """The rows of the folder's `samples.csv`, or none if it has no such file."""
    file = results / "samples.csv"
    if not file.is_file():
        return []
    with file.open(encoding="utf-8-sig", newline="") as text:
        return [
            RosterRow(*(as_written(row.get(name) or "") for name in RosterRow._fields)) for row in csv.DictReader(text)
        ]


def endings(file: Path) -> list[str]:
    """Each name that a data set could know the file by, such as `7.jpg`, `cats/7.jpg` and `photos/cats/7.jpg`."""
    parts = file.absolute().parts
    return ["/".join(parts[start:]) for start in range(len(parts) - 1, 0, -1)]
