"""Checks a user's Keras model against the data set: the shape that it takes, and the outputs that it gives."""

import math
from typing import Any

import keras
import tensorflow as tf

from cnntune.spec.base import Shape
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.worker.training.sources.structure import input_shape, parts
from cnntune.worker.training.sources.user_code.parameters import FIELD

_COLOR_BY_CHANNELS = {1: "grayscale", 3: "rgb"}


def check_kind(model: Any, reference: str) -> None:
    """Raises InputError unless `model` is a Keras model with one input and one output."""
    if not isinstance(model, keras.Model):
        raise InputError(f"{reference} must return a Keras model, but returns {type(model).__name__}.", FIELD)
    # A subclassed or unbuilt model lists neither, and is taken to have one of each.
    inputs = len(getattr(model, "inputs", None) or ()) or 1
    outputs = len(getattr(model, "outputs", None) or ()) or 1
    if (inputs, outputs) != (1, 1):
        raise InputError(
            f"{reference} builds a model with {inputs} inputs and {outputs} outputs. It needs one of each.", FIELD
        )


def shape_for(model: keras.Model, shape: Shape) -> Shape | None:
    """The shape that samples need for the model: their own, with or without a channel axis of 1, or flat.

    None if none of those fits.
    """
    if not getattr(model, "inputs", None):
        return shape
    declared = model.inputs[0].shape[1:]
    options = [shape, (*shape, 1)]
    if shape[-1] == 1:
        options.append(shape[:-1])
    options.append((math.prod(shape),))
    for option in options:
        if len(declared) == len(option) and all(a in (None, b) for a, b in zip(declared, option, strict=True)):
            return option
    return None


def wrong_shape(model: keras.Model, shape: Shape, reference: str) -> InputError:
    """The error for a model that cannot take samples of this shape, with the ways to mend it."""
    declared = tuple(model.inputs[0].shape[1:])
    mend = f"Start the model with `keras.Input({shape})`"
    if len(declared) == len(shape) == 3 and None not in declared:
        options = []
        if declared[:2] != shape[:2]:
            options.append(f"`dataset.image_size: {list(declared[:2])}`")
        if declared[2] != shape[2] and declared[2] in _COLOR_BY_CHANNELS:
            options.append(f"`dataset.color: {_COLOR_BY_CHANNELS[declared[2]]}`")
        if options:
            mend += f", or set {' and '.join(options)}"
    return InputError(
        f"{reference} takes input of shape {declared}, but the samples have shape {shape}. {mend}.", FIELD
    )


def build_for(model: keras.Model, shape: Shape, info: DatasetInfo, reference: str) -> None:
    """Builds the model's weights for samples of `shape`, and checks its output against the data set."""
    if isinstance(model, keras.Sequential) and not model.built:
        model.build((None, *shape))
    output = _output_of(model, shape)
    for layer in parts(model):
        if 0 in (input_shape(layer) or ()):
            raise ValueError(f"Nothing is left of the input by layer {layer.name}.")
    if not hasattr(output, "shape"):
        raise InputError(f"The model of {reference} gives a {type(output).__name__}. It needs one output.", FIELD)
    _check_output(tuple(output.shape[1:]), info, reference)


def _output_of(model: keras.Model, shape: Shape) -> Any:
    if getattr(model, "outputs", None):
        return model.outputs[0]
    # A Sequential's `build` hides the error of a layer that cannot take its input. A call raises it.
    return model(tf.zeros([2, *shape]), training=False)


def _check_output(shape: tuple[int, ...], info: DatasetInfo, reference: str) -> None:
    if shape == (info.outputs,) or (shape == (1,) and info.outputs == 2 and info.rules.is_exclusive):
        return
    needed = f"{info.outputs} {info.rules.outputs}"
    if len(shape) == 1:
        fault = f"has {shape[0]} outputs, but the data set has {needed}. Give its last layer {info.outputs} units"
    else:
        fault = f"gives output of shape {shape}, but the data set has {needed}. Flatten or pool before its last layer"
    raise InputError(f"The model of {reference} {fault}.", FIELD)
