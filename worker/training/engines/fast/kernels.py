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

from cnntune.worker.training.engines.fast.filter_gradient import depthwise_remedy_for, remedy_for
from cnntune.worker.training.internals.tensorflow import off_the_tape, onednn_operation, with_gradient

raw = tf.raw_ops


def read(variable: keras.Variable) -> Any:
    value = variable.value
    # Inside a `keras.StatelessScope`, a tensor may stand in for the variable.
    if isinstance(value, tf.Variable):
        return value.value()
    return value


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


def multiply_channels(x: Any, kernel: Any) -> Any:
    """The channels at each place of `x`, times a Dense layer's kernel or a 1x1 convolution's, in one matrix product.

    For such a kernel's gradient, oneDNN's convolution takes twice as long, and TensorFlow's Dense makes one product
    for each row of each sample.
    """
    channels, filters = kernel.shape[-2:]

    def backward(gradient: Any) -> list[Any]:
        gradient = _shaped(gradient, [-1, filters])
        to_x = raw.MatMul(a=gradient, b=matrix, transpose_b=True)
        to_kernel = raw.MatMul(a=rows, b=gradient, transpose_a=True)
        return [_shaped(to_x, [-1, *x.shape[1:]]), _shaped(to_kernel, kernel.shape)]

    with off_the_tape():
        rows = _shaped(x, [-1, channels])
        matrix = _shaped(kernel, [channels, filters])
        output = _shaped(multiply_matrices(rows, matrix), [-1, *x.shape[1:-1], filters])
    return with_gradient(output, [x, kernel], backward)


def _shaped(x: Any, shape: Sequence[int]) -> Any:
    return raw.Reshape(tensor=x, shape=tf.constant(np.array(shape, np.int32)))


def convolve(x: Any, kernel: Any, strides: Sequence[int], padding: str, *, onednn: bool = False) -> Any:
    """A 1-D or 2-D convolution without a bias. A 1-D one runs as a 2-D one on a single row."""
    if onednn and x.dtype == tf.float32 and max(*kernel.shape[:-2], *strides) == 1:
        return multiply_channels(x, kernel)
    if len(strides) == 1:
        row = reshape(x, [1, *x.shape[1:]])
        output = convolve(row, tf.expand_dims(kernel, 0), [1, *strides], padding, onednn=onednn)
        return reshape(output, output.shape[2:])
    remedy = remedy_for(x, kernel.shape.as_list(), strides) if onednn else None
    return _convolve_2d(raw.Conv2D, raw.Conv2DBackpropInput, remedy, x, kernel, strides, padding)


def convolve_depthwise(x: Any, kernel: Any, strides: Sequence[int], padding: str, *, onednn: bool) -> Any:
    """A 2-D depthwise convolution without a bias."""
    remedy = depthwise_remedy_for(x, kernel.shape.as_list(), strides) if onednn else None
    forward, input_gradient = raw.DepthwiseConv2dNative, raw.DepthwiseConv2dNativeBackpropInput
    return _convolve_2d(forward, input_gradient, remedy, x, kernel, strides, padding)


def _convolve_2d(
    forward: Any, input_gradient: Any, remedy: Any, x: Any, kernel: Any, strides: Sequence[int], padding: str
) -> Any:
    """Runs the operation `forward`. A `remedy`, if there is one, gives the kernel's gradient in place of its own."""
    padding = padding.upper()
    settings = {"filter": kernel, "strides": [1, *strides, 1], "padding": padding}
    if remedy is None:
        return forward(input=x, **settings)

    def backward(gradient: Any) -> list[Any]:
        to_x = input_gradient(input_sizes=tf.shape(x), out_backprop=gradient, **settings)
        return [to_x, remedy(x, gradient, kernel.shape.as_list(), strides, padding)]

    with off_the_tape():
        output = forward(input=x, **settings)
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
