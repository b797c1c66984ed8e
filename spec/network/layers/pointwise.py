"""Layers that keep their input's shape: normalisation, dropout and activations."""

from math import prod
from typing import Literal

from cnntune.spec.base import Shape
from cnntune.spec.network.layers.base import (
    ActivationName,
    Count,
    ImpossibleShapeError,
    Initializer,
    LayerArguments,
    LayerSize,
    Regularizer,
)
from cnntune.spec.sections.quantities import Fraction, NotNegative, Positive, Proportion

PerChannel = float | tuple[float, ...]


class _LearnedNormalization(LayerArguments):
    axis: Literal[-1] = -1
    epsilon: Positive = 1e-3
    center: bool = True
    scale: bool = True
    beta_initializer: Initializer = "zeros"
    gamma_initializer: Initializer = "ones"
    beta_regularizer: Regularizer | None = None
    gamma_regularizer: Regularizer | None = None

    def size(self, shape: Shape) -> LayerSize:
        return LayerSize(shape, shape[-1] * (self.center + self.scale))


class BatchNormalization(_LearnedNormalization):
    momentum: Fraction = 0.99

    def size(self, shape: Shape) -> LayerSize:
        moving_statistics = 2 * shape[-1]
        return LayerSize(shape, super().size(shape).parameter_count + moving_statistics)


class LayerNormalization(_LearnedNormalization):
    pass


class GroupNormalization(_LearnedNormalization):
    groups: Count | Literal[-1] = 32

    def size(self, shape: Shape) -> LayerSize:
        if shape[-1] % self.groups:
            raise ImpossibleShapeError(f"groups ({self.groups}) must divide its channels")
        return super().size(shape)


def _same_shape(shape: Shape, *values: PerChannel) -> LayerSize:
    if any(isinstance(value, tuple) and len(value) != shape[-1] for value in values):
        raise ImpossibleShapeError("a list needs one number for each channel")
    return LayerSize(shape)


class Rescaling(LayerArguments):
    scale: PerChannel
    offset: PerChannel = 0.0

    def size(self, shape: Shape) -> LayerSize:
        return _same_shape(shape, self.scale, self.offset)


class Normalization(LayerArguments):
    """As the first layer, it takes the data set's own mean and variance unless they are given."""

    mean: PerChannel | None = None
    variance: PerChannel | None = None

    def size(self, shape: Shape) -> LayerSize:
        if self.mean is None or self.variance is None:
            raise ImpossibleShapeError("it needs both mean and variance, unless it is the first layer")
        return _same_shape(shape, self.mean, self.variance)


class Dropout(LayerArguments):
    rate: Fraction


class SpatialDropout1D(Dropout):
    rank = 1


class SpatialDropout2D(Dropout):
    rank = 2


class AlphaDropout(Dropout):
    pass


class GaussianDropout(Dropout):
    pass


class GaussianNoise(LayerArguments):
    stddev: Proportion


class Activation(LayerArguments):
    activation: ActivationName


class ReLU(LayerArguments):
    max_value: NotNegative | None = None
    negative_slope: NotNegative = 0.0
    threshold: NotNegative = 0.0


class LeakyReLU(LayerArguments):
    negative_slope: NotNegative = 0.3


class ELU(LayerArguments):
    alpha: float = 1.0


class Softmax(LayerArguments):
    pass


class PReLU(LayerArguments):
    alpha_initializer: Initializer = "zeros"
    alpha_regularizer: Regularizer | None = None
    shared_axes: tuple[Count, ...] | None = None

    def size(self, shape: Shape) -> LayerSize:
        shared = self.shared_axes or ()
        if max(shared, default=0) > len(shape):
            raise ImpossibleShapeError("shared_axes names an axis that it does not have")
        return LayerSize(shape, prod(length for axis, length in enumerate(shape, 1) if axis not in shared))
