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

_FIT_ORDER = tuple(inspect.signature(keras.Model.fit).parameters)[1:]
_ONLY_AS_BY_DEFAULT = {
    "sample_weight": (None, "Weigh classes with `class_weight`, or repeat samples."),
    "initial_epoch": (0, "Every trial starts at its first epoch."),
    "validation_freq": (1, "Trials are compared after every epoch."),
}


class DataPlaceholder(NamedTuple):
    """Stands for some of the data among the arguments."""

    side: Side
    part: Part


@dataclass
class SearchCall:
    arguments: dict[str, Any]
    """By name, with a `DataPlaceholder` in place of each piece of data."""
    positional: tuple[str, ...]
    """The names of those that were given without one."""
    data: dict[DataPlaceholder, Any]

    @classmethod
    def of(cls, args: tuple[Any, ...], kwargs: dict[str, Any], own_fit: Callable[..., Any] | None) -> "SearchCall":
        """`own_fit` is the hypermodel's, which may take anything."""
        order = _positional_names(own_fit) if own_fit else _FIT_ORDER
        if len(args) > len(order):
            raise InputError(f"`search` takes at most {len(order)} arguments without a name.")
        call = cls(dict(zip(order, args, strict=False)) | kwargs, order[: len(args)], {})
        call._refuse_what_cannot_be_honoured(is_plain=own_fit is None)
        call._find_data()
        call._split_off_validation()
        return call

    def side(self, side: Side) -> Any:
        """A pair of arrays, batches, or None."""
        if DataPlaceholder(side, "x") in self.data:
            return self.data[DataPlaceholder(side, "x")], self.data[DataPlaceholder(side, "y")]
        return self.data.get(DataPlaceholder(side, "pair"), self.data.get(DataPlaceholder(side, "batches")))

    def _refuse_what_cannot_be_honoured(self, *, is_plain: bool) -> None:
        for name, value in self.arguments.items():
            if is_plain and name not in _FIT_ORDER:
                raise InputError("`model.fit` has no such argument. Remove it.", name)
            default, mend = _ONLY_AS_BY_DEFAULT.get(name, (value, ""))
            if value is not default and not (np.isscalar(value) and value == default):
                raise InputError(f"cnntune cannot honour this. {mend}", name)
        if is_plain and not self.arguments.get("shuffle", True) and not is_stream(self.arguments.get("x")):
            raise InputError("cnntune shuffles the samples in every epoch. Remove this.", "shuffle")

    def _find_data(self) -> None:
        for name, value in self.arguments.items():
            if (part := _part_of(name, value)) is None:
                continue
            is_held_out = bool(re.search("val|test", name))
            if (
                part == "x"
                and DataPlaceholder("val" if is_held_out else "train", "x") in self.data
                and not name.startswith("x")
            ):
                part = "y"
            is_taken = DataPlaceholder("train", part) in self.data
            slot = DataPlaceholder("val" if is_held_out or is_taken else "train", part)
            if slot in self.data:
                raise InputError("It is not clear which data this is. Call it x, y or validation_data.", name)
            self.data[slot] = value if part == "batches" else _arrays(name, value, part)
            self.arguments[name] = slot
        for side in ("train", "val"):
            parts = {slot.part for slot in self.data if slot.side == side}
            if parts not in ({"x", "y"}, {"pair"}, {"batches"}) and (parts or side == "train"):
                raise InputError("Give samples and their labels: as arrays `x` and `y`, or as batches of both.", "x")

    def _split_off_validation(self) -> None:
        """As Keras does: the last samples, before any shuffling."""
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
    """After `hp` and the model. What goes into `*args` is taken to be passed on to `model.fit`."""
    parameters = list(inspect.signature(fit).parameters.values())[2:]
    own = tuple(each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD)
    return (*own, *(name for name in _FIT_ORDER[len(own) :] if name not in own))


def _part_of(name: str, value: Any) -> Part | None:
    if value is None or name in ("callbacks", "class_weight"):
        return None
    if isinstance(value, Mapping) and name in ("x", "y"):
        raise _several(name)
    if name == "validation_data" and isinstance(value, tuple | list):
        return "pair"
    if (
        name == "y"
        or (np.ndim(value) if hasattr(value, "__array__") else 0)
        or (name == "x" and isinstance(value, list))
    ):
        return "y" if re.search("(^|_)y(_|$)|label|target", name.lower()) else "x"
    if isinstance(value, tuple) and len(value) == 2 and hasattr(value[0], "__array__"):
        return "pair"
    return "batches" if is_stream(value) and not isinstance(value, list | set) else None


def _arrays(name: str, value: Any, part: Part) -> Any:
    if part != "pair":
        # Keras takes a list of one array as the one input.
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
        if isinstance(value, list) and len(value) < 8 and hasattr(value[0], "__array__") and np.ndim(value[0]):
            raise _several(name)
        return np.asarray(value)
    if len(value) != 2:
        raise InputError("cnntune cannot honour sample weights. Give (x, y).", name)
    return tuple(_arrays(name, each, "x") for each in value)


def _several(name: str) -> InputError:
    return InputError("cnntune trains models with one input and one output. Give one array.", name)
