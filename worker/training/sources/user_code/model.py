"""Holds a user's Keras model against the data set, and counts its work."""

import math
from collections.abc import Iterator
from typing import Any

import keras

from cnntune.spec.base import Shape
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.worker.training.sources.building import compiled_metrics
from cnntune.worker.training.sources.user_code.parameters import FIELD

_TRANSPOSED = (keras.layers.Conv1DTranspose, keras.layers.Conv2DTranspose, keras.layers.Conv3DTranspose)


def fit_to_data(model: Any, info: DatasetInfo, reference: str) -> keras.Model:
    """The same layers as a built model whose input has the data set's shape."""
    _check_kind(model, reference)
    declared = _declared_shape(model, reference)
    if declared is None:
        model = _rebuilt(model, info.shape, None)
    elif not _matches(declared, info.shape):
        model = _rebuilt(model, info.shape, _with_channel_adapted(declared, info, reference))
    _check_not_empty(model)
    _check_output(model, info, reference)
    return model


def count_flops(model: keras.Model) -> int:
    """Two for each multiply-add of a convolution or a Dense layer, as for a spec's layers."""
    return sum(_flops(layer) for layer in _leaves(model))


def _check_kind(model: Any, reference: str) -> None:
    if not isinstance(model, keras.Model):
        raise InputError(f"{reference} must return a Keras model, but returns {type(model).__name__}.", FIELD)
    if type(model).train_step is not keras.Model.train_step:
        raise InputError(
            f"{reference} returns a model with its own `train_step`, which would never run: cnntune has its own "
            "training loop. Express it as a loss, or remove it.",
            FIELD,
        )


def _declared_shape(model: keras.Model, reference: str) -> tuple[int | None, ...] | None:
    try:
        inputs, outputs = model.inputs, model.outputs
    except (AttributeError, ValueError):
        return None
    if len(inputs) != 1 or len(outputs) != 1:
        raise InputError(
            f"{reference} builds a model with {len(inputs)} inputs and {len(outputs)} outputs. It needs one of each.",
            FIELD,
        )
    return tuple(inputs[0].shape[1:])


def _matches(declared: tuple[int | None, ...], shape: Shape) -> bool:
    return len(declared) == len(shape) and all(a in (None, b) for a, b in zip(declared, shape, strict=True))


def _with_channel_adapted(declared: tuple[int | None, ...], info: DatasetInfo, reference: str) -> Shape:
    for shape in ((*info.shape, 1), info.shape[:-1] if info.shape[-1] == 1 else info.shape):
        if _matches(declared, shape):
            return shape
    mend = f"Start the model with `keras.Input({info.shape})`"
    if declared == (math.prod(info.shape),):
        mend += " and a `Flatten()`"
    elif len(declared) == len(info.shape) == 3 and declared[2] == info.shape[2] and None not in declared:
        mend += f", or set `dataset.image_size: {list(declared[:2])}`"
    raise InputError(
        f"{reference} takes input of shape {declared}, but the samples have shape {info.shape}. {mend}.", FIELD
    )


def _rebuilt(model: keras.Model, shape: Shape, inner_shape: Shape | None) -> keras.Model:
    reshape = [keras.layers.Reshape(inner_shape, name="channel_axis")] if inner_shape else []
    layers = model.layers if isinstance(model, keras.Sequential) else [model]
    inputs = outputs = keras.Input(shape)
    # Layer by layer, because a Sequential swallows the error of a layer that cannot take its input.
    for layer in (*reshape, *layers):
        outputs = layer(outputs)
    rebuilt = keras.Model(inputs, outputs)
    if model.compiled:
        rebuilt.compile(optimizer=model.optimizer, loss=model.loss, metrics=compiled_metrics(model))
    return rebuilt


def _check_not_empty(model: keras.Model) -> None:
    for layer in _leaves(model):
        if 0 in (_input_shape(layer) or ()):
            raise ValueError(f"Nothing is left of the input by layer {layer.name}.")


def _check_output(model: keras.Model, info: DatasetInfo, reference: str) -> None:
    shape = tuple(model.outputs[0].shape[1:])
    is_binary = info.task == "classification" and info.outputs == 2
    if len(model.outputs) == 1 and (shape == (info.outputs,) or (is_binary and shape == (1,))):
        return
    needed = f"{info.outputs} {'classes' if info.task == 'classification' else 'targets'}"
    if len(shape) == 1:
        fault = f"has {shape[0]} outputs, but the data set has {needed}. Give its last layer {info.outputs} units"
    else:
        fault = f"gives output of shape {shape}, but the data set has {needed}. Flatten or pool before its last layer"
    raise InputError(f"The model of {reference} {fault}.", FIELD)


def _leaves(model: keras.Model) -> Iterator[keras.Layer]:
    yield from model._flatten_layers(include_self=False)


def _input_shape(layer: keras.Layer) -> tuple[Any, ...] | None:
    shape = (layer.get_build_config() or {}).get("input_shape")
    return tuple(shape) if shape else None


def _flops(layer: keras.Layer) -> int:
    kernels = [
        weight for weight in layer._trainable_variables + layer._non_trainable_variables if "kernel" in weight.name
    ]
    shape = _input_shape(layer)
    if not kernels or shape is None or not (isinstance(layer, keras.layers.Dense) or hasattr(layer, "kernel_size")):
        return 0
    # A transposed convolution applies its kernel once for each position of its input.
    positions = (shape if isinstance(layer, _TRANSPOSED) else layer.compute_output_shape(shape))[1:-1]
    return 2 * math.prod(size or 1 for size in positions) * sum(math.prod(kernel.shape) for kernel in kernels)
