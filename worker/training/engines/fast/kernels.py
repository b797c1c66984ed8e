"""The TensorFlow operations that lowered layers are made of."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.worker.training.engines.fast.filter_gradient import remedy_for
from cnntune.worker.training.internals.tensorflow import off_the_tape, onednn_operation, with_gradient

raw = tf.raw_ops
_ODD_MIXER = 0x61C88647


def read(variable: keras.Variable) -> Any:
    return variable.value.value()


def cast(x: Any, dtype: tf.DType) -> Any:
    return x if x.dtype == dtype else tf.cast(x, dtype)


def reshape(x: Any, sample_shape: Sequence[int]) -> Any:
    if x.shape[1:] == sample_shape:
        return x
    with off_the_tape():
        output = raw.Reshape(tensor=x, shape=[-1, *sample_shape])
    return with_gradient(output, [x], lambda gradient: [raw.Reshape(tensor=gradient, shape=[-1, *x.shape[1:]])])


def add_bias(x: Any, bias: Any) -> Any:
    return raw.BiasAdd(value=x, bias=cast(bias, x.dtype))


def relu(x: Any) -> Any:
    return raw.Relu(features=x)


def multiply_matrices(x: Any, kernel: Any) -> Any:
    return raw.MatMul(a=x, b=kernel)


def multiply_by_large_kernel(x: Any, kernel: Any) -> Any:
    """In float32, oneDNN takes longer to transpose a large kernel than to multiply by it, so the batch is instead."""

    def backward(gradient: Any) -> list[Any]:
        to_x = raw.Transpose(x=raw.MatMul(a=kernel, b=gradient, transpose_b=True), perm=[1, 0])
        return [to_x, raw.MatMul(a=x, b=gradient, transpose_a=True)]

    with off_the_tape():
        output = multiply_matrices(x, kernel)
    return with_gradient(output, [x, kernel], backward)


def convolve(x: Any, kernel: Any, strides: Sequence[int], padding: str, *, onednn: bool = False) -> Any:
    if len(strides) == 1:
        row = reshape(x, [1, *x.shape[1:]])
        output = convolve(row, tf.expand_dims(kernel, 0), [1, *strides], padding, onednn=onednn)
        return reshape(output, output.shape[2:])
    shape, padding = kernel.shape.as_list(), padding.upper()
    settings = {"filter": kernel, "strides": [1, *strides, 1], "padding": padding}
    if not onednn or not (remedy := remedy_for(x, shape, strides)):
        return raw.Conv2D(input=x, **settings)

    def backward(gradient: Any) -> list[Any]:
        gradient = tf.ensure_shape(gradient, output.shape)
        to_x = raw.Conv2DBackpropInput(input_sizes=tf.shape(x), out_backprop=gradient, **settings)
        return [to_x, remedy(x, gradient, shape, strides, padding)]

    with off_the_tape():
        output = raw.Conv2D(input=x, **settings)
    return with_gradient(output, [x, kernel], backward)


def max_pool(x: Any, window: Sequence[int], strides: Sequence[int], padding: str, *, onednn: bool) -> Any:
    if len(window) == 1:
        output = max_pool(reshape(x, [1, *x.shape[1:]]), [1, *window], [1, *strides], padding, onednn=onednn)
        return reshape(output, output.shape[2:])
    settings: dict[str, Any] = {"ksize": [1, *window, 1], "strides": [1, *strides, 1], "padding": padding.upper()}
    if not onednn:
        return raw.MaxPool(input=x, **settings)

    # TensorFlow's own gradient is far slower, and whether it swaps in oneDNN's differs from one trace to the next.
    def backward(gradient: Any) -> list[Any]:
        inputs = {"orig_input": x, "orig_output": output, "grad": gradient, "workspace": places}
        return [tf.ensure_shape(onednn_operation("_MklNativeMaxPoolGrad", **inputs, **settings)[0], x.shape)]

    settings |= {"data_format": "NHWC", "explicit_paddings": [], "workspace_enabled": True}
    output, places = onednn_operation("_MklNativeMaxPool", input=x, **settings)
    return with_gradient(output, [x], backward)


def global_average(x: Any) -> Any:
    positions, channels = math.prod(x.shape[1:-1]), x.shape[-1]
    rows = reshape(x, [positions, channels])

    def backward(gradient: Any) -> list[Any]:
        share = cast(reshape(gradient * (1 / positions), [1, channels]), x.dtype)
        return [raw.Tile(input=share, multiples=[1, positions, 1])]

    with off_the_tape():
        output = raw.Mean(input=cast(rows, tf.float32), axis=1)
    return with_gradient(output, [rows], backward)


def normalize_batch(layer: Any, x: Any, bias: Any, *, training: bool, onednn: bool) -> Any:
    """Batch normalisation of `x + bias`. The bias only moves the mean, so it is never added to the batch."""
    shape, channels = x.shape[1:], x.shape[-1]
    # oneDNN falls back to far slower code unless the channels fill whole vector registers.
    spare = -channels % (32 // x.dtype.size) if onednn else 0
    x = _resize_channels(x if len(shape) == 3 else reshape(x, [1, math.prod(shape[:-1]), channels]), channels + spare)
    mean, variance = read(layer.moving_mean), read(layer.moving_variance)
    mean = mean if bias is None else raw.Sub(x=mean, y=bias)

    def padded(vector: Any) -> Any:
        return tf.pad(vector, [[0, spare]]) if spare else vector

    scale = padded(read(layer.gamma) if layer.scale else tf.ones([channels]))
    offset = padded(read(layer.beta) if layer.center else tf.zeros([channels]))
    settings = {"x": x, "scale": scale, "epsilon": layer.epsilon, "is_training": training}
    if training:
        output, *statistics = _normalize_by_batch(offset, settings)
        with off_the_tape():
            batch_mean, batch_variance = (vector[:channels] if spare else vector for vector in statistics)
            _move_towards(layer.moving_mean, mean, batch_mean, layer.momentum)
            _move_towards(layer.moving_variance, variance, batch_variance, layer.momentum)
    else:
        output = raw.FusedBatchNormV3(offset=offset, mean=padded(mean), variance=padded(variance), **settings)[0]
    return reshape(_resize_channels(output, channels), shape)


def _normalize_by_batch(offset: Any, settings: dict[str, Any]) -> tuple[Any, Any, Any]:
    def backward(gradient: Any) -> list[Any]:
        spaces = {f"reserve_space_{number}": space for number, space in enumerate(saved, 1)}
        return list(raw.FusedBatchNormGradV3(y_backprop=gradient, **spaces, **settings)[:3])

    x = settings["x"]
    with off_the_tape():
        nothing = tf.constant([], tf.float32)
        output, mean, variance, *saved = raw.FusedBatchNormV3(offset=offset, mean=nothing, variance=nothing, **settings)
        # The fused kernel's variance is the unbiased one. Keras keeps the plain one.
        # Of a single value, cuDNN gives NaN for it.
        one_in = raw.RealDiv(x=float(x.shape[-1]), y=tf.cast(raw.Size(input=x), tf.float32))
        variance = raw.MulNoNan(x=variance, y=raw.Sub(x=1.0, y=one_in))
    return with_gradient(output, [x, settings["scale"], offset], backward), mean, variance


def _move_towards(average: keras.Variable, old: Any, new: Any, momentum: float) -> None:
    raw.ResourceApplyGradientDescent(var=average.value.handle, alpha=1.0 - momentum, delta=raw.Sub(x=old, y=new))


def _resize_channels(x: Any, channels: int) -> Any:
    """Adds zeros or cuts. A matrix product does that faster than TensorFlow's padding and slicing do."""
    if x.shape[-1] == channels:
        return x
    identity = tf.constant(np.eye(x.shape[-1], channels)[None, None], x.dtype)
    return convolve(x, identity, [1, 1], "valid")


