"""The spec's `training` section, once every searched value has been chosen."""

from typing import Annotated, Literal

from pydantic import Field

from cnntune.spec.base import Strict

Positive = Annotated[float, Field(gt=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]


class _Optimizer(Strict):
    learning_rate: Positive = 1e-3


class Adam(_Optimizer):
    type: Literal["Adam"] = "Adam"


class SGD(_Optimizer):
    type: Literal["SGD"] = "SGD"
    learning_rate: Positive = 1e-2
    momentum: Fraction = 0.0


class Recipe(Strict):
    epochs: Annotated[int, Field(ge=1, le=100_000)] = 10
    batch_size: Annotated[int, Field(ge=1, le=1_000_000)] | Literal["auto"] = 32
    steps_per_execution: Annotated[int, Field(ge=1, le=1_000_000)] | Literal["auto"] = "auto"
    optimizer: Annotated[Adam | SGD, Field(discriminator="type")] = Adam()
