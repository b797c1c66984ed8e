"""Dense, and the layers that only rearrange their input."""

from math import prod
from typing import Annotated, Literal

from pydantic import Field

from cnntune.spec.base import Shape
from cnntune.spec.network.layers.base import (
    ActivationName,
    Count,
    ImpossibleShapeError,
    Initializer,
    LayerArguments,
    LayerSize,
    Regularizer,
    format_shape,
)
from cnntune.spec.sections.quantities import NO_SWITCH

Margin = Annotated[int, Field(ge=0, le=10_000), NO_SWITCH]


class Dense(LayerArguments):
    """A fully connected layer on the last axis."""

    units: Count
    activation: ActivationName | None = None
    use_bias: bool = True
    kernel_initializer: Initializer = "glorot_uniform"
    bias_initializer: Initializer = "zeros"
    kernel_regularizer: Regularizer | None = None
    bias_regularizer: Regularizer | None = None
    activity_regularizer: Regularizer | None = None

    def size(self, shape: Shape) -> LayerSize:
        parameter_count = shape[-1] * self.units
        if self.use_bias:
            parameter_count += self.units
        return LayerSize((*shape[:-1], self.units), parameter_count, 2 * prod(shape) * self.units)


class Flatten(LayerArguments):
    """Joins all axes into one."""

    def size(self, shape: Shape) -> LayerSize:
        return LayerSize((prod(shape),))


class Reshape(LayerArguments):
    """Gives the same values another shape. One length may be -1, for whatever is left."""

    target_shape: Annotated[tuple[Count | Literal[-1], ...], Field(min_length=1, max_length=4)]

    def size(self, shape: Shape) -> LayerSize:
        rest = prod(shape) // abs(prod(self.target_shape))
        target = list(self.target_shape)
        if -1 in target:
            target[target.index(-1)] = rest
        if prod(target) != prod(shape) or self.target_shape.count(-1) > 1:
            raise ImpossibleShapeError(f"that cannot be reshaped to {format_shape(self.target_shape)}")
        return LayerSize(tuple(target))


class Resizing(LayerArguments):
    """Resizes a picture."""

    rank = 2
    height: Count
    width: Count
    interpolation: Literal["bilinear", "nearest", "bicubic"] = "bilinear"

    def size(self, shape: Shape) -> LayerSize:
        return LayerSize((self.height, self.width, shape[-1]))


class ZeroPadding1D(LayerArguments):
    """Adds zeros at both ends of a sequence."""

    rank = 1
    padding: Margin | tuple[Margin, Margin] = 1

    def size(self, shape: Shape) -> LayerSize:
        return LayerSize((shape[0] + _both_sides(self.padding), shape[1]))


class ZeroPadding2D(LayerArguments):
    """Adds zeros around a picture."""

    rank = 2
    padding: Margin | tuple[Margin, Margin] | tuple[tuple[Margin, Margin], tuple[Margin, Margin]] = 1

    def size(self, shape: Shape) -> LayerSize:
        padding = self.padding
        if isinstance(padding, int):
            padding = (padding, padding)
        rows, columns = padding
        return LayerSize((shape[0] + _both_sides(rows), shape[1] + _both_sides(columns), shape[2]))


def _both_sides(margin: int | tuple[int, int]) -> int:
    if isinstance(margin, int):
        return 2 * margin
    return sum(margin)
