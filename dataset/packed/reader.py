"""Opens a packed set and gathers batches from it."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike, NDArray

from cnntune.dataset.packed import layout
from cnntune.dataset.packed.splits import Split, load_split
from cnntune.dataset.packed.writer import digests_of


class PackedSet:
    """Memory-mapped, so every trainer on a machine shares one copy of it.

    `y` holds class indices (int32), a row of 0 or 1 for each tag (uint8), or a row of targets (float64).

    >>> packed = PackedSet.open(folder)
    >>> batch = packed.gather(packed.split(0.2, 0.1, seed=0).train[:32])
    """

    derivation: object = None
    """How its samples were made from those in its folder, if they were."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.info = layout.read_info(folder)
        # A plain view of the mapping: indexing the memmap subclass runs Python code for each batch.
        self.x: NDArray[Any] = np.asarray(np.load(folder / layout.X, mmap_mode="r"))
        self.y: NDArray[Any] = np.load(folder / layout.Y)
        self.offsets: NDArray[np.int64] | None = None
        if self.info.kind == "sequences":
            self.offsets = np.load(folder / layout.OFFSETS)
            shape = (len(self.x) - self.info.shape[0] + 1, *self.info.shape)
            self._windows = as_strided(self.x, shape, (self.x.strides[0], *self.x.strides), writeable=False)

    @classmethod
    def open(cls, folder: Path | str) -> Self:
        return cls(Path(folder))

    @property
    def identity(self) -> str:
        """What decides its samples. A packed set never changes, and its folder is named after what it was made from."""
        return f"{self.folder.resolve()} {self.info.model_dump_json(include={'options', 'samples'})}"

    def split(self, validation: float, test: float, seed: int) -> Split:
        return load_split(self.folder, validation, test, seed)

    def source(self, index: int) -> str | None:
        """The sample's file or row, such as `cats/7.jpg` or `train.csv, line 9`. A set of format 1 does not know."""
        if self._sources is None:
            return None
        text, starts = self._sources
        return str(json.loads(text[starts[index] : starts[index + 1]].tobytes()))

    @cached_property
    def folds(self) -> NDArray[np.int32] | None:
        """The cross-validation fold that came with each sample, from 0."""
        return self._optional(layout.FOLDS)

    @cached_property
    def groups(self) -> NDArray[np.int32] | None:
        """Each sample's group, from 0: that of `group_by`, its recording, or its fold."""
        return self._optional(layout.GROUPS)

    @cached_property
    def digests(self) -> NDArray[np.uint64]:
        """A hash of each sample. Equal samples have equal ones, in any data set that is packed at the same size."""
        if (self.folder / layout.DIGESTS).exists():
            return np.asarray(np.load(self.folder / layout.DIGESTS))
        return digests_of(self.x if self.offsets is None else np.split(self.x, self.offsets[1:-1]))

    @cached_property
    def confirmed(self) -> NDArray[np.int32]:
        """The samples whose labels a user has confirmed or corrected."""
        stored = self._optional(layout.CONFIRMED)
        return np.empty(0, np.int32) if stored is None else stored

    @property
    def unlabelled_rows(self) -> NDArray[np.intp]:
        """The indices at which `gather` gives the pictures without a label. They follow those of the samples."""
        return len(self.y) + np.arange(self.info.unlabelled)

    def _optional(self, name: str) -> NDArray[np.int32] | None:
        return np.load(self.folder / name) if (self.folder / name).exists() else None

    @cached_property
    def _sources(self) -> tuple[NDArray[np.uint8], NDArray[np.intp]] | None:
        if not (self.folder / layout.SOURCES).exists():
            return None
        text = np.memmap(self.folder / layout.SOURCES, np.uint8, "r")
        return text, np.append(0, np.flatnonzero(text == ord("\n")) + 1)

    def gather(self, indices: ArrayLike, random: np.random.Generator | None = None) -> NDArray[Any]:
        """A batch of shape (n, *info.shape). A sequence gives a random window with `random`, else its middle one."""
        rows = np.asarray(indices, dtype=np.intp)
        if self.info.unlabelled and (is_extra := rows >= len(self.x)).any():
            pictures = self.x.take(np.where(is_extra, 0, rows), axis=0)
            pictures[is_extra] = np.load(self.folder / layout.UNLABELLED, mmap_mode="r")[rows[is_extra] - len(self.x)]
            return pictures
        if self.offsets is None:
            return self.x.take(rows, axis=0)
        starts = self.offsets[rows]
        slack = self.offsets[rows + 1] - starts - self.info.shape[0]
        batch: NDArray[Any] = self._windows[starts + (slack // 2 if random is None else random.integers(slack + 1))]
        return batch
