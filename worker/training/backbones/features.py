"""One frozen stretch's features for one mirror image of the samples: from the cache, or computed when asked for."""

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
_UNCACHED_BATCH = 32


class FrozenFeatures:
    """Usable inside `opened`."""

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
        self._backbone, self._adapter, self._feed, self._workspace = backbone, adapter, feed, workspace
        self._block_range, self._threads = backbone.frozen, threads
        self.bfloat16 = half and not feed.device.is_gpu and cpu_has_bfloat16() and load_openvino() is not None
        self._cached: CachedOutput | None = None
        self.width = self._block_range.size.width
        self.seconds_a_sample = 0.0

    @contextmanager
    def opened(self) -> Iterator["FrozenFeatures"]:
        data, block_range, name = self._feed.data, self._block_range, self._backbone.name
        # Feature maps are large, and the blocks above them learn to live with the rounding.
        dtype = np.dtype(np.float16 if self._backbone.fine_tune and self.bfloat16 else np.float32)
        shape = len(data.y) + data.info.unlabelled, self.width
        if block_range.operations and math.prod(shape) * dtype.itemsize <= self._workspace.cache_bytes:
            computation = (
                data.derivation,
                CATALOGUE[block_range.name].sha256,
                # An operator may have cleared a name from the store, and used it again.
                name if name in CATALOGUE else (name, self._workspace.weights(name).stat().st_mtime_ns),
                block_range.side,
                block_range.operations,
                self._adapter,
                self._mirror,
                self.bfloat16,
            )
            folder = self._workspace.cache / "features"
            identity, most_bytes = (data.identity, computation), self._workspace.cache_bytes
            self._cached = CachedOutput(folder, identity, shape, dtype, most_bytes, self._computation)
            for other in relatives(folder / "data-sets", data):
                self._cached.take_over((other.identity, computation), other.rows, other.places)
        try:
            yield self
        finally:
            if self._cached:
                self._cached.close()
            self._cached = None

    def prepare(self, rows: Array, progress: Progress) -> None:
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
        return self._pass(samples.dtype)(np.flip(samples, self._mirror))

    def _computation(self) -> FrozenPass:
        run = self._pass(self._feed.data.x.dtype)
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
