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
    """`samples.csv`: a row for each sample that the spec's split uses. A sample that stands alone has no group."""
    split = load_split(folder, section.validation, section.test, section.seed)
    return csv_text(chain([_COLUMNS], _rows(folder, split)))


def _rows(folder: Path, split: Split) -> Iterator[tuple[str, str, str, str]]:
    info = layout.read_info(folder)
    labels = LABELS[info.task](np.load(folder / layout.Y), info.classes)
    sources = sources_in(folder, len(labels.y))
    sides = {row: side for side, rows in zip(_SIDES, split, strict=True) for row in rows.tolist()}
    groups = _group_names(folder, sources)
    for row in sorted(sides):
        yield sources[row], labels.written(row), sides[row], groups[row]


def sources_in(folder: Path, count: int) -> list[str]:
    """Each sample's file or row. A set of format 1 did not store them, so its `count` samples are named by number."""
    if not (folder / layout.SOURCES).exists():
        return [f"sample {row}" for row in range(count)]
    return list(map(json.loads, (folder / layout.SOURCES).read_bytes().splitlines()))


def _group_names(folder: Path, sources: list[str]) -> list[str]:
    """The name of each sample's unit: the group of its first sample or, for mere copies, that sample's source."""
    units = np.load(folder / layout.SPLIT)[1]
    names = [""] * len(units)
    if (folder / layout.GROUP_NAMES).exists():
        stored = json.loads((folder / layout.GROUP_NAMES).read_bytes())
        names = [stored[group] for group in np.load(folder / layout.GROUPS)]
    for unit in np.flatnonzero(np.bincount(units) > 1):
        names[unit] = names[unit] or sources[unit]
    return [names[unit] for unit in units.tolist()]
