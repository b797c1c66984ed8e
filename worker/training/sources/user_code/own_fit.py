"""Calls the `fit` of a user's HyperModel, with the data in the form that its signature asks for."""

import inspect
import re
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import keras
import keras_tuner
import tensorflow as tf

from cnntune.spec.base import Shape
from cnntune.spec.errors import InputError
from cnntune.worker.training.sources.compilation import LabelForm
from cnntune.worker.training.sources.user_code.parameters import FIELD
from cnntune.worker.training.tasks.base import Array

Pair = tuple[Array, Array]
"""Samples and their labels."""

_SCRIPT_DATA = re.compile(r"[xy]_?(train|val|valid)|(train|val|valid)_?[xy]", re.IGNORECASE)
"""What scripts call their arrays: `x_train`, `valY` and the like."""


@dataclass
class OwnFit:
    """The `fit` method of a user's HyperModel, and what a rehearsal has found out about how to call it."""

    hypermodel: keras_tuner.HyperModel
    arguments: dict[str, Any]
    """From `model.arguments`."""
    form: LabelForm = "numbers"
    """The form in which `fit` wants its labels."""
    withheld: set[str] = field(default_factory=set)
    """Keywords that `fit` itself passes to `model.fit`. In its `**kwargs` too, they would arrive there twice."""
    front: tuple[keras.Layer, ...] = ()
    """The layers that samples go through before `fit` gets them."""
    prepared_shape: Shape | None = None
    """The shape that `fit` gives a sample, if it does more to samples than to scale and reshape them."""

    def __call__(
        self,
        hp: Any,
        model: keras.Model,
        train: Pair,
        validation: Pair,
        *,
        epochs: int,
        batch_size: int,
        callbacks: Any,
    ) -> Any:
        fit = self.hypermodel.fit
        parameters = list(inspect.signature(fit).parameters.values())[2:]  # After `hp` and `model`.
        kinds = {each.kind for each in parameters}
        names = [each.name for each in parameters]

        # `fit` gets each keyword that it names, and in its `**kwargs` the general ones too.
        general = {"validation_data": validation, "callbacks": callbacks, "epochs": epochs}
        offered = general | {"batch_size": batch_size, "verbose": 0} | self.arguments
        keywords = {name: value for name, value in offered.items() if name in names}
        if inspect.Parameter.VAR_KEYWORD in kinds:
            keywords = {name: value for name, value in general.items() if name not in self.withheld} | keywords

        # The arguments that are left must be for the data.
        data_names = [
            each.name
            for each in parameters
            if each.name not in offered
            and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            and (each.default is each.empty or each.name in ("x", "y"))
        ]
        data = _data_arguments(data_names, train, validation, batch_size)
        if len(data) == 1 and "validation_data" in keywords:
            # The training data is a tf.data.Dataset, so the validation data is one too.
            keywords["validation_data"] = _batched(validation, batch_size)
        elif any(map(_is_for_validation, data)) and "validation_data" not in names:
            keywords.pop("validation_data", None)

        with ExitStack() as stack:
            _lend_data(stack, fit, train, validation)
            if not data and inspect.Parameter.VAR_POSITIONAL in kinds:
                return fit(hp, model, *train, **keywords)
            if not data and inspect.Parameter.VAR_KEYWORD in kinds:
                data = {"x": train[0], "y": train[1]}
            return fit(hp, model, **data, **keywords)


def has_own_fit(hypermodel: keras_tuner.HyperModel) -> bool:
    return getattr(hypermodel.fit, "__func__", None) is not keras_tuner.HyperModel.fit


def _is_for_validation(name: str) -> bool:
    return "val" in name or "test" in name


def _data_arguments(names: list[str], train: Pair, validation: Pair, batch_size: int) -> dict[str, Any]:
    """The data for these arguments of `fit`: a tf.data.Dataset for each side, or else arrays of samples and labels."""
    if len(names) == 1 or (len(names) == 2 and _is_for_validation(names[1])):
        sets = (_batched(train, batch_size, shuffled=True), _batched(validation, batch_size))
        return dict(zip(names, sets, strict=False))
    if len(names) in (0, 2, 4):
        # Both `x_train, y_train, x_val, y_val` and `x_train, x_val, y_train, y_val` are common.
        by_side = sorted(names, key=_is_for_validation)
        return dict(zip(by_side, (*train, *validation), strict=False))
    raise InputError(
        f"Its `fit` needs {', '.join(names)}, and it is not clear which are the data. "
        "Give the others under `model.arguments`.",
        FIELD,
    )


def _batched(pair: Pair, batch_size: int, *, shuffled: bool = False) -> tf.data.Dataset:
    samples = tf.data.Dataset.from_tensor_slices(pair)
    if shuffled:
        samples = samples.shuffle(len(pair[0]))
    return samples.batch(batch_size)


def _lend_data(stack: ExitStack, fit: Callable[..., Any], train: Pair, validation: Pair) -> None:
    """Sets the script's global `x_train` and the like to the search's data, until `stack` closes.

    A `fit` that reads them would otherwise train on samples that the spec holds out.
    """
    script_globals = getattr(fit, "__globals__", {})
    for name in script_globals.keys() & set(fit.__code__.co_names):
        if _SCRIPT_DATA.fullmatch(name):
            samples, labels = train if "train" in name.lower() else validation
            stack.callback(script_globals.__setitem__, name, script_globals[name])
            script_globals[name] = samples if "x" in name.lower() else labels
