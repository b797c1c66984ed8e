"""Runs a whole population through one Keras model in one compiled call, and never changes the model."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from cnntune.worker.training.building import activation_sizes
from cnntune.worker.training.evolution_breeding import Floats
from cnntune.worker.training.feed import Feed
from cnntune.worker.training.lowering import Deferred
from cnntune.worker.training.user_code_model import count_flops

_CHUNK_FLOATS = 2**21
"""What one individual's layers may hold at once."""
_KEPT_FLOATS = 2**26
"""Samples stay on the device up to this size, and are read again for each call above it."""
_OUTPUT_FLOATS = 2**24
_CALL_FLOPS = 2**33
"""Short enough for a cancel to be noticed soon."""
_LAST_ACTIVATIONS = {"Softmax": keras.activations.softmax, "Sigmoid": keras.activations.sigmoid}

Summary = Callable[[Any], Callable[[Deferred], Any]]
"""Given a chunk's labels, makes the function that turns one individual's output into what leaves the graph."""


def genes_of(model: keras.Model) -> Floats:
    return np.concatenate([variable.numpy().ravel() for variable in model.trainable_variables], dtype=np.float32)


def set_genes(model: keras.Model, genes: Floats) -> None:
    start = 0
    for variable in model.trainable_variables:
        end = start + math.prod(variable.shape)
        variable.assign(genes[start:end].reshape(variable.shape))
        start = end


class Samples:
    """One split, in chunks that fit memory."""

    def __init__(self, feed: Feed, indices: NDArray[np.intp], model: keras.Model) -> None:
        self.labels = feed.labels(indices)
        self._feed = feed
        floats = math.prod(feed.info.shape)
        self.chunk_size = max(_CHUNK_FLOATS // (floats + sum(activation_sizes(model))), 1)
        self._chunks = np.array_split(indices, math.ceil(len(indices) / self.chunk_size))
        self._kept = list(self._read()) if len(indices) * floats <= _KEPT_FLOATS else None

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return self._read() if self._kept is None else iter(self._kept)

    def _read(self) -> Iterator[tuple[Any, Any]]:
        for rows in self._chunks:
            yield tf.constant(self._feed.data.gather(rows).astype(np.float32)), tf.constant(self._feed.labels(rows))


class Runner:
    def __init__(self, model: keras.Model, samples: Samples, summary: Summary, tick: Callable[[int], None]) -> None:
        """`tick` is told after each call how many samples were run, counting each individual's."""
        self._model = model
        self._tick = tick
        self._flops = max(count_flops(model), 1)
        fixed = [variable.value for variable in model.non_trainable_variables]

        def run(genes: Any, x: Any, y: Any) -> Any:
            summarise = summary(y)

            def run_one(row: Any) -> Any:
                outputs, _ = model.stateless_call(_split(model, row), fixed, x, training=False)
                return summarise(_with_logits(outputs))

            # One individual's activations stay in the cache, where all of them side by side would not.
            return tf.map_fn(run_one, genes, fn_output_signature=tf.float32, parallel_iterations=4)

        rows = tf.TensorSpec([None, sum(math.prod(variable.shape) for variable in model.trainable_variables)])
        chunk = (tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype) for tensor in next(iter(samples)))
        self._run = tf.function(run, autograph=False).get_concrete_function(rows, *chunk)

    def __call__(self, genes: Floats, samples: Samples) -> Iterator[list[Floats]]:
        """For each group of individuals in turn, its summaries of each chunk."""
        by_time = _CALL_FLOPS // (self._flops * min(samples.chunk_size, len(samples)))
        by_memory = _OUTPUT_FLOATS // (len(samples) * self._model.outputs[0].shape[-1])
        size = max(min(by_time, by_memory), 1)
        for start in range(0, len(genes), size):
            group = tf.constant(genes[start : start + size])
            yield [self._call(group, x, y) for x, y in samples]

    def _call(self, group: Any, x: Any, y: Any) -> Floats:
        summaries: Floats = self._run(group, x, y).numpy()
        self._tick(group.shape[0] * x.shape[0])
        return summaries


def _split(model: keras.Model, row: Any) -> list[Any]:
    shapes = [variable.shape for variable in model.trainable_variables]
    parts = tf.split(row, [math.prod(shape) for shape in shapes])
    return [tf.reshape(part, shape) for part, shape in zip(parts, shapes, strict=True)]


def _with_logits(outputs: Any) -> Deferred:
    activation = _LAST_ACTIVATIONS.get(outputs.op.type)
    if activation is None:
        return Deferred(tf.cast(outputs, tf.float32))
    return Deferred(tf.cast(outputs.op.inputs[0], tf.float32), None, activation)
