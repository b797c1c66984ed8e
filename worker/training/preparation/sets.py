"""Data sets that are made from a packed one as they are read."""

from collections.abc import Callable
from functools import cached_property
from math import prod

import numpy as np
from numpy.typing import ArrayLike

from cnntune.dataset.decoders.spectrograms import features
from cnntune.dataset.packed import statistics
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.worker.training.data.feed import RESIDENT_BYTES
from cnntune.worker.training.tasks.base import Array

_MEASURED_CLIPS = 256


class DerivedSet(PackedSet):
    """`x` has the samples' shape and type, but is empty unless they are all kept in memory."""

    def __init__(self, packed: PackedSet, info: DatasetInfo, make: Callable[[Array], Array], how: object) -> None:
        """`make` gives the samples at some indices, and `how` tells it from any other way to make them."""
        self.folder, self.y, self.offsets, self.info = packed.folder, packed.y, packed.offsets, info
        self.x = np.empty((0, *info.shape), np.float32)
        self._packed, self._make, self.derivation = packed, make, how

    @property
    def identity(self) -> str:
        return self._packed.identity

    @cached_property
    def digests(self) -> Array:
        return self._packed.digests

    def gather(self, indices: ArrayLike, random: np.random.Generator | None = None) -> Array:
        rows = np.asarray(indices, np.intp)
        return self.x.take(rows, axis=0) if len(self.x) else self._make(rows)


def spectrograms(waveforms: PackedSet, info: DatasetInfo, train: Array, show_life: Callable[[], None]) -> DerivedSet:
    """`info` has their settings and shape. Their statistics are measured on some of the samples at `train`."""
    audio = info.audio
    assert audio

    def make(rows: Array) -> Array:
        return np.stack([features(waveforms.x[row, :, 0], audio) for row in rows], dtype=np.float32)

    measured = make(train[:: -(-len(train) // _MEASURED_CLIPS)])
    made = DerivedSet(waveforms, statistics.with_inputs_like(info, measured), make, audio.spectrogram)
    if 4 * len(made.y) * prod(info.shape) <= RESIDENT_BYTES:
        made.x = np.empty((len(made.y), *info.shape), np.float32)
        for rows in np.array_split(np.arange(len(made.y)), -(-len(made.y) // _MEASURED_CLIPS)):
            made.x[rows] = make(rows)
            show_life()
    return made


class Windows(PackedSet):
    """Row `i * len(starts) + j` is the window of sample `i` that begins at `starts[j]`."""

    def __init__(self, whole: PackedSet, length: int, starts: list[int]) -> None:
        shape = length, *whole.info.shape[1:]
        self.folder, self.offsets = whole.folder, whole.offsets
        self.info = whole.info.model_copy(update={"shape": shape})
        self.x, self.y = np.empty((0, *shape), np.float32), whole.y.repeat(len(starts), axis=0)
        self._whole, self._steps = whole, np.add.outer(starts, np.arange(length))

    def gather(self, indices: ArrayLike, random: np.random.Generator | None = None) -> Array:
        samples, windows = np.divmod(np.asarray(indices, np.intp), len(self._steps))
        cut: Array = self._whole.gather(samples, random)[np.arange(len(samples))[:, None], self._steps[windows]]
        return cut
