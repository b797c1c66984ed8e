"""Keeps a batch of one sample away from convolutions, by running that sample twice.

Given one sample and a float32 kernel that is a variable, TensorFlow makes oneDNN read the kernel as it lies in memory.
With AVX2, only oneDNN's reference loop can do that, and it takes over a hundred times as long as two samples do. That
holds for every `Conv1D` and `Conv2D`, and so for the separable ones.

The copy's output is dropped before anything else sees it, so outputs, gradients and batch statistics do not change.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf
from keras import KerasTensor, layers, ops

from cnntune.worker.training.sources.structure import is_graph, parts

SLOW_ALONE = (layers.Conv1D, layers.Conv2D, layers.SeparableConv1D, layers.SeparableConv2D)
_SMALLEST_AUTO_BATCH = 16
_REPEAT = "repeat_lone_sample"
_DROP = "drop_repeated_sample"
"""Exported models hold operations of these two names, which `skip_stored_pairing` looks for."""


def is_slow_alone(model: keras.Model) -> bool:
    return any(isinstance(layer, SLOW_ALONE) for layer in parts(model))


def at_least_two(forward: Callable[..., Any], x: Any, *args: Any, **kwargs: Any) -> Any:
    """What `forward(x, ...)` gives, though it never sees a batch of one. A larger batch passes through uncopied."""
    if not tf.is_tensor(x) or x.shape[0] not in (None, 1):
        return forward(x, *args, **kwargs)
    count = tf.shape(x)[0]
    # Two of a lone sample and one of any other batch, without a branch in the graph.
    copies = 1 + tf.cast(count == 1, tf.int32)
    repeated = tf.tile(x, [copies, *[1] * (x.shape.rank - 1)])
    repeated.set_shape([None, *x.shape[1:]])

    def without_copy(output: Any) -> Any:
        rank = output.shape.rank
        kept = tf.slice(output, [0] * rank, [count, *[-1] * (rank - 1)])
        kept.set_shape([x.shape[0], *output.shape[1:]])
        return kept

    return keras.tree.map_structure(without_copy, forward(repeated, *args, **kwargs))


def has_lone_batch(samples: int, batch_size: int | str) -> bool:
    """Whether an epoch ends in a batch of one. A batch size of `auto` becomes a multiple of 16."""
    size = _SMALLEST_AUTO_BATCH
    if isinstance(batch_size, int):
        size = batch_size
    return size == 1 or samples % size == 1


def pair_lone_samples(model: keras.Model) -> None:
    """Wraps the `call` of each of the model's convolutions in `at_least_two`. A saved copy does not change."""
    for layer in parts(model):
        if isinstance(layer, SLOW_ALONE) and "call" not in vars(layer):
            layer.call = partial(at_least_two, layer.call)


def with_stored_pairing(model: keras.Model) -> keras.Model:
    """The model between two Keras operations that repeat a lone sample and drop its copy. They are saved with it."""
    if not is_slow_alone(model) or model.inputs[0].shape[0] is not None:
        return model
    samples = keras.Input(batch_shape=model.inputs[0].shape, dtype=model.inputs[0].dtype, name=model.inputs[0].name)
    # A stored graph cannot ask for the batch's size, but it can number the rows: 0, 1, 2...
    first_values = samples[(slice(None), *[0] * (len(samples.shape) - 1))]
    rows = ops.cumsum(ops.ones_like(first_values, dtype="int32"), axis=0) - 1
    # [0] becomes [0, 0], and any longer list stays as it is.
    paired_rows = ops.concatenate([ops.concatenate([rows, rows])[:2, ...], rows[2:, ...]])
    paired = ops.take(samples, paired_rows, axis=0)
    _name_last_operation(samples, paired, _REPEAT)
    # Calling the layers again, and not the model, keeps them in `model.layers`.
    forward = model
    if is_graph(model):
        forward = keras.Function(model.inputs[0], model.outputs[0]).call
    output = ops.take(forward(paired), rows, axis=0)
    _name_last_operation(samples, output, _DROP)
    return keras.Model(samples, output, name=model.name)


def skip_stored_pairing(model: keras.Model) -> None:
    """Turns off what `with_stored_pairing` added, for a runtime in which a second sample would only double the work."""
    for part in (model, *parts(model)):
        for operation in getattr(part, "operations", ()):
            if operation.name in (_REPEAT, _DROP):
                operation.call = lambda batch, _rows: batch


def _name_last_operation(inputs: KerasTensor, output: KerasTensor, name: str) -> None:
    """Names the operation that made `output`, since `keras.ops` takes no name."""
    keras.Function(inputs, output).operations[-1].name = name
