"""Writes a tuner's settings, and the arguments of its `search`, as sections of a spec."""

import math
from collections.abc import Callable
from typing import Any

import keras
import keras_tuner
from keras_tuner.engine import hyperparameters as hp_types

from cnntune.cli.tuning.stand_in.call import SearchCall
from cnntune.spec.errors import InputError
from cnntune.spec.objectives import direction_of


def training_section(
    call: SearchCall, dataset: dict[str, Any], write: Callable[[Any, str], str], *, has_repeats: bool
) -> dict[str, Any]:
    """The `training` section for a hypermodel without its own `fit`. `write` sends a function to the workers."""
    section: dict[str, Any] = {"epochs": call.arguments.get("epochs", 1)}
    if weights := call.arguments.get("class_weight"):
        if "class_count" not in dataset:
            raise InputError("This needs one class for each sample.", "class_weight")
        section["class_weights"] = {str(int(number)): float(weight) for number, weight in weights.items()}
    callbacks = keras.tree.flatten(call.arguments.get("callbacks") or [])
    # Our own early stopping is part of a checkpoint, so trials can still be paused and run on the fast engine.
    if len(callbacks) == 1 and not has_repeats and (stopping := _early_stopping(callbacks[0])):
        section["early_stopping"] = stopping
    elif callbacks:
        section["callbacks"] = write(lambda: callbacks, "callbacks")
    return section


def _early_stopping(callback: Any) -> dict[str, Any] | None:
    """The `training.early_stopping` that does just what the callback does, if there is one."""
    if type(callback) is not keras.callbacks.EarlyStopping or callback.baseline is not None:
        return None
    is_always_logged = callback.monitor.removeprefix("val_") == "loss" or callback.monitor == "val_accuracy"
    if not is_always_logged or callback.mode not in ("auto", direction_of(callback.monitor)):
        return None
    settings = {"monitor": callback.monitor, "start_from_epoch": callback.start_from_epoch}
    return settings | {"patience": max(callback.patience, 1), "min_delta": abs(float(callback.min_delta))}


def parameters_section(space: keras_tuner.HyperParameters) -> dict[str, Any]:
    """`model.parameters`, from the tuner's `hyperparameters`."""
    return {each.name: _searched(each) for each in space.space}


def _searched(hp: Any) -> Any:
    if isinstance(hp, hp_types.Fixed):
        return hp.value
    if isinstance(hp, hp_types.Boolean):
        return {"values": [False, True]}
    is_range = isinstance(hp, hp_types.Int | hp_types.Float)
    if not is_range or hp.sampling == "reverse_log":
        return {"values": list(hp.values)}
    section = {"min": hp.min_value, "max": hp.max_value, "log": hp.sampling == "log"}
    if hp.step:
        section["step"] = hp.step
    return section


def hyperband_points(max_epochs: int, factor: float) -> int:
    """How many points one iteration of KerasTuner's Hyperband starts. Its other trials train those further."""
    # The small addition keeps rounding from putting the logarithm of an exact power just below its whole number.
    brackets = int(math.log(max_epochs, factor) + 1e-9) + 1
    finalists = math.ceil(1 + math.log(max_epochs, factor))
    return sum(math.ceil(finalists / (bracket + 1) * factor**bracket) for bracket in range(brackets))
