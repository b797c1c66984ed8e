"""Layers that slide a window: convolutions and pooling.

Along each spatial axis, for an input of length n, a kernel of width k, a dilation d and a stride s:

window     w = (k - 1) d + 1
positions  (n - w) // s + 1 with `valid` padding, and otherwise n / s, rounded up
FLOPs      2 x the kernels' weights x the positions on all axes. Pooling and biases count for nothing.
"""

from math import prod
from typing import Literal

from cnntune.spec.base import Shape
from cnntune.spec.network.layers.base import (
    ActivationName,
    Count,
    Extent,
    ImpossibleShapeError,
    Initializer,
    LayerArguments,
    LayerSize,
    Padding,
    Regularizer,
    divide_up,
    format_shape,
)


class _Window(LayerArguments):
    padding: Padding = "valid"
    data_format: Literal["channels_last"] | None = None

    def positions(self, shape: Shape, window: Shape, strides: Shape) -> Shape:
        """How many places the window takes along each spatial axis, which is the output's length there."""
        if self.padding == "causal" and not isinstance(self, Conv1D):
            raise ImpossibleShapeError("only Conv1D takes causal padding")
        if self.padding != "valid":
            return tuple(divide_up(length, stride) for length, stride in zip(shape[:-1], strides, strict=True))
        axes = list(zip(shape[:-1], window, strides, strict=True))
        if any(length < width for length, width, _ in axes):
            raise ImpossibleShapeError(
                f"its {format_shape(window)} window is larger than that. "
                "Use `padding: same`, fewer blocks or a larger input"
            )
        return tuple((length - width) // stride + 1 for length, width, stride in axes)


class _Convolution(_Window):
    kernel_size: Extent
    strides: Extent = 1
    dilation_rate: Extent = 1
    activation: ActivationName | None = None
    use_bias: bool = True
    bias_initializer: Initializer = "zeros"
    bias_regularizer: Regularizer | None = None
    activity_regularizer: Regularizer | None = None

    def size(self, shape: Shape) -> LayerSize:
        kernel = self.per_axis("kernel_size", self.kernel_size)
        strides = self.per_axis("strides", self.strides)
        dilation = self.per_axis("dilation_rate", self.dilation_rate)
        if max(strides) > 1 and max(dilation) > 1:
            raise ImpossibleShapeError("strides and dilation_rate cannot both be above 1")
        window = tuple((width - 1) * rate + 1 for width, rate in zip(kernel, dilation, strict=True))
        positions = self.positions(shape, window, strides)
        weights, channels = self.weights_and_channels(prod(kernel), shape[-1])
        biases = channels if self.use_bias else 0
        return LayerSize((*positions, channels), weights + biases, 2 * weights * prod(positions))

    def weights_and_channels(self, taps: int, inputs: int) -> tuple[int, int]:
        """The kernels' weights and the output's channels, for `taps` places in a kernel and `inputs` channels."""
        raise NotImplementedError


class _Plain(_Convolution):
    filters: Count
    groups: Count = 1
    kernel_initializer: Initializer = "glorot_uniform"
    kernel_regularizer: Regularizer | None = None

    def weights_and_channels(self, taps: int, inputs: int) -> tuple[int, int]:
        if inputs % self.groups or self.filters % self.groups:
            raise ImpossibleShapeError(f"groups ({self.groups}) must divide its channels and filters ({self.filters})")
        return taps * inputs // self.groups * self.filters, self.filters


class _Depthwise(_Convolution):
    depth_multiplier: Count = 1
    depthwise_initializer: Initializer = "glorot_uniform"
    depthwise_regularizer: Regularizer | None = None

    def weights_and_channels(self, taps: int, inputs: int) -> tuple[int, int]:
        if len(set(self.per_axis("strides", self.strides))) > 1:
            raise ImpossibleShapeError("its strides must be equal")
        return taps * inputs * self.depth_multiplier, inputs * self.depth_multiplier


class _Separable(_Depthwise):
    filters: Count
    pointwise_initializer: Initializer = "glorot_uniform"
    pointwise_regularizer: Regularizer | None = None

    def weights_and_channels(self, taps: int, inputs: int) -> tuple[int, int]:
        weights, channels = super().weights_and_channels(taps, inputs)
        return weights + channels * self.filters, self.filters


class _Pooling(_Window):
    pool_size: Extent = 2
    strides: Extent | None = None

    def size(self, shape: Shape) -> LayerSize:
        window = self.per_axis("pool_size", self.pool_size)
        strides = self.per_axis("strides", self.strides or window)
        return LayerSize((*self.positions(shape, window, strides), shape[-1]))


class _GlobalPooling(LayerArguments):
    keepdims: bool = False

    def size(self, shape: Shape) -> LayerSize:
        if self.keepdims:
            return LayerSize((1,) * (len(shape) - 1) + shape[-1:])
        return LayerSize(shape[-1:])


class Conv1D(_Plain):
    """A convolution along a sequence."""

    rank = 1


class Conv2D(_Plain):
    """A convolution over a picture."""

    rank = 2


class DepthwiseConv1D(_Depthwise):
    """A convolution of each channel by itself, along a sequence."""

    rank = 1


class DepthwiseConv2D(_Depthwise):
    """A convolution of each channel by itself, over a picture."""

    rank = 2


class SeparableConv1D(_Separable):
    """A depthwise convolution along a sequence, and then one that mixes the channels."""

    rank = 1


class SeparableConv2D(_Separable):
    """A depthwise convolution over a picture, and then one that mixes the channels."""

    rank = 2


class MaxPooling1D(_Pooling):
    """The largest value in each window of a sequence."""

    rank = 1


class MaxPooling2D(_Pooling):
    """The largest value in each window of a picture."""

    rank = 2


class AveragePooling1D(_Pooling):
    """The mean of each window of a sequence."""

    rank = 1


class AveragePooling2D(_Pooling):
    """The mean of each window of a picture."""

    rank = 2


class GlobalMaxPooling1D(_GlobalPooling):
    """Each channel's largest value in a whole sequence."""

    rank = 1


class GlobalMaxPooling2D(_GlobalPooling):
    """Each channel's largest value in a whole picture."""

    rank = 2


class GlobalAveragePooling1D(_GlobalPooling):
    """Each channel's mean over a whole sequence."""

    rank = 1


class GlobalAveragePooling2D(_GlobalPooling):
    """Each channel's mean over a whole picture."""

    rank = 2
