"""Lists each sample with its label, its side and its group."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from cnntune.dataset.labelling.encoded import LABELS
from cnntune.dataset.packed import layout
from cnntune.dataset.packed.splits import Split, load_split
from cnntune.spec.sections.dataset import DatasetSpec
from cnntune.spec.text.spreadsheets import csv_text

ROSTER_FILES = (*layout.ARRANGEMENT_FILES, layout.Y)
"""All that `roster_csv` reads."""
_COLUMNS = ("path", "label", "side", "group")
_SIDES = ("train", "val", "test")


def roster_csv(folder: Path, section: DatasetSpec) -> str:
    """A row for each sample that the spec's split uses. A sample that stands alone has no group."""
    return csv_text(
        chain([_COLUMNS], _rows(folder, load_split(folder, section.validation, section.test, section.seed)))
    )


def _rows(folder: Path, split: Split) -> Iterator[tuple[str, str, str, str]]:
    info, y = layout.read_info(folder), np.load(folder / layout.Y)
    sources, targets = sources_in(folder, len(y)), LABELS[info.task](y, info.classes)
    sides = {row: side for side, rows in zip(_SIDES, split, strict=True) for row in rows.tolist()}
    groups = _groups(folder, sources)
    for row in sorted(sides):
        yield sources[row], targets.written(row), sides[row], groups[row]


def sources_in(folder: Path, count: int) -> list[str]:
    if not (folder / layout.SOURCES).exists():
        return [f"sample {row}" for row in range(count)]
    return list(map(json.loads, (folder / layout.SOURCES).read_bytes().splitlines()))


def _groups(folder: Path, sources: list[str]) -> list[str]:
    """Groups that copies join go by the name of the first, and mere copies by their first file."""
    units = np.load(folder / layout.SPLIT)[1]
    sizes = np.bincount(units)
    names = [""] * len(units)
    if (folder / layout.GROUP_NAMES).exists():
        written = json.loads((folder / layout.GROUP_NAMES).read_bytes())
        names = [written[group] for group in np.load(folder / layout.GROUPS)]
    return [names[unit] or (sources[unit] if sizes[unit] > 1 else "") for unit in units.tolist()]
