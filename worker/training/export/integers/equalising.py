"""Rescales a model's channels to like sizes, without changing what it computes.

A tensor of integers has one step size for all its channels, so a channel that is small beside the others is lost in the
rounding. Where a layer writes channel c divided by s[c], and all that read it multiply by s[c] again, the answers stay
the same and every channel fills the 8 bits (Nagel et al., 2019, "cross-layer equalisation").

That needs an activation with f(x / s) = f(x) / s, such as ReLU. The swish of MobileNetV3 and EfficientNet is x * g(x),
so it is written as (x / s) * g(x), at the price of one more operation.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import activations, layers

from cnntune.worker.training.export.parts import all_layers
from cnntune.worker.training.sources.structure import is_graph
from cnntune.worker.training.tasks.base import Array

_WEIGHTED = (layers.Conv1D, layers.Conv2D, layers.DepthwiseConv2D, layers.Dense)
_CHANNELWISE = (
    layers.ZeroPadding2D,
    layers.GlobalAveragePooling2D,
    layers.AveragePooling2D,
    layers.MaxPooling2D,
    layers.Dropout,
)
"""They treat each channel alone, and pass its scale on."""
_SCALABLE = (activations.linear, activations.relu)
_SWISHES = {activations.silu: 7.0, activations.hard_silu: 3.0}
"""Each gives 0, or nearly, for an input this far below 0."""
_MOST_GAIN = 64
"""A channel that the samples hardly excite may be larger on others."""
_HEADROOM = 1.2
_MOST_GATED_CHANNELS = 128
"""Only narrow layers get a swish's extra operation. Each of their channels counts, and costs the file 28 bytes."""
_BATCH = 8


@dataclass(eq=False)
class _Channels:
    """Tensors whose channels must share their scales, such as those that a residual connection adds."""

    writers: list[keras.Layer] = field(default_factory=list)
    readers: list[keras.Layer] = field(default_factory=list)
    is_fixed: bool = False
    """Something writes or reads them that cannot make up for a scale."""
    normalisation: layers.BatchNormalization | None = None
    """That which writes them, in place of `writers`, if they are a standardised row of features."""


def equalise(model: keras.Model, samples: Array) -> None:
    """Changes `model` in place, as suits these samples. It can then be converted, but no longer saved."""
    graphs = [part for part in all_layers(model) if isinstance(part, keras.Model) and is_graph(part)]
    found = [channels for graph in graphs for channels in _channels_of(graph)]
    shared = _used_twice(found)
    free = [
        each
        for each in found
        if not each.is_fixed and shared.isdisjoint(map(id, [*each.writers, *each.readers, each.normalisation]))
    ]
    with _recorded_peaks([layer for channels in free for layer in channels.writers]) as peaks:
        for start in range(0, len(samples), _BATCH):
            model(samples[start : start + _BATCH], training=False)
    for channels in free:
        if channels.normalisation:
            _fold(channels.normalisation, channels.readers)
        else:
            _rescale(channels, np.max([peaks[id(layer)] for layer in channels.writers], axis=0))
    for layer in all_layers(model):
        if type(layer) is layers.Rescaling and np.ndim(layer.scale) == 1:
            layer.call = partial(_standardised, layer, layer.call)


def _channels_of(graph: keras.Model) -> list[_Channels]:
    by_tensor: dict[int, _Channels] = {}
    tensors = []  # Held, so that no id is used again.

    def of(tensor: Any) -> _Channels:
        tensors.append(tensor)
        return by_tensor.setdefault(id(tensor), _Channels(is_fixed=True))

    def visit(layer: Any, *args: Any, **kwargs: Any) -> Any:
        output = layer(*args, **kwargs)
        inputs = [of(each) for each in keras.tree.flatten((args, kwargs)) if isinstance(each, keras.KerasTensor)]
        tensors.append(output)
        by_tensor[id(output)] = _after(layer, inputs, output, by_tensor)
        return output

    # Cloning is Keras' public way to walk a graph in order. It takes a Sequential model only in this form.
    functional = keras.Model(graph.inputs, graph.outputs)
    walked = keras.models.clone_model(functional, clone_function=lambda layer: layer, call_function=visit)
    for output in walked.outputs:
        of(output).is_fixed = True
    return list(dict.fromkeys(by_tensor.values()))


