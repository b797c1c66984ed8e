"""Where a search's models come from, as far as can be told without Keras. `worker/training/sources` builds them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from cnntune.spec.base import Params
from cnntune.spec.footprint import ModelSize
from cnntune.spec.language.compiler import Compiled
from cnntune.spec.language.tree import fill, fixed_layers
from cnntune.spec.network.assembly import Assembler
from cnntune.spec.network.blueprint import Blueprint
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.preparation import Preparation
from cnntune.spec.sections.search import SearchSpec
from cnntune.spec.text.validation import validate

_AS_PACKED = Preparation.model_construct()


Measure = Callable[[Params], ModelSize | None]
"""Builds a point's model in a trainer. None if it cannot be built there."""


class ModelSource(Protocol):
    """Tells a point's model and training: from listed layers, a hypermodel or backbones."""

    is_code: bool
    """Whether the source is a hypermodel."""

    def training(self, params: Params) -> dict[str, Any]:
        """The point's `training` section."""

    def blueprint(self, params: Params) -> Blueprint | None:
        """The point's layers, where the spec lists them. Raises ImpossiblePointError where they do not fit."""

    def size(self, params: Params, measure: Measure) -> ModelSize | None:
        """The point's size, or None if its model cannot be built."""

    def fix(self, document: dict[str, Any], params: Params) -> None:
        """Changes the spec so that it has only this point's model."""

    def pretrained_weights(self, params: Params) -> list[str]:
        """The names of the published weights that the point's model starts from."""

    def describe(self, params: Params, parameter_count: int) -> str:
        """Completes "The winner is ..."."""


@dataclass
class Layers:
    """The model source of a spec that lists its layers."""

    spec: SearchSpec
    info: DatasetInfo
    compiled: Compiled
    is_code: bool = False
    _last: tuple[Params, Blueprint] | None = field(default=None, repr=False)

    def training(self, params: Params) -> dict[str, Any]:
        return dict(fill(self.compiled.training, params))

    def blueprint(self, params: Params) -> Blueprint:
        # A point's layers and its size are mostly asked for together.
        last = self._last
        if last is None or last[0] != params:
            info = preparation_at(self.compiled, params).info(self.info)
            blueprint = Assembler(self.spec.dataset, info, params).assemble(self.compiled.nodes)
            last = self._last = (dict(params), blueprint)
        return last[1]

    def size(self, params: Params, measure: Measure) -> ModelSize:
        blueprint = self.blueprint(params)
        windows = preparation_at(self.compiled, params).window_starts(self.info)
        return ModelSize.of(blueprint).on_windows(len(windows))

    def fix(self, document: dict[str, Any], params: Params) -> None:
        document["model"] = {"layers": fixed_layers(self.compiled.nodes, params)}

    def pretrained_weights(self, params: Params) -> list[str]:
        return []

    def describe(self, params: Params, parameter_count: int) -> str:
        return f"a network trained from scratch, with {parameter_count:,} weights"


@dataclass
class Hypermodel:
    """The model source of a spec that names the user's own code. Only a trainer can build its models."""

    compiled: Compiled
    is_code: bool = True

    def training(self, params: Params) -> dict[str, Any]:
        return dict(fill(self.compiled.training, params))

    def blueprint(self, params: Params) -> None:
        return None

    def size(self, params: Params, measure: Measure) -> ModelSize | None:
        return measure(params)

    def fix(self, document: dict[str, Any], params: Params) -> None:
        """Changes nothing, since a hypermodel's parameters are not written in the spec."""

    def pretrained_weights(self, params: Params) -> list[str]:
        return []

    def describe(self, params: Params, parameter_count: int) -> str:
        return f"your own model, with {parameter_count:,} weights"


def preparation_at(compiled: Compiled, params: Params) -> Preparation:
    """The point's `training.preparation`."""
    written = compiled.training.get("preparation")
    if written is None:
        return _AS_PACKED
    return validate(Preparation, fill(written, params), "training.preparation")


def source_of(spec: SearchSpec, info: DatasetInfo, compiled: Compiled) -> ModelSource:
    """The model source of a spec that has no backbones."""
    if spec.model and spec.model.hypermodel:
        return Hypermodel(compiled)
    return Layers(spec, info, compiled)
