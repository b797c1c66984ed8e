"""Rescales a model's channels to like sizes, without changing what it computes.

A tensor of integers has one step size for all its channels, so a channel that is small beside the others is lost in the
rounding. Where a layer writes channel c divided by s[c], and all that read it multiply by s[c] again, the answers stay
the same and every channel fills the 8 bits (Nagel et al., 2019, "cross-layer equalisation").

That needs an activation with f(x / s) = f(x) / s, such as ReLU. The swish of MobileNetV3 and EfficientNet is x * g(x),
so it is written as (x / s) * g(x), at the price of one more operation.

s       a scale for each channel: the largest magnitude that the channel has on some samples, with some headroom
writer  a layer that makes a tensor. Its kernel and bias for output channel c are divided by s[c].
reader  a layer that takes that tensor. Its kernel for input channel c is multiplied by s[c].
g       a swish's gate: sigmoid(x), or for the hard swish relu6(x + 3) / 6

`channel_groups.py` finds which layers write and read each tensor.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import activations, layers

from cnntune.worker.training.export.integers.channel_groups import SWISHES, ChannelGroup, scalable_groups
from cnntune.worker.training.export.parts import all_layers
from cnntune.worker.training.sources.user_code.overriding import overridden
from cnntune.worker.training.tasks.base import Array

_MOST_GAIN = 64
"""The most that a channel is amplified beyond the largest. One that is small on these samples may not be on others."""
_HEADROOM = 1.2
"""Room above a channel's peak for samples that were not seen. More would clip less, and make the steps coarser."""
_HARD_GATE_OFFSET, _HARD_GATE_DIVISOR = 3.0, 6
"""The hard swish's gate is relu6(x + 3) / 6."""
_MOST_GATED_CHANNELS = 128
"""Only narrow layers get a swish's extra operation. Each of their channels counts, and costs the file 28 bytes."""
_BATCH = 8


def equalise(model: keras.Model, samples: Array) -> None:
    """Changes `model` in place, as suits these samples. It can then be converted, but no longer saved."""
    groups = scalable_groups(model)
    with _recorded_peaks([layer for group in groups for layer in group.writers]) as peaks:
        for start in range(0, len(samples), _BATCH):
            model(samples[start : start + _BATCH], training=False)
    for group in groups:
        if group.normalisation:
            _fold(group.normalisation, group.readers)
        else:
            _rescale(group, np.max([peaks[id(layer)] for layer in group.writers], axis=0))
    for layer in all_layers(model):
        if type(layer) is layers.Rescaling and np.ndim(layer.scale) == 1:
            layer.call = partial(_rescaling_as_convolution, layer, layer.call)


@contextmanager
def _recorded_peaks(writers: list[keras.Layer]) -> Iterator[dict[int, Array]]:
    """Records, by each layer's id, the largest magnitude that each of its channels reaches inside the block."""
    peaks: dict[int, Array] = {}

    def record(layer: keras.Layer, call: Callable[..., Any], inputs: Any) -> Any:
        output = call(inputs)
        if isinstance(layer, layers.Concatenate):
            # All the features of one part share a peak, and so a scale.
            peak = np.concatenate([np.full(part.shape[1], np.abs(part).max()) for part in inputs])
        elif call in SWISHES:
            # It is a swish's input that gets scaled. Values so low that they give 0 may be clipped.
            peak = _channel_peaks(tf.maximum(inputs, -SWISHES[call]))
        else:
            peak = _channel_peaks(output)
        peaks[id(layer)] = np.maximum(peaks.get(id(layer), 0), peak)
        return output

    with ExitStack() as stack:
        for layer in writers:
            name = "call" if isinstance(layer, layers.Concatenate) else "activation"
            stack.enter_context(overridden(layer, name, partial(record, layer, getattr(layer, name))))
        yield peaks


def _channel_peaks(values: Any) -> Any:
    return tf.reduce_max(tf.abs(values), range(values.shape.rank - 1)).numpy()


