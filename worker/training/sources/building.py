"""Makes Keras models, and moves their weights in and out."""

import itertools
import math
import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import keras
import numpy as np
from keras.src.backend.common import global_state
from keras.src.random.seed_generator import GLOBAL_SEED_GENERATOR

from cnntune.spec.network.blueprint import Blueprint, Layer, Residual
from cnntune.spec.plan import SearchPlan
from cnntune.worker.contract import Arrays


def build_model(blueprint: Blueprint) -> keras.Model:
    inputs = keras.Input(blueprint.input_shape, name="input")
    return keras.Model(inputs, _stack(blueprint.layers, inputs), name="network")


def with_input_scaling(model: keras.Model, plan: SearchPlan) -> keras.Model:
    """A user's model behind the data set's scaling, compiled as it was."""
    scaling = plan.input_scaling(_scales_its_input(model))
    if scaling is None:
        return model
    inputs = keras.Input(plan.info.shape, name="unscaled_input")
    scaled = keras.Model(inputs, model(keras.layers.Rescaling(**scaling.model_dump(), name="input_scaling")(inputs)))
    if model.compiled:
        scaled.compile(optimizer=model.optimizer, loss=model.loss, metrics=compiled_metrics(model), jit_compile=False)
    return scaled


def _scales_its_input(model: keras.Model) -> bool:
    """Augmentation often comes first, and `Lambda(lambda x: x / 255)` is as common as `Rescaling`."""
    for layer in itertools.takewhile(lambda layer: not layer.trainable_weights, leaves(model)):
        if isinstance(layer, keras.layers.Rescaling | keras.layers.Normalization):
            return True
        if isinstance(layer, keras.layers.Lambda):
            with suppress(Exception):
                white = np.full((1, *layer.input.shape[1:]), 255, np.float32)
                if np.abs(layer.call(keras.ops.convert_to_tensor(white))).max() < 10:
                    return True
    return False


def compiled_metrics(model: keras.Model) -> list[Any]:
    compiled = getattr(model, "_compile_metrics", None)
    return keras.tree.flatten(compiled._user_metrics or []) if compiled else []


def leaves(model: keras.Model) -> Iterator[keras.Layer]:
    for layer in model.layers:
        yield from leaves(layer) if isinstance(layer, keras.Model) else (layer,)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Fixes the first weights. `keras.utils.set_random_seed` would also drop every compiled kernel."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed % 2**32)
    global_state.set_global_attribute(GLOBAL_SEED_GENERATOR, None)
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def weights_of(model: keras.Model) -> Arrays:
    return name_arrays("weight", [weight.numpy() for weight in model.weights])


def load_weights(model: keras.Model, weights: Arrays) -> None:
    model.set_weights(named_arrays("weight", weights))


def name_arrays(prefix: str, arrays: list[Any]) -> Arrays:
    return {f"{prefix}_{index}": np.asarray(array) for index, array in enumerate(arrays)}


def named_arrays(prefix: str, arrays: Arrays) -> list[Any]:
    count = sum(name.rpartition("_")[0] == prefix for name in arrays)
    return [arrays[f"{prefix}_{index}"] for index in range(count)]


def _stack(layers: tuple[Layer | Residual, ...], x: Any) -> Any:
    for layer in layers:
        name = layer.name.replace("/", "_")
        if isinstance(layer, Residual):
            x = keras.layers.Add(name=name)([_stack(layer.body, x), _stack(layer.shortcut, x)])
        else:
            # Keras gives max pooling this default, but not average pooling.
            defaults = {"pool_size": 2} if layer.type.startswith("AveragePooling") else {}
            x = getattr(keras.layers, layer.type)(name=name, **defaults | layer.arguments)(x)
    return x


def activation_sizes(model: keras.Model) -> list[int]:
    """How many values the input and each layer's output hold for one sample."""
    nodes = (node for layer in leaves(model) for node in layer._inbound_nodes[-1:])
    tensors = (*model.inputs, *(tensor for node in nodes for tensor in node.outputs))
    return [math.prod(size or 1 for size in tensor.shape[1:]) for tensor in tensors]
