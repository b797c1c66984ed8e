"""What the steps of an import share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits
from cnntune.spec.sections.audio import AudioInfo
from cnntune.spec.sections.dataset import ImportOptions, Kind, Scaling, SkippedFile, TableInfo

Array = NDArray[Any]
PIXEL_SCALING = Scaling(scale=1 / 255)
NOT_FINITE = "it holds NaN or infinity"
_LISTED = 1000


class SampleError(Exception):
    """One sample cannot be used. The message is the reason."""


@dataclass
class ImportContext:
    options: ImportOptions
    limits: Limits
    folder: Path
    """Where the packed files are written."""
    progress: Callable[[int, int], None]
    cores: int | None = None
    skipped: list[SkippedFile] = field(default_factory=list)
    skipped_count: int = 0
    failed_count: int = 0
    not_finite_count: int = 0
    first_failure: str = ""
    warnings: list[str] = field(default_factory=list)
    photo_side: int | None = None

    def choose(self, **options: object) -> None:
        """Records options that were chosen from the data."""
        self.options = self.options.model_copy(update=options)

    def skip(self, path: str, reason: str) -> None:
        """Reports a file that is not a sample."""
        self.skipped_count += 1
        if len(self.skipped) < _LISTED:
            self.skipped.append(SkippedFile(path=path, reason=reason))

    def fail(self, path: str, reason: str) -> None:
        """Reports a sample that cannot be used."""
        self.skip(path, reason)
        self.failed_count += 1
        self.not_finite_count += reason == NOT_FINITE
        self.first_failure = self.first_failure or f"{path}: {reason}"

    def refuse_if_mostly_failed(self, usable: int) -> None:
        if self.failed_count > usable:
            raise InputError(
                f"Most samples cannot be used ({self.failed_count:,} of {self.failed_count + usable:,}). "
                f"Mend or remove them. The first is {self.first_failure}."
                + "".join(f" {warning}" for warning in self.warnings if "dataset.encoding" in warning)
            )


@dataclass
class Listing:
    """What is known of each sample before it is read."""

    labels: Array
    sides: Array
    groups: Array | None = None
    paths: list[str] = field(default_factory=list)
    class_names: list[str] | None = None
    """Names for labels that are indices."""
    labels_are_names: bool = False
    """Folders name classes, even when they look like fractions."""
    are_tags: bool = False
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
        return self.row_name(position) if self.row_name else self.paths[position]


@dataclass
class Packed:
    """What was written to the samples' file."""

    kind: Kind
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scaling: Scaling
    kept: Array
    """Each packed sample's position in the listing."""
    digests: Array
    mean: tuple[float, ...]
    variance: tuple[float, ...]
    audio: AudioInfo | None = None
    table: TableInfo | None = None
    levels: tuple[float, float] | None = None
