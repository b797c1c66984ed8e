"""The TensorFlow operations that lowered layers are made of. Batches have their channels last.

Several bring their own gradient. They run their operation `off_the_tape`, and return it `with_gradient`: its `backward`
is given the gradient of the output, and returns that of each input.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.worker.training.engines.fast.filter_gradient import remedy_for
from cnntune.worker.training.internals.tensorflow import off_the_tape, onednn_operation, with_gradient

raw = tf.raw_ops
_VECTOR_BYTES = 32
"""The size of an AVX2 register."""


def read(variable: keras.Variable) -> Any:
    return variable.value.value()


def cast(x: Any, dtype: tf.DType) -> Any:
    if x.dtype == dtype:
        return x
    return tf.cast(x, dtype)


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
    """`x @ kernel`, with a gradient that transposes the batch and not the kernel.

    In float32, oneDNN takes longer to transpose a large kernel than to multiply by it.
    """

    def backward(gradient: Any) -> list[Any]:
        to_x = raw.Transpose(x=raw.MatMul(a=kernel, b=gradient, transpose_b=True), perm=[1, 0])
        return [to_x, raw.MatMul(a=x, b=gradient, transpose_a=True)]

    with off_the_tape():
        output = multiply_matrices(x, kernel)
    return with_gradient(output, [x, kernel], backward)


def convolve(x: Any, kernel: Any, strides: Sequence[int], padding: str, *, onednn: bool = False) -> Any:
    """A 1-D or 2-D convolution without a bias. A 1-D one runs as a 2-D one on a single row."""
    if len(strides) == 1:
        row = reshape(x, [1, *x.shape[1:]])
        output = convolve(row, tf.expand_dims(kernel, 0), [1, *strides], padding, onednn=onednn)
        return reshape(output, output.shape[2:])
    shape = kernel.shape.as_list()
    padding = padding.upper()
    settings = {"filter": kernel, "strides": [1, *strides, 1], "padding": padding}
    remedy = remedy_for(x, shape, strides) if onednn else None
    if remedy is None:
        return raw.Conv2D(input=x, **settings)

    def backward(gradient: Any) -> list[Any]:
        gradient = tf.ensure_shape(gradient, output.shape)
        to_x = raw.Conv2DBackpropInput(input_sizes=tf.shape(x), out_backprop=gradient, **settings)
        return [to_x, remedy(x, gradient, shape, strides, padding)]

    with off_the_tape():
        output = raw.Conv2D(input=x, **settings)
    return with_gradient(output, [x, kernel], backward)


def max_pool(x: Any, window: Sequence[int], strides: Sequence[int], padding: str, *, onednn: bool) -> Any:
    """1-D or 2-D max pooling. With `onednn`, it notes where each maximum lay, for oneDNN's quick gradient."""
    if len(window) == 1:
        output = max_pool(reshape(x, [1, *x.shape[1:]]), [1, *window], [1, *strides], padding, onednn=onednn)
        return reshape(output, output.shape[2:])
    settings: dict[str, Any] = {"ksize": [1, *window, 1], "strides": [1, *strides, 1], "padding": padding.upper()}
    if not onednn:
        return raw.MaxPool(input=x, **settings)

    def backward(gradient: Any) -> list[Any]:
        inputs = {"orig_input": x, "orig_output": output, "grad": gradient, "workspace": places}
        return [tf.ensure_shape(onednn_operation("_MklNativeMaxPoolGrad", **inputs, **settings)[0], x.shape)]

    settings |= {"data_format": "NHWC", "explicit_paddings": [], "workspace_enabled": True}
    output, places = onednn_operation("_MklNativeMaxPool", input=x, **settings)
    return with_gradient(output, [x], backward)


