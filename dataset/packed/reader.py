"""Opens a packed set and gathers batches from it."""

import json
import math
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike, NDArray

from cnntune.dataset.packed import layout
from cnntune.dataset.packed.picture_rows import PictureRows
from cnntune.dataset.packed.splits import Split, load_split
from cnntune.dataset.packed.writer import digests_of


class PackedSet:
    """An opened packed set. Its samples are memory-mapped, so every trainer on a machine shares one copy of them.

    A set that `info.keeps_files` decodes only the pictures that are gathered.

    `y` holds class indices (int32), a row of 0 or 1 for each tag (uint8), or a row of targets (float64).

    >>> packed = PackedSet.open(folder)
    >>> batch = packed.gather(packed.split(0.2, 0.1, seed=0).train[:32])
    """

    derivation: object = None
    """Set on a copy whose samples differ from those in the folder. It says how they were made."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.info = layout.read_info(folder)
        self._pictures: PictureRows | None = None
        if self.info.keeps_files:
            self._pictures = PictureRows(folder, self.info, self.identity)
        else:
            # A plain array over the mapping: indexing the memmap subclass runs Python code for each batch.
            self.x = np.asarray(np.load(folder / layout.X, mmap_mode="r"))
        self.y: NDArray[Any] = np.load(folder / layout.Y)
        self.offsets: NDArray[np.int64] | None = None
        if self.info.kind == "sequences":
            self.offsets = np.load(folder / layout.OFFSETS)
            # Row i is the window that starts at step i. The windows overlap in memory, so nothing is copied.
            window_count = len(self.x) - self.info.shape[0] + 1
            strides = (self.x.strides[0], *self.x.strides)
            self._windows = as_strided(self.x, (window_count, *self.info.shape), strides, writeable=False)

    @classmethod
    def open(cls, folder: Path | str) -> Self:
        return cls(Path(folder))

    @property
    def x(self) -> NDArray[Any]:
        """All the samples. A set that keeps its files decodes them all each time, so prefer `gather`."""
        if self._pictures:
            return self._pictures.take(np.arange(len(self.y)))
        return self._x

    @x.setter
    def x(self, samples: NDArray[Any]) -> None:
        self._x = samples
        self._pictures = None

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the samples' values."""
        if self._pictures:
            return np.dtype(self.info.dtype)
        return self.x.dtype

    @property
    def nbytes(self) -> int:
        """The size of `x`."""
        if self._pictures:
            return len(self.y) * math.prod(self.info.shape) * self.dtype.itemsize
        return self.x.nbytes

    @property
    def identity(self) -> str:
        """A cache key for its samples. A packed set never changes, and its folder is named after its input."""
        return f"{self.folder.resolve()} {self.info.model_dump_json(include={'options', 'samples'})}"

    def split(self, validation: float, test: float, seed: int) -> Split:
        return load_split(self.folder, validation, test, seed)

    def source(self, index: int) -> str | None:
        """The sample's file or row, such as `cats/7.jpg` or `train.csv, line 9`. None in a set of format 1."""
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
        """A hash of each sample. Equal samples have equal ones, in any data set that is packed in the same way."""
        if (self.folder / layout.DIGESTS).exists():
            return np.asarray(np.load(self.folder / layout.DIGESTS))
        if self.offsets is None:
            return digests_of(self.x)
        return digests_of(np.split(self.x, self.offsets[1:-1]))

    @cached_property
    def confirmed(self) -> NDArray[np.int32]:
        """The samples whose labels a user has confirmed or corrected."""
        stored = self._optional(layout.CONFIRMED)
        if stored is None:
            return np.empty(0, np.int32)
        return stored

    @property
    def unlabelled_rows(self) -> NDArray[np.intp]:
        """The indices at which `gather` gives the pictures without a label. They follow those of the samples."""
        return len(self.y) + np.arange(self.info.unlabelled)

    def _optional(self, name: str) -> NDArray[np.int32] | None:
        if not (self.folder / name).exists():
            return None
        return np.asarray(np.load(self.folder / name))

    @cached_property
    def _sources(self) -> tuple[NDArray[np.uint8], NDArray[np.intp]] | None:
        """The bytes of the file of sources, and where each of its lines starts."""
        if not (self.folder / layout.SOURCES).exists():
            return None
        text = np.memmap(self.folder / layout.SOURCES, np.uint8, "r")
        return text, np.append(0, np.flatnonzero(text == ord("\n")) + 1)

    def gather(self, indices: ArrayLike, random: np.random.Generator | None = None) -> NDArray[Any]:
        """A batch of shape (n, *info.shape). A sequence gives a random window with `random`, else its middle one."""
        rows = np.asarray(indices, dtype=np.intp)
        if self._pictures:
            return self._pictures.take(rows)
        if self.info.unlabelled and (rows >= len(self.x)).any():
            return self._gather_with_unlabelled(rows)
        if self.offsets is None:
            return self._x.take(rows, axis=0)
        starts = self.offsets[rows]
        spare_steps = self.offsets[rows + 1] - starts - self.info.shape[0]
        shifts = spare_steps // 2 if random is None else random.integers(spare_steps + 1)
        batch: NDArray[Any] = self._windows[starts + shifts]
        return batch

    def _gather_with_unlabelled(self, rows: NDArray[np.intp]) -> NDArray[Any]:
        is_unlabelled = rows >= len(self.x)
        pictures = self.x.take(np.where(is_unlabelled, 0, rows), axis=0)
        unlabelled = np.load(self.folder / layout.UNLABELLED, mmap_mode="r")
        pictures[is_unlabelled] = unlabelled[rows[is_unlabelled] - len(self.x)]
        return pictures
