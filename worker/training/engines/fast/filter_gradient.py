"""A convolution's gradient with respect to its kernel, for the shapes on which oneDNN's own is slow.

X  batch x height x width x channels     the input, padded
K  rows x columns x channels x filters   the kernel
G  batch x height' x width' x filters    the gradient of the output

With strides of 1:  dK[i, j, c, f] = the sum over b, y, x of X[b, y + i, x + j, c] G[b, y, x, f]
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from cnntune.worker.training.device import cpu_has_avx512

Remedy = Callable[[Any, Any, Sequence[int], Sequence[int], str], Any]
"""Takes the input, the output's gradient, the kernel's shape, the strides and the padding."""

_WIDEST_KERNEL = 13
"""A 1-D kernel that is wider misses oneDNN's fast code."""
_WIDEST_DEPTHWISE_KERNEL = 3
"""The same for a depthwise one."""
_LARGE_MAPS = 200_000
"""From this many values in a sample's input and output, oneDNN's AVX2 code spends its time waiting for memory."""
_MOST_PRODUCTS = 9
"""`_by_products` reads the whole input once for each place in the kernel, so it is kept to kernels of up to 3x3."""
_MOST_WASTE = 1.2
"""It also multiplies the padding, which may make the input at most this many times as large."""
_ALIGNED_CHANNELS = 16
"""With a multiple of this, its shifted slices are aligned to 64 bytes, and TensorFlow need not copy them."""


def remedy_for(x: Any, kernel: Sequence[int], strides: Sequence[int]) -> Remedy | None:
    """A quicker way to the gradient for this input and kernel shape, or None where oneDNN's own is good."""
    height, width = x.shape[1:3]
    rows, columns, channels, filters = kernel
    # These two cases miss oneDNN's fast code, and take 10 to 100 times as long.
    if height == rows == 1 and columns > _WIDEST_KERNEL:
        return _upright
    if height < rows:
        return _padded_first
    if rows == columns == 1 and x.dtype == tf.float32 and tuple(strides) == (1, 1):
        return _by_one_product
    is_large = height * width * (channels + filters) >= _LARGE_MAPS
    if not is_large or x.dtype != tf.float32 or tuple(strides) != (1, 1) or cpu_has_avx512():
        return None
    # The patches are then no larger than the output.
    if rows * columns * channels <= filters:
        return _by_patches
    waste = (height + rows - 1) * (width + columns - 1) / (height * width)
    if rows * columns <= _MOST_PRODUCTS and waste <= _MOST_WASTE and channels % _ALIGNED_CHANNELS == 0:
        return _by_products
    return None


def depthwise_remedy_for(x: Any, kernel: Sequence[int], strides: Sequence[int]) -> Remedy | None:
    """As `remedy_for`, for a depthwise convolution. On these shapes oneDNN takes 3 to 12 times as long."""
    rows, columns, _, multiplier = kernel
    is_slow = columns > _WIDEST_DEPTHWISE_KERNEL or x.shape[1] <= rows or multiplier > 1
    if is_slow and x.dtype == tf.float32 and strides[0] == strides[1]:
        return _without_onednn
    return None


def _without_onednn(x: Any, gradient: Any, kernel: Sequence[int], strides: Sequence[int], padding: str) -> Any:
    """TensorFlow runs its own depthwise kernel where the padding is given in numbers."""
    return tf.raw_ops.DepthwiseConv2dNativeBackpropFilter(
        input=x,
        filter_sizes=kernel,
        out_backprop=gradient,
        strides=[1, *strides, 1],
        padding="EXPLICIT",
        explicit_paddings=[zeros for axis in _paddings(x, kernel, strides, padding) for zeros in axis],
    )


def _upright(x: Any, gradient: Any, kernel: Sequence[int], strides: Sequence[int], padding: str) -> Any:
    """Turns a map of one row into one column, since oneDNN limits only a kernel's width."""
    x = tf.reshape(x, [-1, x.shape[2], 1, x.shape[3]])
    gradient = tf.reshape(gradient, [tf.shape(x)[0], -1, 1, kernel[3]])
    return tf.reshape(_padded_first(x, gradient, [kernel[1], 1, *kernel[2:]], strides[::-1], padding), kernel)


def _padded_first(x: Any, gradient: Any, kernel: Sequence[int], strides: Sequence[int], padding: str) -> Any:
    """Pads the input before oneDNN sees it, so that the map is at least as high as the kernel."""
    return tf.raw_ops.Conv2DBackpropFilter(
        input=_pad(x, kernel, strides, padding),
        filter_sizes=kernel,
        out_backprop=gradient,
        strides=[1, *strides, 1],
        padding="VALID",
    )


def _by_one_product(x: Any, gradient: Any, kernel: Sequence[int], strides: Sequence[int], padding: str) -> Any:
    """For a kernel that sees one place at a time: the product of X and G, each with a row for every place."""
    x = tf.reshape(x, [-1, x.shape[3]])
    gradient = tf.reshape(gradient, [-1, kernel[3]])
    return tf.reshape(tf.raw_ops.MatMul(a=x, b=gradient, transpose_a=True), kernel)


def _by_patches(x: Any, gradient: Any, kernel: Sequence[int], strides: Sequence[int], padding: str) -> Any:
    """One matrix product with every window's values. A convolution lays those out faster than `extract_patches`."""
    size = math.prod(kernel[:3])
    identity = tf.constant(np.eye(size).reshape(*kernel[:3], size), x.dtype)
    patches = tf.raw_ops.Conv2D(input=x, filter=identity, strides=[1, *strides, 1], padding=padding)
    return _by_one_product(patches, gradient, kernel, strides, padding)


def _by_products(x: Any, gradient: Any, kernel: Sequence[int], strides: Sequence[int], padding: str) -> Any:
    """Lists all the batch's pixels as rows. Each dK[i, j] is then one matrix product of G with that list, shifted."""
    rows, columns, channels, filters = kernel
    x = _pad(x, kernel, strides, padding)
    # The zeros cancel the products that would reach into the next row or the next sample.
    gradient = tf.reshape(tf.pad(gradient, [[0, 0], [0, rows - 1], [0, columns - 1], [0, 0]]), [-1, filters])
    shifts = [row * x.shape[2] + column for row in range(rows) for column in range(columns)]
    pixels = tf.reshape(x, [-1, channels])
    count = tf.shape(gradient)[0] - shifts[-1]
    gradient = tf.slice(gradient, [0, 0], [count, -1])
    shifted = (tf.slice(pixels, [shift, 0], [count, -1]) for shift in shifts)
    products = [tf.raw_ops.MatMul(a=each, b=gradient, transpose_a=True) for each in shifted]
    return tf.reshape(tf.stack(products), kernel)


def _pad(x: Any, kernel: Sequence[int], strides: Sequence[int], padding: str) -> Any:
    if padding == "VALID":
        return x
    return tf.pad(x, _paddings(x, kernel, strides, padding))


def _paddings(x: Any, kernel: Sequence[int], strides: Sequence[int], padding: str) -> list[list[int]]:
    """The zeros that `padding` stands for, before and after each axis of the input."""
    paddings = []
    for input_size, kernel_size, stride in zip(x.shape[1:3], kernel[:2], strides, strict=True):
        total = 0
        if padding == "SAME":
            output_size = math.ceil(input_size / stride)
            total = max((output_size - 1) * stride + kernel_size - input_size, 0)
        paddings.append([total // 2, total - total // 2])
    return [[0, 0], *paddings, [0, 0]]
