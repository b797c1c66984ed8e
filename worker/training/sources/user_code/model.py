"""Holds a user's Keras model against the data set."""

import math
from typing import Any

import keras
import tensorflow as tf

from cnntune.spec.base import Shape
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.worker.training.sources.structure import input_shape, parts
from cnntune.worker.training.sources.user_code.parameters import FIELD


def check_kind(model: Any, reference: str) -> None:
    if not isinstance(model, keras.Model):
        raise InputError(f"{reference} must return a Keras model, but returns {type(model).__name__}.", FIELD)
    inputs, outputs = (len(getattr(model, end, None) or [0]) for end in ("inputs", "outputs"))
    if (inputs, outputs) != (1, 1):
        raise InputError(
            f"{reference} builds a model with {inputs} inputs and {outputs} outputs. It needs one of each.", FIELD
        )


def shape_for(model: keras.Model, shape: Shape) -> Shape | None:
    """What samples are reshaped to for it: with or without a channel axis of 1, or flat. None if nothing fits."""
    if not getattr(model, "inputs", None):
        return shape
    declared = model.inputs[0].shape[1:]
    for option in (shape, (*shape, 1), shape[:-1] if shape[-1] == 1 else shape, (math.prod(shape),)):
        if len(declared) == len(option) and all(a in (None, b) for a, b in zip(declared, option, strict=True)):
            return option
    return None


def wrong_shape(model: keras.Model, shape: Shape, reference: str) -> InputError:
    declared = tuple(model.inputs[0].shape[1:])
    mend = f"Start the model with `keras.Input({shape})`"
    if len(declared) == len(shape) == 3 and None not in declared:
        options = [f"`dataset.image_size: {list(declared[:2])}`"] if declared[:2] != shape[:2] else []
        if declared[2] != shape[2] and declared[2] in (1, 3):
            options.append(f"`dataset.color: {'rgb' if declared[2] == 3 else 'grayscale'}`")
        mend += f", or set {' and '.join(options)}" if options else ""
    return InputError(
        f"{reference} takes input of shape {declared}, but the samples have shape {shape}. {mend}.", FIELD
    )


def build_for(model: keras.Model, shape: Shape, info: DatasetInfo, reference: str) -> None:
    """Makes its weights, and checks what comes out."""
    if isinstance(model, keras.Sequential) and not model.built:
        model.build((None, *shape))
    # A Sequential swallows the error of a layer that cannot take its input. Calling it brings that out.
    output = model.outputs[0] if getattr(model, "outputs", None) else model(tf.zeros([2, *shape]), training=False)
    for layer in parts(model):
        if 0 in (input_shape(layer) or ()):
            raise ValueError(f"Nothing is left of the input by layer {layer.name}.")
    if not hasattr(output, "shape"):
        raise InputError(f"The model of {reference} gives a {type(output).__name__}. It needs one output.", FIELD)
    _check_output(tuple(output.shape[1:]), info, reference)


def _check_output(shape: tuple[int, ...], info: DatasetInfo, reference: str) -> None:
    if shape == (info.outputs,) or (shape == (1,) and info.outputs == 2 and info.rules.is_exclusive):
        return
    needed = f"{info.outputs} {info.rules.outputs}"
    if len(shape) == 1:
        fault = f"has {shape[0]} outputs, but the data set has {needed}. Give its last layer {info.outputs} units"
    else:
        fault = f"gives output of shape {shape}, but the data set has {needed}. Flatten or pool before its last layer"
    raise InputError(f"The model of {reference} {fault}.", FIELD)
