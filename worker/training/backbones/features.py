"""The output of one backbone's frozen blocks, from the cache or computed when asked for."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from cnntune.spec.backbones.block_range import BlockRange, InputAdapter
from cnntune.spec.backbones.catalogue import CATALOGUE
from cnntune.spec.backbones.sections import ChosenBackbone, Mirror
from cnntune.worker.contract import Workspace
from cnntune.worker.training.backbones.frozen import FrozenPass, frozen_pass
from cnntune.worker.training.backbones.openvino_pass import load_openvino
from cnntune.worker.training.backbones.solving import blocks
from cnntune.worker.training.backbones.tensors import Array, Tensors
from cnntune.worker.training.cached_output import CachedOutput, Progress
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.data.relatives import relatives
from cnntune.worker.training.device import cpu_has_bfloat16

_KEPT_PASSES = 3
"""Compiled passes that a trainer keeps between trials. Each saves a compilation, and holds a backbone's weights."""
_UNCACHED_BATCH = 32


class FrozenFeatures:
    """One backbone's frozen features, for one mirror image of a data set's samples. Use it inside `opened`.

    `half` allows bfloat16, which is used only on a CPU that has it, with OpenVINO.
    """

    def __init__(
        self,
        backbone: ChosenBackbone,
        adapter: InputAdapter,
        mirror: Mirror,
        feed: Feed,
        workspace: Workspace,
        *,
        half: bool,
        threads: int,
    ) -> None:
        self._mirror = mirror
        self._backbone = backbone
        self._adapter = adapter
        self._feed = feed
        self._workspace = workspace
        self._block_range = backbone.frozen
        self._threads = threads
        self.bfloat16 = half and not feed.device.is_gpu and cpu_has_bfloat16() and load_openvino() is not None
        self._cached: CachedOutput | None = None
        self.width = self._block_range.size.width
        self.seconds_a_sample = 0.0

    @contextmanager
    def opened(self) -> Iterator["FrozenFeatures"]:
        """Opens the cache, unless no block is frozen or the features would not fit in it."""
        data, most_bytes = self._feed.data, self._workspace.cache_bytes
        dtype: np.dtype[Any] = np.dtype(np.float32)
        if self._backbone.fine_tune and self.bfloat16:
            # Feature maps are large, and the tuned blocks above them adapt to the rounding.
            dtype = np.dtype(np.float16)
        shape = len(data.y) + data.info.unlabelled, self.width
        if self._block_range.operations and math.prod(shape) * dtype.itemsize <= most_bytes:
            folder = self._workspace.cache / "features"
            key = self._cache_key()
            self._cached = CachedOutput(folder, (data.identity, key), shape, dtype, most_bytes, self._computation)
            for other in relatives(folder / "data-sets", data):
                self._cached.take_over((other.identity, key), other.rows, other.places)
        try:
            yield self
        finally:
            if self._cached:
                self._cached.close()
            self._cached = None

    def _cache_key(self) -> tuple[object, ...]:
        """All that decides a sample's features, beside the sample. Its `repr` is hashed into the file's name."""
        name = self._backbone.name
        weights: object = name
        if name not in CATALOGUE:
            # An operator may have removed their own weights from the store, and added others under the same name.
            weights = name, self._workspace.weights(name).stat().st_mtime_ns
        return (
            self._feed.data.derivation,
            CATALOGUE[self._block_range.name].sha256,
            weights,
            self._block_range.side,
            self._block_range.operations,
            self._adapter,
            self._mirror,
            self.bfloat16,
        )

    def prepare(self, rows: Array, progress: Progress) -> None:
        """Fills the cache for those samples."""
        if self._cached:
            self._cached.fill(rows, progress)
            self.seconds_a_sample = self._cached.seconds_a_row

    def read(self, rows: Array) -> Array:
        if self._cached:
            return self._cached.read(rows, lambda *_: self._workspace.show_life())
        computed = []
        for batch in blocks(rows, _UNCACHED_BATCH):
            computed.append(self.of(self._feed.data.gather(batch)))
            self._workspace.show_life()
        return np.concatenate(computed)

    def of(self, samples: Array) -> Array:
        """The features of samples that are given as values. They are not cached."""
        return self._pass(samples.dtype)(np.flip(samples, self._mirror))

    def _computation(self) -> FrozenPass:
        run = self._pass(self._feed.data.dtype)
        return lambda rows: run(np.flip(self._feed.data.gather(rows), self._mirror))

    def _pass(self, dtype: Any) -> FrozenPass:
        file = self._workspace.weights(self._backbone.name)
        return _kept_pass(
            self._block_range, self._adapter, file, dtype, self._threads, self._feed.device.is_gpu, self.bfloat16
        )


@lru_cache(maxsize=_KEPT_PASSES)
def _kept_pass(
    block_range: BlockRange, adapter: InputAdapter, file: Path, dtype: Any, threads: int, on_gpu: bool, bfloat16: bool
) -> FrozenPass:
    return frozen_pass(block_range, adapter, Tensors(file), dtype, threads, on_gpu=on_gpu, bfloat16=bfloat16)
