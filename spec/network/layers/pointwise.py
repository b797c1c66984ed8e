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
        learned_vectors = [self.center, self.scale].count(True)
        return LayerSize(shape, shape[-1] * learned_vectors)


class BatchNormalization(_LearnedNormalization):
    """Normalises each channel over the batch."""

    momentum: Fraction = 0.99

    def size(self, shape: Shape) -> LayerSize:
        moving_statistics = 2 * shape[-1]
        return LayerSize(shape, super().size(shape).parameter_count + moving_statistics)


class LayerNormalization(_LearnedNormalization):
    """Normalises each position over its channels."""


class GroupNormalization(_LearnedNormalization):
    """Normalises each sample over groups of channels. With `groups: -1`, each channel is a group."""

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
    """Multiplies by `scale`, and adds `offset`."""

    scale: PerChannel
    offset: PerChannel = 0.0

    def size(self, shape: Shape) -> LayerSize:
        return _same_shape(shape, self.scale, self.offset)


class Normalization(LayerArguments):
    """Standardises by a fixed mean and variance. As the first layer, it takes the data set's unless given."""

    mean: PerChannel | None = None
    variance: PerChannel | None = None

    def size(self, shape: Shape) -> LayerSize:
        if self.mean is None or self.variance is None:
            raise ImpossibleShapeError("it needs both mean and variance, unless it is the first layer")
        return _same_shape(shape, self.mean, self.variance)


class Dropout(LayerArguments):
    """Zeroes a share of the values during training."""

    rate: Fraction


class SpatialDropout1D(Dropout):
    """Zeroes whole channels of a sequence during training."""

    rank = 1


class SpatialDropout2D(Dropout):
    """Zeroes whole channels of a picture during training."""

    rank = 2


class AlphaDropout(Dropout):
    """Dropout that keeps the mean and the variance, for use with `selu`."""


class GaussianDropout(Dropout):
    """Multiplies by noise around 1 during training."""


class GaussianNoise(LayerArguments):
    """Adds noise around 0 during training."""

    stddev: Proportion


class Activation(LayerArguments):
    """Applies an activation that is given by name."""

    activation: ActivationName


class ReLU(LayerArguments):
    """Zeroes negative values, with an optional ceiling, slope and threshold."""

    max_value: NotNegative | None = None
    negative_slope: NotNegative = 0.0
    threshold: NotNegative = 0.0


class LeakyReLU(LayerArguments):
    """Multiplies negative values by `negative_slope`."""

    negative_slope: NotNegative = 0.3


class ELU(LayerArguments):
    """Bends negative values exponentially towards `-alpha`."""

    alpha: float = 1.0


class Softmax(LayerArguments):
    """Turns the last axis into probabilities that add up to 1."""


class PReLU(LayerArguments):
    """A leaky ReLU whose slopes are learned."""

    alpha_initializer: Initializer = "zeros"
    alpha_regularizer: Regularizer | None = None
    shared_axes: tuple[Count, ...] | None = None

    def size(self, shape: Shape) -> LayerSize:
        shared = self.shared_axes or ()
        if max(shared, default=0) > len(shape):
            raise ImpossibleShapeError("shared_axes names an axis that it does not have")
        return LayerSize(shape, prod(length for axis, length in enumerate(shape, 1) if axis not in shared))