class Noise:
    """Dropout that depends only on a seed, so that it needs no state and does not depend on what ran before."""

    def __init__(self, seed: Any, layers: Sequence[keras.Layer], rates: Sequence[Any], *, xla: bool) -> None:
        self._seed, self._xla = seed, xla
        self._rates = {id(layer): (index, rate) for index, (layer, rate) in enumerate(zip(layers, rates, strict=True))}

    def covers(self, layer: keras.Layer) -> bool:
        return id(layer) in self._rates

    def drop(self, layer: keras.Layer, x: Any) -> Any:
        index, rate = self._rates[id(layer)]
        with off_the_tape():
            seed = raw.AddV2(x=self._seed, y=tf.constant([index << 40, 0], tf.int64)) if index else self._seed
            if self._xla:
                # It takes only 32-bit seeds, so each number's halves are folded together.
                seed = tf.cast(seed + tf.bitwise.right_shift(seed, 32) * _ODD_MIXER, tf.int32)
            kept = raw.GreaterEqual(x=_draws(x, seed), y=tf.cast(rate * 65536 - 32768, tf.int16))
            mask = raw.Mul(x=tf.cast(kept, x.dtype), y=cast(1 / (1 - rate), x.dtype))
            output = raw.Mul(x=x, y=mask)
        return with_gradient(output, [x], lambda gradient: [raw.Mul(x=gradient, y=mask)])


def _draws(x: Any, seed: Any) -> Any:
    """A random int16 for each value. Random bits are what dropout costs, and 16 are enough."""
    size = raw.Size(input=x)
    words = raw.StatelessRandomUniformFullInt(shape=[(size + 1) // 2], seed=seed, dtype=tf.int32)
    draws = raw.Reshape(tensor=raw.Bitcast(input=words, type=tf.int16), shape=[-1])
    if math.prod(x.shape[1:]) % 2:
        draws = draws[:size]
    return raw.Reshape(tensor=draws, shape=[-1, *x.shape[1:]])
