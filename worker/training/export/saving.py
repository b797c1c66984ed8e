"""Writes the winner as a plain Keras file."""

import warnings
from pathlib import Path

import keras
from keras import ops

from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.worker.training.engines.fast.losses import gives_probabilities
from cnntune.worker.training.export.frontend import raw_input
from cnntune.worker.training.sources.building import leaves


def save_model(model: keras.Model, info: DatasetInfo, path: Path) -> None:
    """This makes `model` forget how it was compiled."""
    raw, features = raw_input(info)
    ends_well = info.task != "classification" or _ends_in_softmax(model)
    if features is raw and ends_well and not model.compiled:
        exported = model
    else:
        output = model(features)
        exported = keras.Model(raw, output if ends_well else _probabilities(model, output), name="exported")
    for part in exported._flatten_layers():
        if isinstance(part, keras.Model) and part.compiled:
            _forget_compilation(part)
    # Keras insists on the suffix, and the caller's path may be a temporary one.
    draft = path.with_name(f"{path.name}.draft.keras")
    with warnings.catch_warnings(action="ignore"):
        exported.save(draft)
    draft.replace(path)


def _ends_in_softmax(model: keras.Model) -> bool:
    *_, last = leaves(model)
    return isinstance(last, keras.layers.Softmax) or getattr(last, "activation", None) is keras.activations.softmax


def _probabilities(model: keras.Model, output: keras.KerasTensor) -> keras.KerasTensor:
    is_probability = gives_probabilities(model)
    if output.shape[-1] == 1:
        second = output if is_probability else keras.layers.Activation("sigmoid")(output)
        return keras.layers.Concatenate()([keras.layers.Rescaling(-1.0, 1.0)(second), second])
    return output / ops.sum(output, axis=-1, keepdims=True) if is_probability else keras.layers.Softmax()(output)


def _forget_compilation(model: keras.Model) -> None:
    model._metrics.clear()
    model.compiled = False
    for name in ("optimizer", "loss", "_compile_loss", "_compile_metrics", "_loss_tracker", "_compile_config"):
        vars(model).pop(name, None)
