"""What a Keras model is made of, and how much work and memory that takes."""

import math
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import keras

from cnntune.spec.footprint import ModelSize

_TRANSPOSED = (keras.layers.Conv1DTranspose, keras.layers.Conv2DTranspose, keras.layers.Conv3DTranspose)


def leaves(model: keras.Model) -> Iterator[keras.Layer]:
    """The model's layers in order, with each nested model replaced by its own layers."""
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from leaves(layer)
        else:
            yield layer


def parts(layer: keras.Layer) -> list[keras.Layer]:
    """Every layer inside this one, at any depth, each listed once."""
    found: dict[int, keras.Layer] = {}
    waiting = [layer]
    while waiting:
        for part in inner_layers(waiting.pop()):
            if id(part) not in found:
                found[id(part)] = part
                waiting.append(part)
    return list(found.values())


def inner_layers(layer: keras.Layer) -> list[keras.Layer]:
    """The layers directly inside this one."""
    if isinstance(layer, keras.Model):
        return list(layer.layers)
    return attributes(layer, keras.Layer)


def attributes(holder: object, kind: Any) -> list[Any]:
    """The holder's attributes that are instances of `kind`, including those inside lists and dictionaries."""
    found = {}
    waiting = deque(vars(holder).values())
    while waiting:
        value = waiting.popleft()
        if isinstance(value, dict):
            waiting.extend(value.values())
        elif isinstance(value, list | tuple):
            waiting.extend(value)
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
    """The input shape that the layer was built for. None if it has several inputs, or is not built."""
    shape = (layer.get_build_config() or {}).get("input_shape")
    if shape and all(size is None or isinstance(size, int) for size in shape):
        return tuple(shape)
    return None


def count_flops(model: keras.Model) -> int:
    """One sample's FLOPs: two for each multiply-add of a convolution or a Dense layer, as for a spec's layers."""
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
    if shape is None:
        return []
    if _has_kernel(layer):
        return [layer.compute_output_shape(shape)]
    return [shape]


def _has_kernel(layer: keras.Layer) -> bool:
    """Whether it is one of Keras' convolutions or its Dense layer, or a direct subclass with no layers inside."""
    is_dense_or_convolution = isinstance(layer, keras.layers.Dense) or hasattr(layer, "kernel_size")
    class_and_parent = type(layer).__mro__[:2]
    return is_dense_or_convolution and not inner_layers(layer) and any(map(is_stock, class_and_parent))


def _flops(layer: keras.Layer) -> int:
    shape = input_shape(layer)
    if shape is None or not _has_kernel(layer):
        return 0
    # A kernel is applied once for each position of the output or, in a transposed convolution, of the input.
    if not isinstance(layer, _TRANSPOSED):
        try:
            shape = layer.compute_output_shape(shape)
        except NotImplementedError:
            return 0
    positions = math.prod(size or 1 for size in shape[1:-1])
    weights = sum(math.prod(weight.shape) for weight in layer.weights if "kernel" in weight.name)
    return 2 * positions * weights
