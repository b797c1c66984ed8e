"""What the steps of an import share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cnntune.spec.errors import InputError, TooLargeError
from cnntune.spec.limits import LIMITS_PREFIX, Limits
from cnntune.spec.sections.audio import AudioInfo
from cnntune.spec.sections.dataset import DatasetInfo, ImportOptions, Kind, Scaling, SkippedFile, TableInfo
from cnntune.spec.text.decoding import ENCODING_FIELD

Array = NDArray[Any]
PIXEL_SCALING = Scaling(scale=1 / 255)
NOT_FINITE = "it holds NaN or infinity"
_MOST_LISTED = 1000
"""Skipped files beyond these are only counted, which keeps a data set's description small."""


class SampleError(Exception):
    """One sample cannot be used. The message is the reason."""


@dataclass
class ImportContext:
    """The settings of one import, and what its steps have to report."""

    options: ImportOptions
    limits: Limits
    folder: Path
    """Where the packed files are written."""
    progress: Callable[[int, int], None]
    """Is called with the number of samples done, and the number in all."""
    cores: int | None = None
    skipped: list[SkippedFile] = field(default_factory=list)
    skipped_count: int = 0
    failed_count: int = 0
    """How many of the skipped files were meant as samples."""
    not_finite_count: int = 0
    first_failure: str = ""
    warnings: list[str] = field(default_factory=list)
    photo_side: int | None = None
    photo_aspect: float | None = None
    has_one_small_size: bool = False
    """Whether the image files were found to share a size that is small enough to be packed as it is."""
    finds_groups: bool = True
    """False for `group_by: none`, which the readers see as no `group_by`."""
    like: DatasetInfo | None = None
    """The data of a model that this data is to score. Its samples are then prepared as those were."""

    def choose(self, **options: object) -> None:
        """Records options that were chosen from the data."""
        self.options = self.options.model_copy(update=options)

    def skip(self, path: str, reason: str) -> None:
        """Reports a file that is not a sample."""
        self.skipped_count += 1
        if len(self.skipped) < _MOST_LISTED:
            self.skipped.append(SkippedFile(path=path, reason=reason))

    def fail(self, path: str, reason: str) -> None:
        """Reports a sample that cannot be used."""
        self.skip(path, reason)
        self.failed_count += 1
        if reason == NOT_FINITE:
            self.not_finite_count += 1
        self.first_failure = self.first_failure or f"{path}: {reason}"

    def refuse_if_mostly_failed(self, usable: int) -> None:
        if self.failed_count <= usable:
            return
        summary = (
            f"Most samples cannot be used ({self.failed_count:,} of {self.failed_count + usable:,}). "
            f"Mend or remove them. The first is {self.first_failure}."
        )
        # A wrongly guessed encoding is a likely reason why a manifest's files are not found.
        guesses = [warning for warning in self.warnings if ENCODING_FIELD in warning]
        message = " ".join([summary, *guesses])
        if LIMITS_PREFIX in self.first_failure:
            raise TooLargeError(message)
        raise InputError(message)


class Clue(NamedTuple):
    """Something that samples share, and that may tell which of them come from one subject."""

    origin: str
    """Such as "the column Patient ID"."""
    values: Sequence[str]
    """One for each sample. An empty one says nothing."""
    noun: str = ""
    """What the data calls it, such as "patient", if that names a subject."""
    is_stated: bool = False
    """One value is one subject throughout the data, as in a column. Numbers in paths may start again on each side."""


@dataclass
class Listing:
    """What is known of each sample before it is read."""

    labels: Array
    sides: Array
    groups: Array | None = None
    """Each sample's group, where the spec, the data's folds or its recordings give one."""
    paths: list[str] = field(default_factory=list)
    file_names: list[str] = field(default_factory=list)
    """Each sample's path, where the samples are files."""
    clues: list[Clue] = field(default_factory=list)
    class_names: list[str] | None = None
    """Names for labels that are indices."""
    headings: list[str] = field(default_factory=list)
    """The headings of the labels' columns."""
    labels_are_names: bool = False
    """Folders name classes, even when they look like fractions."""
    are_tags: bool = False
    """Whether `labels` has a column of 0 and 1 for each of `class_names`."""
    class_order: list[str] = field(default_factory=list)
    """The order of the classes, where the data gives one."""
    folds: Array | None = None
    """The cross-validation fold that the data gives each sample."""
    label_origin: str = ""
    """Completes "Labels from ..."."""
    split_origin: str = ""
    """Completes "split from ...", if the data has sides."""
    group_origin: str = ""
    """Completes "split drawn by ...", if there are groups that `group_by` did not ask for."""
    row_name: Callable[[int], str] | None = None
    """Names a sample that is not a file of its own."""

    def source(self, position: int) -> str:
        """The name by which the user knows a sample: its path, or its row."""
        if self.row_name:
            return self.row_name(position)
        return self.paths[position]


@dataclass
class Packed:
    """What was written to the samples' file."""

    kind: Kind
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scaling: Scaling
    kept: Array
    """Each packed sample's position in the listing. The windows of a long clip share one."""
    digests: Array
    """A hash of each packed sample, by which copies are found."""
    audio: AudioInfo | None = None
    table: TableInfo | None = None
    levels: tuple[float, float] | None = None
    unlabelled: int = 0
    keeps_files: bool = False
    """The samples' file then holds only thumbnails to compare, and is deleted at the end of the import."""
    reduced_to: tuple[tuple[int, int], ...] = ()