def _after(layer: Any, inputs: list[_Channels], output: Any, by_tensor: dict[int, _Channels]) -> _Channels:
    """The channels of the layer's output. It notes on `inputs` what the layer does with them."""
    kind = type(layer)
    if _is_weighted(layer):
        inputs[0].readers.append(layer)
        is_swish_of_maps = layer.activation in _SWISHES and len(output.shape) == 4
        return _Channels([layer], is_fixed=not (layer.activation in _SCALABLE or is_swish_of_maps))
    if kind is layers.BatchNormalization and len(output.shape) == 2:
        inputs[0].readers.append(layer)
        return _Channels(normalisation=layer)
    if kind in _CHANNELWISE and getattr(layer, "data_format", None) != "channels_first":
        return inputs[0]
    if kind is layers.Multiply and len(inputs) == 2 and inputs[1].is_fixed:
        return inputs[0]
    if kind is layers.Add:
        return _joined(inputs, by_tensor)
    for channels in inputs:
        channels.is_fixed = True
    is_row_of_features = kind is layers.Concatenate and len(output.shape) == 2
    return _Channels([layer], is_fixed=not is_row_of_features)


def _is_weighted(layer: Any) -> bool:
    is_plain = getattr(layer, "groups", 1) == getattr(layer, "depth_multiplier", 1) == 1
    return type(layer) in _WEIGHTED and is_plain and getattr(layer, "data_format", None) != "channels_first"


def _joined(parts: list[_Channels], by_tensor: dict[int, _Channels]) -> _Channels:
    writers = list({id(layer): layer for part in parts for layer in part.writers}.values())
    readers = list({id(layer): layer for part in parts for layer in part.readers}.values())
    # A sum that broadcasts, or that holds a row of features, has no scale for each channel.
    is_regular = all(map(_is_weighted, writers)) and len({_width(layer) for layer in writers}) == 1
    is_regular = is_regular and not any(part.normalisation for part in parts)
    whole = _Channels(writers, readers, is_fixed=any(part.is_fixed for part in parts) or not is_regular)
    by_tensor.update({key: whole for key, channels in by_tensor.items() if channels in parts})
    return whole


def _width(layer: keras.Layer) -> int:
    return int(layer.kernel.shape[-2 if isinstance(layer, layers.DepthwiseConv2D) else -1])


def _used_twice(found: list[_Channels]) -> set[int]:
    """The ids of layers that are applied in two places, where they would need two sets of weights."""
    twice: set[int] = set()
    for uses in (
        [id(layer) for channels in found for layer in channels.writers],
        [id(layer) for channels in found for layer in channels.readers],
    ):
        ids, counts = np.unique(uses, return_counts=True)
        twice.update(ids[counts > 1].tolist())
    return twice


@contextmanager
def _recorded_peaks(writers: list[keras.Layer]) -> Iterator[dict[int, Array]]:
    """By a layer's id: the largest magnitude that each of its channels has had.

    The parts of a row of features have one each, and a swish's is that of its input, as far as that matters.
    """
    peaks: dict[int, Array] = {}

    def record(layer: keras.Layer, call: Callable[..., Any], inputs: Any) -> Any:
        output = call(inputs)
        if isinstance(layer, layers.Concatenate):
            peak = np.concatenate([np.full(part.shape[1], np.abs(part).max()) for part in inputs])
        else:
            values = tf.maximum(inputs, -_SWISHES[call]) if call in _SWISHES else output
            peak = tf.reduce_max(tf.abs(values), range(values.shape.rank - 1)).numpy()
        peaks[id(layer)] = np.maximum(peaks.get(id(layer), 0), peak)
        return output

    watched = [(layer, "call" if isinstance(layer, layers.Concatenate) else "activation") for layer in writers]
    originals = [getattr(layer, name) for layer, name in watched]
    for (layer, name), original in zip(watched, originals, strict=True):
        setattr(layer, name, partial(record, layer, original))
    try:
        yield peaks
    finally:
        for (layer, name), original in zip(watched, originals, strict=True):
            setattr(layer, name, original)


