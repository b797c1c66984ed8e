"""`model: {layers: [...]}`: the Keras model of a blueprint."""

from dataclasses import dataclass
from typing import Any

import keras

from cnntune.spec.base import Params
from cnntune.spec.footprint import ModelSize
from cnntune.spec.network.blueprint import Blueprint, Layer, Residual
from cnntune.spec.plan import SearchPlan
from cnntune.worker.contract import Arrays
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.weights import seeded
from cnntune.worker.training.tasks import task_for


@dataclass
class LayersSource:
    """The source of models that the spec describes layer by layer."""

    plan: SearchPlan

    def size(self, params: Params) -> ModelSize:
        return ModelSize.of(self.plan.blueprint(params))

    def build(self, params: Params, seed: int, stored: Arrays | None = None) -> Network:
        with seeded(seed):
            return Network(build_model(self.plan.blueprint(params)), task_for(self.plan.info))


def build_model(blueprint: Blueprint) -> keras.Model:
    inputs = keras.Input(blueprint.input_shape, name="input")
    return keras.Model(inputs, _stack(blueprint.layers, inputs), name="network")


def _stack(layers: tuple[Layer | Residual, ...], x: Any) -> Any:
    for layer in layers:
        name = layer.name.replace("/", "_")
        if isinstance(layer, Residual):
            x = keras.layers.Add(name=name)([_stack(layer.body, x), _stack(layer.shortcut, x)])
        else:
            arguments = dict(layer.arguments)
            if layer.type.startswith("AveragePooling"):
                # Keras gives max pooling this default, but not average pooling.
                arguments.setdefault("pool_size", 2)
            x = getattr(keras.layers, layer.type)(name=name, **arguments)(x)
    return x
