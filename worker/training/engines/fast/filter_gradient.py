"""A convolution's gradient in its kernel, for the shapes on which oneDNN's own is slow."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from cnntune.worker.training.device import cpu_has_avx512

Remedy = Callable[[Any, Any, Sequence[int], Sequence[int], str], Any]
"""Takes the input, the output's gradient, the kernel's shape, the strides and the padding."""

_WIDEST_KERNEL = 13
_LARGE_MAPS = 200_000
"""From this many values in a sample's input and output, oneDNN's AVX2 code spends its time waiting for memory."""
_MOST_PRODUCTS = 9
_MOST_WASTE = 1.2
_ALIGNED_CHANNELS = 16


def remedy_for(x: Any, kernel: Sequence[int], strides: Sequence[int]) -> Remedy | None:
    (height, width), (rows, columns, channels, filters) = x.shape[1:3], kernel
    # These two miss oneDNN's fast code, and take 10 to 100 times as long.
    if height == rows == 1 and columns > _WIDEST_KERNEL:
        return _upright
    if height < rows:
        return _padded_first
    is_large = height * width * (channels + filters) >= _LARGE_MAPS
    if not is_large or x.dtype != tf.float32 or tuple(strides) != (1, 1) or cpu_has_avx512():
        return None
    if rows * columns * channels <= filters:
        return _by_patches
    waste = (height + rows - 1) * (width + columns - 1) / (height * width)
    pays = rows * columns <= _MOST_PRODUCTS and waste <= _MOST_WASTE and channels % _ALIGNED_CHANNELS == 0
    return _by_products if pays else None


def _upright(x: Any, gradient: Any, kernel: Sequence[int], strides: Sequence[int], padding: str) -> Any:
    """A row becomes a column: only a kernel's width is limited."""
    x, gradient = (tf.reshape(row, [-1, row.shape[2], 1, row.shape[3]]) for row in (x, gradient))
    return tf.reshape(_padded_first(x, gradient, [kernel[1], 1, *kernel[2:]], strides[::-1], padding), kernel)


def _padded_first(x: Any, gradient: Any, kernel: Sequence[int], strides: Sequence[int], padding: str) -> Any:
    return tf.raw_ops.Conv2DBackpropFilter(
        input=_pad(x, gradient, kernel, strides, padding),
        filter_sizes=kernel,
        out_backprop=gradient,
        strides=[1, *strides, 1],
        padding="VALID",
    )


def _by_patches(x: Any, gradient: Any, kernel: Sequence[int], strides: Sequence[int], padding: str) -> Any:
    """One matrix product with every window's values. A convolution lays those out faster than `extract_patches`."""
    size = math.prod(kernel[:3])
    identity = tf.constant(np.eye(size).reshape(*kernel[:3], size), x.dtype)
    patches = tf.raw_ops.Conv2D(input=x, filter=identity, strides=[1, *strides, 1], padding=padding)
    patches, gradient = tf.reshape(patches, [-1, size]), tf.reshape(gradient, [-1, kernel[3]])
    return tf.reshape(tf.raw_ops.MatMul(a=patches, b=gradient, transpose_a=True), kernel)


def _by_products(x: Any, gradient: Any, kernel: Sequence[int], strides: Sequence[int], padding: str) -> Any:
    """With the batch's pixels in one line, each place in the kernel is a matrix product with a shifted view of it."""
    rows, columns, channels, filters = kernel
    x = _pad(x, gradient, kernel, strides, padding)
    # The zeros cancel the products that would reach into the next row or the next sample.
    gradient = tf.reshape(tf.pad(gradient, [[0, 0], [0, rows - 1], [0, columns - 1], [0, 0]]), [-1, filters])
    shifts = [row * x.shape[2] + column for row in range(rows) for column in range(columns)]
    pixels, count = tf.reshape(x, [-1, channels]), tf.shape(gradient)[0] - shifts[-1]
    gradient = tf.slice(gradient, [0, 0], [count, -1])
    views = (tf.slice(pixels, [shift, 0], [count, -1]) for shift in shifts)
    return tf.reshape(tf.stack([tf.raw_ops.MatMul(a=view, b=gradient, transpose_a=True) for view in views]), kernel)


def _pad(x: Any, gradient: Any, kernel: Sequence[int], strides: Sequence[int], padding: str) -> Any:
    if padding == "VALID":
        return x
    sides = zip(x.shape[1:3], gradient.shape[1:3], kernel[:2], strides, strict=True)
    totals = [max((places - 1) * stride + size - side, 0) for side, places, size, stride in sides]
    return tf.pad(x, [[0, 0], *([total // 2, total - total // 2] for total in totals), [0, 0]])