def _rescale(group: ChannelGroup, peaks: Array) -> None:
    """Divides the group's channels by their scales where they are written, and multiplies them where they are read."""
    if not peaks.max():
        return
    scales = (_HEADROOM * np.maximum(peaks, peaks.max() / _MOST_GAIN)).astype(np.float32)
    swishes = {getattr(layer, "activation", None) for layer in group.writers} & SWISHES.keys()
    if swishes and len(peaks) > _MOST_GATED_CHANNELS:
        scales = np.ones_like(scales)
    if activations.hard_silu in swishes:
        # The readers take over the gate's division. That saves an operation, and LiteRT runs the rest faster than it
        # runs its own hard swish.
        scales = scales / _HARD_GATE_DIVISOR
    for layer in group.writers:
        if getattr(layer, "activation", None) is activations.hard_silu:
            _divide_output(layer, scales * _HARD_GATE_DIVISOR)
        else:
            _divide_output(layer, scales)
    for layer in group.readers:
        _multiply_input(layer, scales)


def _divide_output(layer: keras.Layer, scales: Array) -> None:
    if isinstance(layer, layers.Concatenate):
        layer.call = partial(_concatenate_scaled, scales)
        return
    if layer.activation is activations.hard_silu:
        layer.activation = partial(_gated, scales, tf.nn.relu6, _HARD_GATE_OFFSET)
    elif layer.activation is activations.silu:
        layer.activation = partial(_gated, scales, tf.sigmoid, 0.0)
    if isinstance(layer, layers.DepthwiseConv2D):
        # Its kernel has the channels on the last axis but one.
        layer.kernel.assign(layer.kernel / scales[:, None])
    else:
        layer.kernel.assign(layer.kernel / scales)
    if layer.use_bias:
        layer.bias.assign(layer.bias / scales)


def _multiply_input(layer: keras.Layer, scales: Array) -> None:
    if isinstance(layer, layers.BatchNormalization):
        layer.moving_mean.assign(layer.moving_mean / scales)
        layer.moving_variance.assign((layer.moving_variance + layer.epsilon) / scales**2 - layer.epsilon)
    else:
        layer.kernel.assign(layer.kernel * scales[:, None])


def _fold(norm: layers.BatchNormalization, readers: list[keras.Layer]) -> None:
    """Folds a batch normalisation into the dense layers after it.

    Left as an operation of its own, it would round all its factors to one step size, though they differ widely.
    """
    if not readers or not all(isinstance(layer, layers.Dense) and layer.use_bias for layer in readers):
        return
    offsets = np.asarray(norm(np.zeros((1, len(norm.moving_mean.numpy())), np.float32), training=False))[0]
    gamma = norm.gamma.numpy() if norm.scale else 1
    factors = gamma / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
    for layer in readers:
        layer.bias.assign(layer.bias + offsets @ layer.kernel.numpy())
        layer.kernel.assign(layer.kernel * factors[:, None])
    norm.call = lambda features, **_: features


def _gated(scales: Array, gate: Callable[[Any], Any], offset: float, divided: Any) -> Any:
    """A swish on scaled channels: from `divided`, which is x / s, it computes (x / s) * gate(x + offset)."""
    if np.allclose(scales, 1):
        if offset:
            return divided * gate(divided + offset)
        return divided * gate(divided)
    # The runtimes fuse the clipping into the layer. It keeps values far below zero from using up the 8 bits.
    divided = tf.clip_by_value(divided, -1, 1)
    return divided * gate(tf.nn.bias_add(_by_channel(divided, scales), np.full_like(scales, offset)))


def _rescaling_as_convolution(layer: layers.Rescaling, call: Callable[[Any], Any], x: Any) -> Any:
    """A Rescaling by channel as one operation. A product and a sum would round the values twice, and the constants."""
    if x.shape.rank != 4 or x.shape[-1] != len(layer.scale):
        return call(x)
    offsets = np.broadcast_to(layer.offset, len(layer.scale)).astype(np.float32)
    return tf.nn.bias_add(_by_channel(x, np.array(layer.scale, np.float32)), offsets)


def _by_channel(maps: Any, factors: Array) -> Any:
    """Multiplies each channel by its factor. It is a convolution, so that each factor gets a step size of its own."""
    return tf.nn.depthwise_conv2d(maps, factors.reshape(1, 1, -1, 1), [1, 1, 1, 1], "VALID")


def _concatenate_scaled(scales: Array, parts: list[Any]) -> Any:
    """Joins rows of features, each part divided by the scale that all its features share."""
    starts = np.cumsum([0, *(part.shape[1] for part in parts)])
    return tf.concat([part * float(1 / scales[start]) for part, start in zip(parts, starts, strict=False)], 1)
