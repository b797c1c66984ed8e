"""One concrete model, from input scaling to output layer, with its shapes and sizes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from cnntune.spec.base import Shape


@dataclass(frozen=True)
class Layer:
    """One layer with fixed arguments. `getattr(keras.layers, type)(name=name, **arguments)` builds it."""

    type: str
    name: str
    arguments: dict[str, Any]
    output_shape: Shape
    parameter_count: int
    flops: int
    """For one sample's forward pass: two for each multiply-add of a convolution or a Dense layer."""


@dataclass(frozen=True)
class Residual:
    """A block that adds `body(x)` to `shortcut(x)`. The shortcut is empty where the shapes agree."""

    name: str
    body: tuple["Layer | Residual", ...]
    shortcut: tuple[Layer, ...]
    output_shape: Shape


@dataclass(frozen=True)
class Blueprint:
    """A model's layers in order, of which the last is the output layer.

    For classification it is a softmax as wide as the number of classes, or one sigmoid unit for two classes; the user
    may have written its activation as a layer of its own. For regression it is linear.
    """

    input_shape: Shape
    layers: tuple[Layer | Residual, ...]

    @property
    def parameter_count(self) -> int:
        return sum(layer.parameter_count for layer in self.leaves())

    @property
    def flops(self) -> int:
        return sum(layer.flops for layer in self.leaves())

    def leaves(self) -> Iterator[Layer]:
        """Every layer, with those inside residual blocks."""
        return _leaves(self.layers)


def _leaves(layers: tuple[Layer | Residual, ...]) -> Iterator[Layer]:
    for layer in layers:
        if isinstance(layer, Residual):
            yield from _leaves((*layer.body, *layer.shortcut))
        else:
            yield layer
