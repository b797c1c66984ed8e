"""The TensorFlow operations that lowered layers are made of."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

raw = tf.raw_ops


def read(variable: keras.Variable) -> Any:
    return variable.value.read_value()


def cast(x: Any, dtype: tf.DType) -> Any:
    return x if x.dtype == dtype else tf.cast(x, dtype)


def reshape(x: Any, sample_shape: Sequence[int]) -> Any:
    return x if x.shape[1:] == sample_shape else tf.reshape(x, [-1, *sample_shape])


def add_bias(x: Any, bias: Any) -> Any:
    return raw.BiasAdd(value=x, bias=cast(bias, x.dtype))


def relu(x: Any) -> Any:
    return raw.Relu(features=x)


def multiply_matrices(x: Any, kernel: Any) -> Any:
    return raw.MatMul(a=x, b=kernel)


def convolve(x: Any, kernel: Any, strides: Sequence[int], padding: str) -> Any:
    if len(strides) == 1:
        output = convolve(reshape(x, [1, *x.shape[1:]]), tf.expand_dims(kernel, 0), [1, *strides], padding)
        return reshape(output, output.shape[2:])
    return raw.Conv2D(input=x, filter=kernel, strides=[1, *strides, 1], padding=padding.upper())


def max_pool(x: Any, window: Sequence[int], strides: Sequence[int], padding: str, *, onednn: bool) -> Any:
    # TensorFlow gives the gradient of 3-D pooling to oneDNN, but keeps that of 2-D pooling for a far slower kernel.
    pool, rank = (raw.MaxPool3D, 3) if onednn else (raw.MaxPool, 2)
    ones = [1] * (rank - len(window))
    output = pool(
        input=reshape(x, [*ones, *x.shape[1:]]),
        ksize=[1, *ones, *window, 1],
        strides=[1, *ones, *strides, 1],
        padding=padding.upper(),
    )
    return reshape(output, output.shape[1 + len(ones) :])


def global_average(x: Any) -> Any:
    return tf.reduce_mean(cast(x, tf.float32), list(range(1, x.shape.rank - 1)))


def normalize_batch(layer: Any, x: Any, bias: Any, *, training: bool) -> Any:
    """Batch normalisation of `x + bias`. The bias only moves the mean, so it is never added to the batch."""
    shape, channels = x.shape[1:], x.shape[-1]
    scale = read(layer.gamma) if layer.scale else tf.ones([channels])
    offset = read(layer.beta) if layer.center else tf.zeros([channels])
    mean, variance = read(layer.moving_mean), read(layer.moving_variance)
    mean = mean if bias is None else mean - bias
    nothing = tf.constant([], tf.float32)
    output, batch_mean, batch_variance, *_ = raw.FusedBatchNormV3(
        x=x if len(shape) == 3 else reshape(x, [1, math.prod(shape[:-1]), channels]),
        scale=scale,
        offset=offset,
        mean=nothing if training else mean,
        variance=nothing if training else variance,
        epsilon=layer.epsilon,
        is_training=training,
    )
    if training:
        # The fused kernel's variance is the unbiased one. Keras keeps the plain one.
        count = tf.cast(tf.shape(x)[0], tf.float32) * math.prod(shape[:-1])
        layer.moving_mean.value.assign_add((batch_mean - mean) * (1 - layer.momentum), read_value=False)
        step = (batch_variance * (1 - 1 / count) - variance) * (1 - layer.momentum)
        layer.moving_variance.value.assign_add(step, read_value=False)
    return reshape(output, shape)


class Noise:
    """Dropout that depends only on a seed, so that it needs no state and does not depend on what ran before."""

    def __init__(self, seed: Any, layers: Sequence[keras.Layer], rates: Sequence[Any]) -> None:
        self._seed = seed
        self._rates = {id(layer): (index, rate) for index, (layer, rate) in enumerate(zip(layers, rates, strict=True))}

    def covers(self, layer: keras.Layer) -> bool:
        return id(layer) in self._rates

    def drop(self, layer: keras.Layer, x: Any) -> Any:
        index, rate = self._rates[id(layer)]
        size = math.prod(x.shape[1:])
        # Random bits are what dropout costs, and 16 for each value are enough.
        words = raw.StatelessRandomUniformFullInt(
            shape=[tf.shape(x)[0], (size + 1) // 2],
            seed=self._seed + tf.constant([index << 40, 0], tf.int64),
            dtype=tf.int32,
        )
        draws = tf.bitcast(words, tf.int16)
        if size % 2:
            draws = reshape(draws, [size + 1])[:, :size]
        kept = reshape(draws, x.shape[1:]) >= tf.cast(rate * 65536 - 32768, tf.int16)
        return x * (tf.cast(kept, x.dtype) * cast(1 / (1 - rate), x.dtype))
