"""Makes a HyperModel of whatever `model.hypermodel` names, with its arguments filled in."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

import keras
import keras_tuner

from cnntune.spec.errors import InputError, suggest
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.worker.training.sources.user_code.parameters import FIELD

_HP = {"hp", "hps", "hparams", "hyperparams", "hyperparameters"}
_SHAPE = {"inputshape", "inshape", "imageshape", "imgshape", "sampleshape"}
_CLASSES = {"classes", "classcount"} | {
    count + things
    for count in ("num", "numof", "n", "nb", "no", "numberof")
    for things in ("classes", "class", "labels")
}
# These can also mean something else, so a default is left alone.
_MAYBE_SHAPE = {"shape", "inputdims", "inputsize", "inputdim"}
_MAYBE_CLASSES = {"outputs", "numoutputs", "noutputs", "outputdim", "outputsize", "outputunits", "numcategories"}
_MAYBE_SIDES = (
    {"height", "imgheight", "imageheight", "imgrows", "imgsize", "imagesize"},
    {"width", "imgwidth", "imagewidth", "imgcols"},
    {"channels", "numchannels", "nchannels", "imgchannels"},
)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Binder:
    def __init__(self, reference: str, given: dict[str, Any], info: DatasetInfo) -> None:
        self._reference = reference
        self._given = given
        self._info = info
        self._known: set[str] = set()

    def hypermodel(self, target: Any, method: str | None, global_names: Collection[str]) -> keras_tuner.HyperModel:
        """`global_names` are those of the given arguments that stand for names in the file."""
        if isinstance(target, keras.Model) or (
            inspect.isclass(target) and issubclass(target, keras.Model) and not method
        ):
            raise self._unusable()
        if inspect.isclass(target) and not isinstance(inspect.getattr_static(target, method or "", None), staticmethod):
            target = self._create(target, has_more=method is not None)
        if isinstance(target, keras_tuner.HyperModel) and method in (None, "build"):
            hypermodel = target
            self._known.update(inspect.signature(target.fit).parameters)
        else:
            hypermodel = keras_tuner.HyperModel()
            function = getattr(target, method or "build", None if method else target)
            if not callable(function):
                raise self._unusable()
            hypermodel.build = self._with_arguments(function)
        for name in self._given.keys() - self._known - set(global_names):
            raise InputError(
                f"{self._reference} has no such argument. {suggest(name, self._known)}", f"model.arguments.{name}"
            )
        return hypermodel

    def _create(self, kind: type, *, has_more: bool) -> Any:
        arguments = self._fill(kind, takes_rest=not has_more)
        try:
            return kind(**arguments)
        except Exception as error:
            raise InputError(f"{self._reference} cannot be created: {type(error).__name__}: {error}", FIELD) from error

    def _with_arguments(self, function: Callable[..., Any]) -> Callable[[Any], Any]:
        parameters = list(inspect.signature(function).parameters.values())
        named = [each for each in parameters if _plain(each.name) in _HP or "HyperParameters" in str(each.annotation)]
        free = [each for each in parameters if each.name not in self._given and self._from_data(each) is None]
        hp = next(iter(named + free), None)
        if hp is None:
            raise InputError(f"{self._reference} must take `hp`.", FIELD)
        arguments = self._fill(function, takes_rest=True, without=hp.name)
        if hp.kind in (hp.POSITIONAL_ONLY, hp.VAR_POSITIONAL):
            return lambda values: function(values, **arguments)
        return lambda values: function(**{hp.name: values}, **arguments)

    def _fill(self, function: Callable[..., Any], *, takes_rest: bool, without: str = "") -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD and takes_rest:
                arguments |= {key: self._given[key] for key in self._given.keys() - self._known}
                self._known.update(arguments)
            if name == without or parameter.kind in _VARIADIC:
                continue
            self._known.add(name)
            if name in self._given:
                is_shape = _plain(name) in _SHAPE | _MAYBE_SHAPE and isinstance(self._given[name], list)
                arguments[name] = tuple(self._given[name]) if is_shape else self._given[name]
            elif (value := self._from_data(parameter)) is not None:
                arguments[name] = value
            elif parameter.default is parameter.empty:
                raise InputError(
                    f"{self._reference} needs `{name}`. Give it as `model.arguments: {{{name}: ...}}`.", FIELD
                )
        return arguments

    def _from_data(self, parameter: inspect.Parameter) -> Any:
        name, default, shape, outputs = _plain(parameter.name), parameter.default, self._info.shape, self._info.outputs
        is_required = default is parameter.empty
        if name in _SHAPE or (is_required and name in _MAYBE_SHAPE):
            fits = isinstance(default, tuple | list) and shape in ((*default, 1), tuple(default[:-1]))
            return default if fits else shape
        if name in _CLASSES or (is_required and name in _MAYBE_CLASSES):
            is_one_unit = default == 1 and outputs == 2 and self._info.rules.is_exclusive
            return default if is_one_unit or isinstance(default, list | tuple | dict) else outputs
        sides = (side for names, side in zip(_MAYBE_SIDES, shape, strict=False) if name in names)
        return next(sides, None) if is_required and len(shape) == 3 else None

    def _unusable(self) -> InputError:
        return InputError(
            f"{self._reference} is neither a function that takes `hp` nor a keras_tuner.HyperModel.", FIELD
        )


def _plain(name: str) -> str:
    return name.lower().replace("_", "")
