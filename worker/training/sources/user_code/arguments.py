"""Makes a HyperModel of whatever `model.hypermodel` names, with its arguments filled in."""

import inspect
from collections.abc import Callable, Collection
from typing import Any

import keras
import keras_tuner

from cnntune.spec.errors import InputError, suggest
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.worker.training.sources.user_code.parameters import FIELD

# What users call the arguments that cnntune fills in, in lower case and without underscores.
_HP = {"hp", "hps", "hparams", "hyperparams", "hyperparameters"}
_SHAPE = {"inputshape", "inshape", "imageshape", "imgshape", "sampleshape"}
_CLASSES = {"classes", "classcount"} | {
    count + things
    for count in ("num", "numof", "n", "nb", "no", "numberof")
    for things in ("classes", "class", "labels")
}
# These names can also mean something else, so they are filled in only where the argument has no default.
_MAYBE_SHAPE = {"shape", "inputdims", "inputsize", "inputdim"}
_MAYBE_CLASSES = {"outputs", "numoutputs", "noutputs", "outputdim", "outputsize", "outputunits", "numcategories"}
_MAYBE_AXES = (
    {"height", "imgheight", "imageheight", "imgrows", "imgsize", "imagesize"},
    {"width", "imgwidth", "imagewidth", "imgcols"},
    {"channels", "numchannels", "nchannels", "imgchannels"},
)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Binder:
    """Fills in the arguments of a user's build function or class: from `model.arguments`, and else from the data."""

    def __init__(self, reference: str, given: dict[str, Any], info: DatasetInfo) -> None:
        self._reference = reference
        self._given = given
        self._info = info
        self._accepted: set[str] = set()
        """The names of the arguments that the user's code has been found to take."""

    def hypermodel(self, target: Any, method: str | None, global_names: Collection[str]) -> keras_tuner.HyperModel:
        """Makes a HyperModel of a function, a class or an instance, or of one of its methods.

        `global_names` are the names at the top of the user's file, which `model.arguments` may also set.
        """
        is_model_class = inspect.isclass(target) and issubclass(target, keras.Model)
        if isinstance(target, keras.Model) or (is_model_class and not method):
            raise self._unusable()
        if inspect.isclass(target) and not _is_static_method(target, method):
            target = self._instantiate(target, takes_rest=method is None)
        if isinstance(target, keras_tuner.HyperModel) and method in (None, "build"):
            hypermodel = target
            self._accepted.update(inspect.signature(target.fit).parameters)
        else:
            hypermodel = keras_tuner.HyperModel()
            hypermodel.build = self._with_arguments(self._build_function(target, method))
        for name in self._given.keys() - self._accepted - set(global_names):
            raise InputError(
                f"{self._reference} has no such argument. {suggest(name, self._accepted)}", f"model.arguments.{name}"
            )
        return hypermodel

    def _build_function(self, target: Any, method: str | None) -> Any:
        function = getattr(target, method or "build", None)
        if not method and not hasattr(target, "build"):
            function = target
        if not callable(function):
            raise self._unusable()
        return function

    def _instantiate(self, kind: type, *, takes_rest: bool) -> Any:
        arguments = self._fill(kind, takes_rest=takes_rest)
        try:
            return kind(**arguments)
        except Exception as error:
            raise InputError(f"{self._reference} cannot be created: {type(error).__name__}: {error}", FIELD) from error

    def _with_arguments(self, function: Callable[..., Any]) -> Callable[[Any], Any]:
        """Makes `function` a function of `hp` alone.

        `hp` goes to the argument that is named or annotated so, or else to the first that nothing else fills.
        """
        parameters = list(inspect.signature(function).parameters.values())
        named = [
            each for each in parameters if _normalised(each.name) in _HP or "HyperParameters" in str(each.annotation)
        ]
        free = [each for each in parameters if each.name not in self._given and self._from_data(each) is None]
        hp = next(iter(named + free), None)
        if hp is None:
            raise InputError(f"{self._reference} must take `hp`.", FIELD)
        arguments = self._fill(function, takes_rest=True, without=hp.name)
        if hp.kind in (hp.POSITIONAL_ONLY, hp.VAR_POSITIONAL):
            return lambda values: function(values, **arguments)
        return lambda values: function(**{hp.name: values}, **arguments)

    def _fill(self, function: Callable[..., Any], *, takes_rest: bool, without: str = "") -> dict[str, Any]:
        """The keyword arguments to call `function` with.

        With `takes_rest`, its `**kwargs` get all of `model.arguments` that nothing has accepted so far.
        """
        arguments: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD and takes_rest:
                arguments |= {key: self._given[key] for key in self._given.keys() - self._accepted}
                self._accepted.update(arguments)
            if name == without or parameter.kind in _VARIADIC:
                continue
            self._accepted.add(name)
            if name in self._given:
                arguments[name] = self._from_spec(name)
            elif (value := self._from_data(parameter)) is not None:
                arguments[name] = value
            elif parameter.default is parameter.empty:
                raise InputError(
                    f"{self._reference} needs `{name}`. Give it as `model.arguments: {{{name}: ...}}`.", FIELD
                )
        return arguments

    def _from_spec(self, name: str) -> Any:
        value = self._given[name]
        # YAML has no tuples, and code expects a shape to be one.
        if isinstance(value, list) and _normalised(name) in _SHAPE | _MAYBE_SHAPE:
            return tuple(value)
        return value

    def _from_data(self, parameter: inspect.Parameter) -> Any:
        """The value that the data set gives an argument of this name, or None."""
        name = _normalised(parameter.name)
        is_required = parameter.default is parameter.empty
        if name in _SHAPE or (is_required and name in _MAYBE_SHAPE):
            return self._shape(parameter.default)
        if name in _CLASSES or (is_required and name in _MAYBE_CLASSES):
            return self._outputs(parameter.default)
        if is_required and len(self._info.shape) == len(_MAYBE_AXES):
            for names, length in zip(_MAYBE_AXES, self._info.shape, strict=True):
                if name in names:
                    return length
        return None

    def _shape(self, default: Any) -> Any:
        """The samples' shape. A default that differs from it only by a channel axis is kept."""
        if isinstance(default, tuple | list) and self._info.shape in ((*default, 1), tuple(default[:-1])):
            return default
        return self._info.shape

    def _outputs(self, default: Any) -> Any:
        """The number of outputs. A default is kept if it is one unit for two classes, or a collection of classes."""
        is_single_unit = default == 1 and self._info.outputs == 2 and self._info.rules.is_exclusive
        if is_single_unit or isinstance(default, list | tuple | dict):
            return default
        return self._info.outputs

    def _unusable(self) -> InputError:
        return InputError(
            f"{self._reference} is neither a function that takes `hp` nor a keras_tuner.HyperModel.", FIELD
        )


def _normalised(name: str) -> str:
    return name.lower().replace("_", "")


def _is_static_method(kind: type, name: str | None) -> bool:
    return name is not None and isinstance(inspect.getattr_static(kind, name, None), staticmethod)
