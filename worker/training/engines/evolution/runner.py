"""Runs a population over samples: in one compiled call, or in as many as memory and a prompt cancel need."""

import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from cnntune.worker.contract import Arrays, OutOfMemoryError
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.engines.evolution.breeding import Floats
from cnntune.worker.training.engines.evolution.forward import PopulationPass, Summary
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.structure import count_flops

_CHUNK_FLOATS = 2**21
"""What one individual's layers may hold at once."""
_KEPT_FLOATS = 2**26
"""Samples stay on the device up to this size, and are read again for each call above it."""
_OUTPUT_FLOATS = 2**24
"""What a group of individuals may hold for all samples."""
_CALL_FLOPS = 2**33
"""The most work in one call, so that a cancel is noticed soon."""
_XLA_MULTIPLE = 5
"""XLA compiles anew for each shape. Padded to a multiple of this, the children often match the first generation's."""
_SMALLEST_PADDED_GROUP = 4 * _XLA_MULTIPLE
"""From this size, padding adds less than a fifth to the work."""


def genes_of(model: keras.Model) -> Floats:
    """The model's trainable weights in one row."""
    return np.concatenate([variable.numpy().ravel() for variable in model.trainable_variables], dtype=np.float32)


def with_genes(weights: Arrays, model: keras.Model, genes: Floats) -> Arrays:
    """The model's `weights`, with the trainable ones replaced. Assigning its variables would take longer."""
    names = dict(zip(map(id, model.weights), weights, strict=False))
    changed = {}
    start = 0
    for variable in model.trainable_variables:
        end = start + math.prod(variable.shape)
        changed[names[id(variable)]] = genes[start:end].reshape(variable.shape).astype(variable.dtype)
        start = end
    return weights | changed


class ChunkedSide:
    """The samples and labels of one side, in chunks that fit in memory."""

    def __init__(self, feed: Feed, indices: NDArray[np.intp], network: Network) -> None:
        self.labels = feed.labels(indices)
        self._feed = feed
        floats = math.prod(feed.info.shape)
        self.chunk_size = max(_CHUNK_FLOATS // (floats + sum(network.activation_sizes)), 1)
        self._chunks = np.array_split(indices, math.ceil(len(indices) / self.chunk_size))
        self._kept: list[tuple[Any, Any]] | None = None
        if len(indices) * floats <= _KEPT_FLOATS:
            self._kept = list(self._read())

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        if self._kept is None:
            return self._read()
        return iter(self._kept)

    def _read(self) -> Iterator[tuple[Any, Any]]:
        for rows in self._chunks:
            yield tf.constant(self._feed.data.gather(rows).astype(np.float32)), tf.constant(self._feed.labels(rows))


class Runner:
    """A traced `PopulationPass` with one summary. It runs the individuals in groups, halved if memory runs out."""

    def __init__(
        self,
        forward: PopulationPass,
        samples: ChunkedSide,
        summary: Summary,
        tick: Callable[[int], None],
        *,
        xla: bool,
    ) -> None:
        """`tick` is told after each call how many samples were run, counting each individual's."""
        self._tick = tick
        self._xla = xla
        self._largest_group = sys.maxsize
        self._floats = forward.floats_per_sample
        self._flops = max(count_flops(forward.model), 1)
        weights = sum(math.prod(variable.shape) for variable in forward.model.trainable_variables)
        chunk_specs = [tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype) for tensor in next(iter(samples))]
        run = tf.function(lambda genes, x, labels: forward(genes, x, labels, summary, xla=xla), autograph=False)
        self._run = run.get_concrete_function(tf.TensorSpec([None, weights]), *chunk_specs)

    def __call__(self, genes: Floats, samples: ChunkedSide) -> Iterator[list[Floats]]:
        """For each group of individuals in turn, its summaries of each chunk."""
        by_time = _CALL_FLOPS // (self._flops * min(samples.chunk_size, len(samples)))
        by_memory = _OUTPUT_FLOATS // (len(samples) * self._floats)
        start = 0
        while start < len(genes):
            size = max(min(by_time, by_memory, self._largest_group), 1)
            group = genes[start : start + size]
            padding = 0
            if self._xla and size >= _SMALLEST_PADDED_GROUP:
                padding = -len(group) % _XLA_MULTIPLE
            padded = tf.constant(np.concatenate([group, np.zeros((padding, group.shape[1]), np.float32)]))
            try:
                summaries = [self._call(padded, x, labels, len(group)) for x, labels in samples]
            except tf.errors.ResourceExhaustedError:
                if len(group) == 1:
                    raise OutOfMemoryError("Not even one network of the population fits in memory.") from None
                self._largest_group = len(group) // 2
            else:
                start += size
                yield summaries

    def _call(self, genes: Any, x: Any, labels: Any, count: int) -> Floats:
        summaries: Floats = self._run(genes, x, labels).numpy()
        self._tick(count * x.shape[0])
        return summaries[:count]
