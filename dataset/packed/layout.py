"""The files of a packed set."""

import json
from pathlib import Path

from cnntune.spec.errors import SetupError
from cnntune.spec.sections.dataset import DatasetInfo

FORMAT = 3
"""Format 2 had float32 targets, no GROUP_NAMES or PICTURES, and drew splits otherwise. Format 1 also had no multi-label
sets, and none of SOURCES, GROUPS and FOLDS.
"""

INFO = "info.json"
"""The format's number and the set's description, a `DatasetInfo`."""
X = "x.npy"
"""The samples, unless the set `keeps_files`."""
PICTURES = "pictures.bin"
"""In a set that `keeps_files`: a record for each picture, end to end. See `pictures`."""
SPANS = "spans.npy"
"""Where each record starts and ends in PICTURES: a row for each sample, and then for each unlabelled picture."""
Y = "y.npy"
"""Their labels."""
UNLABELLED = "unlabelled.npy"
"""Pictures without a label, like the rows of X. It is there only beside X, if the description counts some."""
OFFSETS = "offsets.npy"
"""Sequences only: their steps lie end to end in X, and sample i is X[offsets[i]:offsets[i + 1]]."""
SPLIT = "split.npy"
"""Three int32 rows with a column for each sample: its stratum, its unit and its side.

A unit is a set of samples that must stay together: copies, or a group. The side is the one the data came with.
"""
SOURCES = "sources.jsonl"
"""A line for each sample: its file or row, as a JSON string."""
DIGESTS = "digests.npy"
"""A 64-bit hash of each sample, by which it is recognised in other data. A set of format 1 or 2 has none."""
CONFIRMED = "confirmed.npy"
"""The indices of the samples whose labels a user has looked at. It is there only with `corrections`."""
GROUPS = "groups.npy"
"""Each sample's group, from 0. It is there only if the data has groups."""
GROUP_NAMES = "group_names.json"
FOLDS = "folds.npy"
"""Each sample's fold, from 0. It is there only if folds came with the data."""

ARRANGEMENT_FILES = (INFO, SPLIT, SOURCES, GROUPS, GROUP_NAMES)
"""The files that say which samples belong together, and on which side."""

LEFT_OUT, TRAIN, VALIDATION, TEST = -1, 0, 1, 2
"""The sides, as they are stored. The higher the number, the more held out the side."""
SIDE_NAMES = ("train", "validation", "test")


def write_info(folder: Path, info: DatasetInfo) -> None:
    (folder / INFO).write_text(json.dumps({"format": FORMAT, "info": info.model_dump(mode="json")}), encoding="utf-8")


def read_info(folder: Path) -> DatasetInfo:
    stored = json.loads((folder / INFO).read_bytes())
    if stored["format"] > FORMAT:
        raise SetupError(
            f"This data set was packed in format {stored['format']} by a newer cnntune; "
            f"this one reads up to format {FORMAT}. Upgrade cnntune."
        )
    return DatasetInfo.model_validate(stored["info"])
