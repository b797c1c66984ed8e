"""Batch normalisation, of batches that have their channels last.

x  the input      n  its values in one channel      c = x - mean(x)      r = 1 / sqrt(mean(c^2) + epsilon)

The output is c r gamma + beta. Given its gradient g, that of x is r gamma (g - mean(g) - c r^2 mean(g c)).
"""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.worker.training.engines.fast.kernels import add_bias, convolve, read, reshape
from cnntune.worker.training.internals.tensorflow import off_the_tape, with_gradient

raw = tf.raw_ops
_VECTOR_BYTES = 32
"""The size of an AVX2 register."""
_FEWEST_CHANNELS_IN_PASSES = 128
_FEWEST_VALUES_IN_PASSES = 16_000
"""With fewer channels, or fewer values in a sample, training by passes saves too little for its longer trace."""


def normalize_batch(layer: Any, x: Any, bias: Any, *, training: bool, onednn: bool) -> tuple[Any, Any]:
    """Batch normalisation of `x + bias`, as a batch and a vector that is still to be added to it, or None.

    The bias only moves the mean, so it is never added to the batch.
    """
    channels = x.shape[-1]
    mean = read(layer.moving_mean)
    if bias is not None:
        mean = raw.Sub(x=mean, y=bias)
    gamma = read(layer.gamma) if layer.scale else tf.ones([channels])
    beta = read(layer.beta) if layer.center else tf.zeros([channels])
    # oneDNN's kernel walks through the batch once for every few channels. Plain passes read it in order.
    if onednn and x.dtype == tf.float32:
        if not training:
            scale = raw.Mul(x=gamma, y=raw.Rsqrt(x=raw.AddV2(x=read(layer.moving_variance), y=layer.epsilon)))
            return raw.Mul(x=x, y=scale), raw.Sub(x=beta, y=raw.Mul(x=mean, y=scale))
        if channels >= _FEWEST_CHANNELS_IN_PASSES and math.prod(x.shape[1:]) >= _FEWEST_VALUES_IN_PASSES:
            return _by_passes(layer, x, mean, gamma), beta
    return _by_fused_kernel(layer, x, mean, gamma, beta, training=training, onednn=onednn), None


def _by_passes(layer: Any, x: Any, moving_mean: Any, gamma: Any) -> Any:
    """c r gamma, by the batch's own statistics. BiasAddGrad is the quickest sum over all but the channels."""

    def backward(gradient: Any) -> list[Any]:
        to_gamma = raw.Mul(x=raw.BiasAddGrad(out_backprop=raw.Mul(x=gradient, y=centred)), y=root)
        slope = raw.Mul(x=to_gamma, y=raw.Mul(x=root, y=minus_share))
        level = raw.Mul(x=raw.BiasAddGrad(out_backprop=gradient), y=minus_share)
        inner = raw.AddV2(x=add_bias(raw.Mul(x=centred, y=slope), level), y=gradient)
        return [raw.Mul(x=inner, y=scale), to_gamma]

    with off_the_tape():
        minus_share = raw.RealDiv(x=-float(x.shape[-1]), y=raw.Cast(x=raw.Size(input=x), DstT=tf.float32))
        minus_mean = raw.Mul(x=raw.BiasAddGrad(out_backprop=x), y=minus_share)
        centred = add_bias(x, minus_mean)
        variance = raw.Neg(x=raw.Mul(x=raw.BiasAddGrad(out_backprop=raw.Square(x=centred)), y=minus_share))
        root = raw.Rsqrt(x=raw.AddV2(x=variance, y=layer.epsilon))
        scale = raw.Mul(x=gamma, y=root)
        output = raw.Mul(x=centred, y=scale)
        _move_towards(layer.moving_mean, moving_mean, raw.Neg(x=minus_mean), layer.momentum)
        _move_towards(layer.moving_variance, read(layer.moving_variance), variance, layer.momentum)
    return with_gradient(output, [x, gamma], backward)


def _by_fused_kernel(layer: Any, x: Any, mean: Any, gamma: Any, beta: Any, *, training: bool, onednn: bool) -> Any:
    """`mean` is the moving one."""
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
    variance = read(layer.moving_variance)

    def padded(vector: Any) -> Any:
        if not spare:
            return vector
        return tf.pad(vector, [[0, spare]])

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
