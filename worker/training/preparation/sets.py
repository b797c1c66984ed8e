"""Data sets that are made from a packed one as they are read."""

from collections.abc import Callable
from functools import cached_property
from math import ceil, prod

import numpy as np
from numpy.typing import ArrayLike

from cnntune.dataset.decoders.spectrograms import features
from cnntune.dataset.packed import statistics
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.worker.training.data.feed import RESIDENT_BYTES
from cnntune.worker.training.tasks.base import Array

_MEASURED_CLIPS = 256
"""The statistics of spectrograms are measured on at most this many. More would be more exact, and slower."""
_CLIPS_AT_ONCE = 256
"""How many spectrograms are made between two signs of life."""


def evenly_spaced(rows: Array, most: int) -> Array:
    """At most `most` of the rows, from all over them."""
    return rows[:: ceil(len(rows) / most)]


class DerivedSet(PackedSet):
    """A packed set whose samples are computed from those of another.

    `x` has the samples' shape and type, but is empty unless they are all kept in memory.
    """

    def __init__(
        self, packed: PackedSet, info: DatasetInfo, make: Callable[[Array], Array], derivation: object
    ) -> None:
        """`make` gives the samples at some indices. `derivation` identifies that way of making them, for cache keys."""
        self.folder = packed.folder
        self.offsets = packed.offsets
        self.info = info
        self.x = np.empty((0, *info.shape), np.float32)
        self.y = packed.y
        self.derivation = derivation
        self._packed = packed
        self._make = make

    @property
    def identity(self) -> str:
        return self._packed.identity

    @cached_property
    def digests(self) -> Array:
        return self._packed.digests

    def gather(self, indices: ArrayLike, random: np.random.Generator | None = None) -> Array:
        rows = np.asarray(indices, np.intp)
        if len(self.x):
            return self.x.take(rows, axis=0)
        return self._make(rows)


def spectrograms(waveforms: PackedSet, info: DatasetInfo, train: Array, show_life: Callable[[], None]) -> DerivedSet:
    """The spectrograms of a set of waveforms, kept in memory if they fit.

    `info` has their settings and shape. Their statistics are measured on some of the samples at `train`.
    """
    audio = info.audio
    assert audio

    def make(rows: Array) -> Array:
        return np.stack([features(waveforms.x[row, :, 0], audio) for row in rows], dtype=np.float32)

    measured = make(evenly_spaced(train, _MEASURED_CLIPS))
    made = DerivedSet(waveforms, statistics.with_inputs_like(info, measured), make, audio.spectrogram)
    if made.x.itemsize * len(made.y) * prod(info.shape) <= RESIDENT_BYTES:
        made.x = np.empty((len(made.y), *info.shape), np.float32)
        for rows in np.array_split(np.arange(len(made.y)), ceil(len(made.y) / _CLIPS_AT_ONCE)):
            made.x[rows] = make(rows)
            show_life()
    return made


class Windows(PackedSet):
    """A packed set of the windows that are cut from another's samples.

    Row `i * len(starts) + j` is the window of sample `i` that begins at `starts[j]`.
    """

    def __init__(self, whole: PackedSet, length: int, starts: list[int]) -> None:
        shape = length, *whole.info.shape[1:]
        self.folder = whole.folder
        self.offsets = whole.offsets
        self.info = whole.info.model_copy(update={"shape": shape})
        self.x = np.empty((0, *shape), np.float32)
        self.y = whole.y.repeat(len(starts), axis=0)
        self._whole = whole
        self._steps = np.add.outer(starts, np.arange(length))
        """A row for each window, with the time steps that it covers."""

    def gather(self, indices: ArrayLike, random: np.random.Generator | None = None) -> Array:
        samples, windows = np.divmod(np.asarray(indices, np.intp), len(self._steps))
        whole = self._whole.gather(samples, random)
        cut: Array = whole[np.arange(len(samples))[:, None], self._steps[windows]]
        return cut