def _rescale(channels: _Channels, peaks: Array) -> None:
    if not peaks.max():
        return
    scales = (_HEADROOM * np.maximum(peaks, peaks.max() / _MOST_GAIN)).astype(np.float32)
    swishes = {getattr(layer, "activation", None) for layer in channels.writers} & _SWISHES.keys()
    if swishes and len(peaks) > _MOST_GATED_CHANNELS:
        scales = np.ones_like(scales)
    # Leaving out the hard sigmoid's division by 6 saves an operation, and LiteRT runs the rest faster than its own.
    read_scales = scales / 6 if activations.hard_silu in swishes else scales
    for layer in channels.writers:
        is_hard = getattr(layer, "activation", None) is activations.hard_silu
        _divide_output(layer, read_scales * 6 if is_hard else read_scales)
    for layer in channels.readers:
        _multiply_input(layer, read_scales)


def _divide_output(layer: keras.Layer, scales: Array) -> None:
    if isinstance(layer, layers.Concatenate):
        layer.call = partial(_concatenate_scaled, scales)
        return
    if layer.activation is activations.hard_silu:
        layer.activation = partial(_gated, scales, tf.nn.relu6, 3.0)
    elif layer.activation is activations.silu:
        layer.activation = partial(_gated, scales, tf.sigmoid, 0.0)
    is_depthwise = isinstance(layer, layers.DepthwiseConv2D)
    layer.kernel.assign(layer.kernel / (scales[:, None] if is_depthwise else scales))
    if layer.use_bias:
        layer.bias.assign(layer.bias / scales)


def _multiply_input(layer: keras.Layer, scales: Array) -> None:
    if isinstance(layer, layers.BatchNormalization):
        layer.moving_mean.assign(layer.moving_mean / scales)
        layer.moving_variance.assign((layer.moving_variance + layer.epsilon) / scales**2 - layer.epsilon)
    else:
        layer.kernel.assign(layer.kernel * scales[:, None])


def _fold(norm: layers.BatchNormalization, readers: list[keras.Layer]) -> None:
    """Into the dense layers after it. By itself, it would round its factors alike, though they differ widely."""
    if not readers or not all(isinstance(layer, layers.Dense) and layer.use_bias for layer in readers):
        return
    offsets = np.asarray(norm(np.zeros((1, len(norm.moving_mean.numpy())), np.float32), training=False))[0]
    factors = (norm.gamma.numpy() if norm.scale else 1) / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
    for layer in readers:
        layer.bias.assign(layer.bias + offsets @ layer.kernel.numpy())
        layer.kernel.assign(layer.kernel * factors[:, None])
    norm.call = lambda features, **_: features


def _gated(scales: Array, gate: Callable[[Any], Any], offset: float, divided: Any) -> Any:
    """x * gate(x + offset), over the scales."""
    if np.allclose(scales, 1):
        return divided * gate(divided + offset if offset else divided)
    # The runtimes fuse this into the layer. It spares the steps that values far below zero would take.
    divided = tf.clip_by_value(divided, -1, 1)
    return divided * gate(tf.nn.bias_add(_by_channel(divided, scales), np.full_like(scales, offset)))


def _standardised(layer: layers.Rescaling, call: Callable[[Any], Any], x: Any) -> Any:
    """Rounded once, where a product and a sum would round the values twice, and their constants too."""
    if x.shape.rank != 4 or x.shape[-1] != len(layer.scale):
        return call(x)
    offsets = np.broadcast_to(layer.offset, len(layer.scale)).astype(np.float32)
    return tf.nn.bias_add(_by_channel(x, np.array(layer.scale, np.float32)), offsets)


def _by_channel(maps: Any, factors: Array) -> Any:
    """A convolution, since that has a step size for each channel's weight."""
    return tf.nn.depthwise_conv2d(maps, factors.reshape(1, 1, -1, 1), [1, 1, 1, 1], "VALID")


def _concatenate_scaled(scales: Array, parts: list[Any]) -> Any:
    starts = np.cumsum([0, *(part.shape[1] for part in parts)])
    return tf.concat([part * float(1 / scales[start]) for part, start in zip(parts, starts, strict=False)], 1)
