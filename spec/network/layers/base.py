"""What all layers share: the sizing contract, and argument types under Keras' own names."""

from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from pydantic import BeforeValidator, Field, PlainSerializer

from cnntune.spec.base import Shape, Strict
from cnntune.spec.sections.quantities import NO_SWITCH, NotNegative

Count = Annotated[int, Field(gt=0, le=10_000_000), NO_SWITCH]
Extent = Count | tuple[Count, ...]
"""One number for every axis, or one for each."""


def _lower_case(value: Any) -> Any:
    if isinstance(value, str):
        return value.lower()
    return value


Padding = Annotated[Literal["valid", "same", "causal"], BeforeValidator(_lower_case)]
ActivationName = Annotated[
    Literal[
        "celu", "elu", "exponential", "gelu", "hard_sigmoid", "hard_silu", "hard_swish", "leaky_relu", "linear", "mish",
        "relu", "relu6", "selu", "sigmoid", "silu", "softmax", "softplus", "softsign", "swish", "tanh",
    ],
    BeforeValidator(_lower_case),
]  # fmt: skip
Initializer = Literal[
    "glorot_normal", "glorot_uniform", "he_normal", "he_uniform", "lecun_normal", "lecun_uniform", "ones", "orthogonal",
    "random_normal", "random_uniform", "truncated_normal", "zeros",
]  # fmt: skip


_DEFAULT_PENALTY = 0.01
"""Keras' own factor for a regulariser that is given by name."""


class Penalty(Strict):
    """A regulariser: `l2`, `{l2: 1e-4}` or `{type: L2, l2: 1e-4}`. A type with no factor takes Keras' 0.01."""

    type: Annotated[Literal["l1", "l2", "l1l2", "l1_l2"], BeforeValidator(_lower_case)] | None = None
    l1: NotNegative | None = None
    l2: NotNegative | None = None

    def keras_config(self) -> dict[str, Any]:
        factors = {"l1": self._factor("l1", self.l1), "l2": self._factor("l2", self.l2)}
        return {"class_name": "L1L2", "config": factors}

    def _factor(self, norm: str, given: float | None) -> float:
        if given is not None:
            return given
        if self.type and norm in self.type:
            return _DEFAULT_PENALTY
        return 0.0


def _name_as_type(value: Any) -> Any:
    if isinstance(value, str):
        return {"type": value}
    return value


Regularizer = Annotated[
    Penalty,
    BeforeValidator(_name_as_type, json_schema_input_type=Penalty | str),
    PlainSerializer(Penalty.keras_config),
]


class ImpossibleShapeError(ValueError):
    """The layer cannot take this input."""


class LayerSize(NamedTuple):
    """What a layer makes of one sample: its output's shape, its weights and its FLOPs."""

    output_shape: Shape
    parameter_count: int = 0
    flops: int = 0


class LayerArguments(Strict):
    """The base of all layers. A subclass has a Keras layer's name, and a field for each argument of a spec."""

    rank: ClassVar[int | None] = None
    """How many spatial axes the input must have, before its channels. None for any."""

    def size(self, shape: Shape) -> LayerSize:
        """The layer's size for an input of this shape. Raises ImpossibleShapeError if it cannot take that."""
        return LayerSize(shape)

    def per_axis(self, argument: str, value: int | tuple[int, ...]) -> tuple[int, ...]:
        """The value for each spatial axis. `argument` is its name, for the error."""
        assert self.rank is not None
        if isinstance(value, int):
            return (value,) * self.rank
        if len(value) != self.rank:
            raise ImpossibleShapeError(f"{argument} needs one number, or a list of {self.rank}")
        return value


def format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape))


def divide_up(number: int, divisor: int) -> int:
    """Whole-number division that rounds up."""
    return -(-number // divisor)
