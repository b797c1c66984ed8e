"""A call of `search`: which of its arguments are the data, and what the others mean."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import keras
import numpy as np

from cnntune.client.arrays import is_stream
from cnntune.spec.errors import InputError

Side = Literal["train", "val"]
Part = Literal["x", "y", "pair", "batches"]
"""What an argument holds: samples, labels, a pair of both, or batches of both."""

_FIT_ORDER = tuple(inspect.signature(keras.Model.fit).parameters)[1:]
_ONLY_DEFAULTS = {
    "sample_weight": (None, "Weigh classes with `class_weight`, or repeat samples."),
    "initial_epoch": (0, "Every trial starts at its first epoch."),
    "validation_freq": (1, "Trials are compared after every epoch."),
}
"""Arguments of `fit` of which cnntune honours only the default, each with that default and with advice."""
_FEWEST_LISTED_SAMPLES = 8
"""A shorter list of arrays is taken for a model's several inputs, and not for a list of samples."""


class DataPlaceholder(NamedTuple):
    """Stands for some of the data among the arguments."""

    side: Side
    part: Part


@dataclass
class SearchCall:
    """The arguments of `Tuner.search`, with the data taken out of them."""

    arguments: dict[str, Any]
    """By name, with a `DataPlaceholder` in place of each piece of data."""
    positional: tuple[str, ...]
    """The names of the arguments that were given by position."""
    data: dict[DataPlaceholder, Any]

    @classmethod
    def of(cls, args: tuple[Any, ...], kwargs: dict[str, Any], own_fit: Callable[..., Any] | None) -> "SearchCall":
        """Reads a call. `own_fit` is the hypermodel's own `fit`, if it has one, which may take any arguments."""
        order = _FIT_ORDER
        if own_fit:
            order = _positional_names(own_fit)
        if len(args) > len(order):
            raise InputError(f"`search` takes at most {len(order)} arguments without a name.")
        call = cls(dict(zip(order, args, strict=False)) | kwargs, order[: len(args)], {})
        call._refuse_what_cannot_be_honoured(is_keras_fit=own_fit is None)
        call._find_data()
        call._split_off_validation()
        return call

    def side(self, side: Side) -> Any:
        """One side's data: a pair of arrays, batches, or None."""
        if DataPlaceholder(side, "x") in self.data:
            return self.data[DataPlaceholder(side, "x")], self.data[DataPlaceholder(side, "y")]
        return self.data.get(DataPlaceholder(side, "pair"), self.data.get(DataPlaceholder(side, "batches")))

    def _refuse_what_cannot_be_honoured(self, *, is_keras_fit: bool) -> None:
        for name, value in self.arguments.items():
            if is_keras_fit and name not in _FIT_ORDER:
                raise InputError("`model.fit` has no such argument. Remove it.", name)
            if name not in _ONLY_DEFAULTS:
                continue
            default, mend = _ONLY_DEFAULTS[name]
            if value is not default and not (np.isscalar(value) and value == default):
                raise InputError(f"cnntune cannot honour this. {mend}", name)
        if is_keras_fit and not self.arguments.get("shuffle", True) and not is_stream(self.arguments.get("x")):
            raise InputError("cnntune shuffles the samples in every epoch. Remove this.", "shuffle")

    def _find_data(self) -> None:
        """Moves each argument that is data into `data`, and leaves a placeholder."""
        for name, value in self.arguments.items():
            part = _part_of(name, value)
            if part is None:
                continue
            placeholder = self._placeholder_for(name, part)
            if placeholder in self.data:
                raise InputError("It is not clear which data this is. Call it x, y or validation_data.", name)
            if placeholder.part != "batches":
                value = _arrays(name, value, placeholder.part)
            self.data[placeholder] = value
            self.arguments[name] = placeholder
        for side in ("train", "val"):
            parts = {placeholder.part for placeholder in self.data if placeholder.side == side}
            if parts not in ({"x", "y"}, {"pair"}, {"batches"}) and (parts or side == "train"):
                raise InputError("Give samples and their labels: as arrays `x` and `y`, or as batches of both.", "x")

    def _placeholder_for(self, name: str, part: Part) -> DataPlaceholder:
        """Guesses an argument's side from its name and from the arguments before it."""
        side: Side = "train"
        if re.search("val|test", name):
            side = "val"
        # An array that follows a side's samples holds their labels, unless its name says otherwise.
        if part == "x" and DataPlaceholder(side, "x") in self.data and not name.startswith("x"):
            part = "y"
        if DataPlaceholder("train", part) in self.data:
            side = "val"
        return DataPlaceholder(side, part)

    def _split_off_validation(self) -> None:
        """Applies `validation_split` as Keras does: it takes the last samples, before any shuffling."""
        share = self.arguments.pop("validation_split", 0)
        if not share or self.side("val") is not None:
            return
        if DataPlaceholder("train", "x") not in self.data:
            raise InputError("This is for arrays. Give `validation_data`.", "validation_split")
        x, y = self.side("train")
        cut = int(len(x) * (1 - share))
        self.data = {
            DataPlaceholder("train", "x"): x[:cut],
            DataPlaceholder("train", "y"): y[:cut],
            DataPlaceholder("val", "pair"): (x[cut:], y[cut:]),
        }
        self.arguments["validation_data"] = DataPlaceholder("val", "pair")


def _positional_names(fit: Callable[..., Any]) -> tuple[str, ...]:
    """The names of a `fit`'s arguments after `hp` and the model. Its `*args` are taken for those of `model.fit`."""
    parameters = list(inspect.signature(fit).parameters.values())[2:]
    own = tuple(each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD)
    return (*own, *(name for name in _FIT_ORDER[len(own) :] if name not in own))


def _part_of(name: str, value: Any) -> Part | None:
    """Which part of the data an argument holds, or None if it is not data."""
    if value is None or name in ("callbacks", "class_weight"):
        return None
    if isinstance(value, Mapping) and name in ("x", "y"):
        raise _several_inputs_error(name)
    if name == "validation_data" and isinstance(value, tuple | list):
        return "pair"
    is_array = hasattr(value, "__array__") and np.ndim(value) > 0
    if name == "y" or is_array or (name == "x" and isinstance(value, list)):
        if re.search("(^|_)y(_|$)|label|target", name.lower()):
            return "y"
        return "x"
    if isinstance(value, tuple) and len(value) == 2 and hasattr(value[0], "__array__"):
        return "pair"
    if is_stream(value) and not isinstance(value, list | set):
        return "batches"
    return None


def _arrays(name: str, value: Any, part: Part) -> Any:
    if part != "pair":
        # Keras takes a list of one array as the one input.
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        is_short_list = isinstance(value, list) and len(value) < _FEWEST_LISTED_SAMPLES
        if is_short_list and hasattr(value[0], "__array__") and np.ndim(value[0]):
            raise _several_inputs_error(name)
        return np.asarray(value)
    if len(value) != 2:
        raise InputError("cnntune cannot honour sample weights. Give (x, y).", name)
    return tuple(_arrays(name, each, "x") for each in value)


def _several_inputs_error(name: str) -> InputError:
    return InputError("cnntune trains models with one input and one output. Give one array.", name)