def global_average(x: Any) -> Any:
    """Each channel's mean over all positions, in float32."""
    positions = math.prod(x.shape[1:-1])
    channels = x.shape[-1]
    rows = reshape(x, [positions, channels])

    def backward(gradient: Any) -> list[Any]:
        share = cast(reshape(gradient * (1 / positions), [1, channels]), x.dtype)
        return [raw.Tile(input=share, multiples=[1, positions, 1])]

    with off_the_tape():
        output = raw.Mean(input=cast(rows, tf.float32), axis=1)
    return with_gradient(output, [rows], backward)


def normalize_batch(layer: Any, x: Any, bias: Any, *, training: bool, onednn: bool) -> Any:
    """Batch normalisation of `x + bias`. The bias only moves the mean, so it is never added to the batch."""
    shape = x.shape[1:]
    channels = x.shape[-1]
    # oneDNN runs far slower code unless the channels fill whole vector registers, so spare ones are added.
    spare = 0
    if onednn:
        spare = -channels % (_VECTOR_BYTES // x.dtype.size)
    if len(shape) != 3:
        # The fused kernel takes only images.
        x = reshape(x, [1, math.prod(shape[:-1]), channels])
    x = _resize_channels(x, channels + spare)
    mean = read(layer.moving_mean)
    variance = read(layer.moving_variance)
    if bias is not None:
        mean = raw.Sub(x=mean, y=bias)

    def padded(vector: Any) -> Any:
        if not spare:
            return vector
        return tf.pad(vector, [[0, spare]])

    gamma = read(layer.gamma) if layer.scale else tf.ones([channels])
    beta = read(layer.beta) if layer.center else tf.zeros([channels])
    offset = padded(beta)
    settings = {"x": x, "scale": padded(gamma), "epsilon": layer.epsilon, "is_training": training}
    if training:
        output, batch_mean, batch_variance = _normalize_by_batch(offset, settings)
        with off_the_tape():
            if spare:
                batch_mean = batch_mean[:channels]
                batch_variance = batch_variance[:channels]
            _move_towards(layer.moving_mean, mean, batch_mean, layer.momentum)
            _move_towards(layer.moving_variance, variance, batch_variance, layer.momentum)
    else:
        output = raw.FusedBatchNormV3(offset=offset, mean=padded(mean), variance=padded(variance), **settings)[0]
    return reshape(_resize_channels(output, channels), shape)


def _normalize_by_batch(offset: Any, settings: dict[str, Any]) -> tuple[Any, Any, Any]:
    """The output, and the batch's mean and variance."""

    def backward(gradient: Any) -> list[Any]:
        spaces = {f"reserve_space_{number}": space for number, space in enumerate(saved, 1)}
        return list(raw.FusedBatchNormGradV3(y_backprop=gradient, **spaces, **settings)[:3])

    x = settings["x"]
    with off_the_tape():
        nothing = tf.constant([], tf.float32)
        output, mean, variance, *saved = raw.FusedBatchNormV3(offset=offset, mean=nothing, variance=nothing, **settings)
        # Of n values for each channel, the fused kernel gives the unbiased variance, and Keras keeps (1 - 1/n) of that.
        # For n = 1 cuDNN gives NaN, which MulNoNan turns into 0.
        one_over_n = raw.RealDiv(x=float(x.shape[-1]), y=tf.cast(raw.Size(input=x), tf.float32))
        variance = raw.MulNoNan(x=variance, y=raw.Sub(x=1.0, y=one_over_n))
    return with_gradient(output, [x, settings["scale"], offset], backward), mean, variance


def _move_towards(average: keras.Variable, old: Any, new: Any, momentum: float) -> None:
    """average -= (1 - momentum) * (old - new), for which the kernel of plain gradient descent serves."""
    raw.ResourceApplyGradientDescent(var=average.value.handle, alpha=1.0 - momentum, delta=raw.Sub(x=old, y=new))


def _resize_channels(x: Any, channels: int) -> Any:
    """Adds channels of zeros, or drops the last ones. A 1x1 convolution is faster at it than padding or slicing."""
    if x.shape[-1] == channels:
        return x
    identity = tf.constant(np.eye(x.shape[-1], channels)[None, None], x.dtype)
    return convolve(x, identity, [1, 1], "valid")
