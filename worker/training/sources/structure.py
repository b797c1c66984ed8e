"""What a Keras model is made of, and how much work and memory that takes."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import keras

from cnntune.spec.footprint import ModelSize

_TRANSPOSED = (keras.layers.Conv1DTranspose, keras.layers.Conv2DTranspose, keras.layers.Conv3DTranspose)


def leaves(model: keras.Model) -> Iterator[keras.Layer]:
    """Its layers in order, with those of nested models in their place."""
    for layer in model.layers:
        yield from leaves(layer) if isinstance(layer, keras.Model) else (layer,)


def parts(layer: keras.Layer) -> list[keras.Layer]:
    """Every layer inside it, at any depth, once."""
    found: dict[int, keras.Layer] = {}
    waiting = [layer]
    while waiting:
        for part in inner_layers(waiting.pop()):
            if id(part) not in found:
                found[id(part)] = part
                waiting.append(part)
    return list(found.values())


def inner_layers(layer: keras.Layer) -> list[keras.Layer]:
    return list(layer.layers) if isinstance(layer, keras.Model) else attributes(layer, keras.Layer)


def attributes(holder: object, kind: Any) -> list[Any]:
    """Its attributes of one kind, those in lists and dictionaries too."""
    found, waiting = {}, list(vars(holder).values())
    for value in waiting:
        if isinstance(value, list | tuple | dict):
            waiting.extend(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, kind) and value is not holder:
            found[id(value)] = value
    return list(found.values())


def is_stock(thing: Any) -> bool:
    """Whether a class or a function is Keras' own."""
    return str(getattr(thing, "__module__", "")).startswith("keras.")


def is_graph(model: keras.Model) -> bool:
    """Whether it is a functional or Sequential model that only calls its layers, as they were connected."""
    return is_stock(type(model).call) and bool(getattr(model, "outputs", None))


def input_shape(layer: keras.Layer) -> tuple[Any, ...] | None:
    """That which it was built for, if it has one input."""
    shape = (layer.get_build_config() or {}).get("input_shape")
    return tuple(shape) if shape and all(size is None or isinstance(size, int) for size in shape) else None


def count_flops(model: keras.Model) -> int:
    """Two for each multiply-add of a convolution or a Dense layer, as for a spec's layers."""
    return sum(_flops(layer) for layer in parts(model))


def size_of(model: keras.Model) -> ModelSize:
    inner = parts(model)
    shapes = [shape[1:] for layer in inner if _has_kernel(layer) for shape in _output_shapes(layer)]
    channels = sum(shape[-1] or 1 for shape in shapes)
    values = sum(math.prod(size or 1 for size in shape) for shape in shapes)
    return ModelSize(model.count_params(), count_flops(model), channels, values, layers=len(inner))


def activation_sizes(model: keras.Model, sample_shape: tuple[int, ...]) -> list[int]:
    """How many values the input and each layer's output hold for one sample."""
    shapes = [shape[1:] for layer in parts(model) for shape in _output_shapes(layer)]
    return [math.prod(size or 1 for size in shape) for shape in (sample_shape, *shapes)]


def _output_shapes(layer: keras.Layer) -> list[tuple[Any, ...]]:
    if isinstance(layer, keras.Model):
        return []
    with suppress(AttributeError, ValueError):
        return [tensor.shape for tensor in keras.tree.flatten(layer.output)]
    # In a subclassed model, a layer knows only what it was built for.
    shape = input_shape(layer)
    return [] if shape is None else [layer.compute_output_shape(shape) if _has_kernel(layer) else shape]


def _has_kernel(layer: keras.Layer) -> bool:
    is_kind = isinstance(layer, keras.layers.Dense) or hasattr(layer, "kernel_size")
    return is_kind and not inner_layers(layer) and any(is_stock(kind) for kind in type(layer).__mro__[:2])


def _flops(layer: keras.Layer) -> int:
    shape = input_shape(layer)
    if shape is None or not _has_kernel(layer):
        return 0
    try:
        # A transposed convolution applies its kernel once for each position of its input.
        positions = (shape if isinstance(layer, _TRANSPOSED) else layer.compute_output_shape(shape))[1:-1]
    except NotImplementedError:
        return 0
    weights = sum(math.prod(weight.shape) for weight in layer.weights if "kernel" in weight.name)
    return 2 * math.prod(size or 1 for size in positions) * weights
