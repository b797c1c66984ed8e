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

_SCRIPT_DATA = re.compile(
    r"(?P<what>[xy])_?(?P<side>train|val|valid)|(?P<before>train|val|valid)_?(?P<after>[xy])", re.I
)


@dataclass
class OwnFit:
    hypermodel: keras_tuner.HyperModel
    arguments: dict[str, Any]
    """From `model.arguments`."""
    form: LabelForm = "numbers"
    withheld: set[str] = field(default_factory=set)
    """Keywords that it passes to `model.fit` itself, and so must not also be given."""
    front: tuple[keras.Layer, ...] = ()
    """What samples go through before it gets them."""
    prepared_shape: Shape | None = None
    """Of what it makes of a sample, where that is more than scaling and reshaping."""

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
        parameters = list(inspect.signature(fit).parameters.values())[2:]
        kinds, names = {each.kind for each in parameters}, [each.name for each in parameters]
        general = {"validation_data": validation, "callbacks": callbacks, "epochs": epochs}
        offered = general | {"batch_size": batch_size, "verbose": 0} | self.arguments
        keywords = {name: value for name, value in offered.items() if name in names}
        if inspect.Parameter.VAR_KEYWORD in kinds:
            keywords = {name: value for name, value in general.items() if name not in self.withheld} | keywords
        unnamed = [
            each.name
            for each in parameters
            if each.name not in offered
            and each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            and (each.default is each.empty or each.name in ("x", "y"))
        ]
        data = _as_asked(unnamed, train, validation, batch_size)
        if len(data) == 1 and "validation_data" in keywords:
            keywords["validation_data"] = _batched(validation, batch_size)
        elif any(re.search("val|test", name) for name in data) and "validation_data" not in names:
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


def _as_asked(names: list[str], train: Pair, validation: Pair, batch_size: int) -> dict[str, Any]:
    if len(names) == 1 or (len(names) == 2 and re.search("val|test", names[1])):
        sets = (_batched(train, batch_size, shuffled=True), _batched(validation, batch_size))
        return dict(zip(names, sets, strict=False))
    if len(names) in (0, 2, 4):
        # Both `x_train, y_train, x_val, y_val` and `x_train, x_val, y_train, y_val` are common.
        by_side = sorted(names, key=lambda name: bool(re.search("val|test", name)))
        return dict(zip(by_side, (*train, *validation), strict=False))
    raise InputError(
        f"Its `fit` needs {', '.join(names)}, and it is not clear which are the data. "
        "Give the others under `model.arguments`.",
        FIELD,
    )


def _batched(pair: Pair, batch_size: int, *, shuffled: bool = False) -> tf.data.Dataset:
    samples = tf.data.Dataset.from_tensor_slices(pair)
    return (samples.shuffle(len(pair[0])) if shuffled else samples).batch(batch_size)


def _lend_data(stack: ExitStack, fit: Callable[..., Any], train: Pair, validation: Pair) -> None:
    """A `fit` that reads its script's `x_train` would train on samples that the spec holds out."""
    names = getattr(fit, "__globals__", {})
    for name in names.keys() & set(fit.__code__.co_names):
        if match := _SCRIPT_DATA.fullmatch(name):
            pair = train if (match["side"] or match["before"]).lower() == "train" else validation
            stack.callback(names.__setitem__, name, names[name])
            names[name] = pair["xy".index((match["what"] or match["after"]).lower())]
