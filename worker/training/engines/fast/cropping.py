"""Finds the last rows and columns of a convolution's input that never reach the model's output.

Pooling by 2 drops the last row of a map of 11, so a convolution without padding need not compute it, and the layers
below that one can leave out more. On the usual small network for 28x28 pictures, that is a sixth of the work.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import layers

_CONVOLUTIONS = (layers.Conv1D, layers.Conv2D, layers.DepthwiseConv2D, layers.SeparableConv2D)
_POOLS = (layers.MaxPooling1D, layers.MaxPooling2D, layers.AveragePooling1D, layers.AveragePooling2D)
_PLACE_BY_PLACE = (layers.Activation, layers.ReLU, layers.LeakyReLU)
"""Batch normalisation is not among them, since every place counts in its statistics."""
_MOST_KEPT = 0.95
"""A crop is a copy, which does not pay if the convolution still computes more of its output than this."""


def needed_extents(model: keras.Model, nodes: Sequence[Any]) -> dict[int, list[int]]:
    """By the id of each convolution's node that can leave work out: how far along each axis its input matters."""
    inputs = [tensor for node in nodes for tensor in node.input_tensors]
    uses = Counter(map(id, [*inputs, *model.outputs]))
    of_tensors: dict[int, list[int]] = {}
    of_convolutions = {}
    for node in reversed(nodes):
        windows = _windows(node)
        if windows is None:
            continue
        [x], [output] = node.input_tensors, node.outputs
        whole = output.shape[1:-1]
        needed = of_tensors.get(id(output), whole)
        extent = [(places - 1) * stride + size for places, (size, stride) in zip(needed, windows, strict=True)]
        if uses[id(x)] == 1:
            of_tensors[id(x)] = extent
        if type(node.operation) in _CONVOLUTIONS and math.prod(needed) <= _MOST_KEPT * math.prod(whole):
            of_convolutions[id(node)] = extent
    return of_convolutions


def cropped(x: Any, extent: Sequence[int]) -> Any:
    """`x` up to `extent` on each axis between the batch's and the channels'."""
    if x.shape[1:-1] == extent:
        return x
    return tf.slice(x, [0] * x.shape.rank, [-1, *extent, -1])


def _windows(node: Any) -> list[tuple[int, int]] | None:
    """The size and the stride on each axis, for a layer that looks through such a window and at nothing else."""
    layer = node.operation
    if type(layer) not in (*_CONVOLUTIONS, *_POOLS, *_PLACE_BY_PLACE) or layer.activity_regularizer is not None:
        return None
    places = node.outputs[0].shape[1:-1]
    if None in places:
        return None
    if type(layer) in _PLACE_BY_PLACE:
        return [(1, 1)] * len(places)
    if layer.padding != "valid" or layer.data_format != "channels_last":
        return None
    if type(layer) in _POOLS:
        return list(zip(layer.pool_size, layer.strides, strict=True))
    if max(layer.dilation_rate) > 1:
        return None
    return list(zip(layer.kernel_size, layer.strides, strict=True))
