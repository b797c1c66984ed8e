"""Layers that slide a window: convolutions and pooling."""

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
    format_shape,
)


class _Window(LayerArguments):
    padding: Padding = "valid"
    data_format: Literal["channels_last"] | None = None

    def positions(self, shape: Shape, window: Shape, strides: Shape) -> Shape:
        if self.padding == "causal" and not isinstance(self, Conv1D):
            raise ImpossibleShapeError("only Conv1D takes causal padding")
        if self.padding != "valid":
            return tuple(-(-length // stride) for length, stride in zip(shape[:-1], strides, strict=True))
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
        reach = tuple((width - 1) * rate + 1 for width, rate in zip(kernel, dilation, strict=True))
        positions = self.positions(shape, reach, strides)
        weights, channels = self.weights_and_channels(prod(kernel), shape[-1])
        return LayerSize((*positions, channels), weights + channels * self.use_bias, 2 * weights * prod(positions))

    def weights_and_channels(self, taps: int, inputs: int) -> tuple[int, int]:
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
        return LayerSize((*self.positions(shape, window, self.per_axis("strides", self.strides or window)), shape[-1]))


class _GlobalPooling(LayerArguments):
    keepdims: bool = False

    def size(self, shape: Shape) -> LayerSize:
        return LayerSize((1,) * (len(shape) - 1) * self.keepdims + shape[-1:])


class Conv1D(_Plain):
    rank = 1


class Conv2D(_Plain):
    rank = 2


class DepthwiseConv1D(_Depthwise):
    rank = 1


class DepthwiseConv2D(_Depthwise):
    rank = 2


class SeparableConv1D(_Separable):
    rank = 1


class SeparableConv2D(_Separable):
    rank = 2


class MaxPooling1D(_Pooling):
    rank = 1


class MaxPooling2D(_Pooling):
    rank = 2


class AveragePooling1D(_Pooling):
    rank = 1


class AveragePooling2D(_Pooling):
    rank = 2


class GlobalMaxPooling1D(_GlobalPooling):
    rank = 1


class GlobalMaxPooling2D(_GlobalPooling):
    rank = 2


class GlobalAveragePooling1D(_GlobalPooling):
    rank = 1


class GlobalAveragePooling2D(_GlobalPooling):
    rank = 2
