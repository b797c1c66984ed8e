"""The `hp` that a hypermodel is handed: it answers with one trial's values and notes what was asked."""

import inspect
import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras_tuner
import numpy as np
from keras_tuner.engine import hyperparameters as hp_types

from cnntune.spec.base import Params
from cnntune.spec.errors import InputError
from cnntune.spec.language.ranges import replacement
from cnntune.spec.language.space import Choice, Parameter, Range

FIELD = "model.hypermodel"
_REVERSE_LOG_VALUES = 33


@dataclass(frozen=True)
class Declaration:
    parameter: Parameter
    place: str


class Declarations(dict[str, Declaration]):
    def add(self, new: Declaration) -> None:
        name = new.parameter.name
        old = self.setdefault(name, new)
        if _range_of(old.parameter) != _range_of(new.parameter):
            mend = f"Give each its own name, or one range for both as `model.parameters: {{{name}: ...}}`."
            if old.place == new.place:
                mend = f'Give it one fixed range or, in a loop, a name for each turn: f"{name}_{{i}}".'
            raise InputError(
                f'"{name}" is declared with two ranges: {old.parameter} ({old.place}) and {new.parameter} '
                f"({new.place}). KerasTuner would silently use the first for both. {mend}",
                FIELD,
            )


class TrialParameters(keras_tuner.HyperParameters):
    """`values` ends up holding just the parameters that the build used, in the order of first use."""

    def __init__(
        self, params: Params, declarations: Declarations | None = None, replaced: Params | None = None
    ) -> None:
        """With `declarations` this is a probe: they are added to, and a name not in `params` takes its lowest value.

        `replaced` is the spec's `model.parameters`.
        """
        super().__init__()
        self._params = params
        self._declarations = declarations
        self._replaced = replaced or {}

    @property
    def parents(self) -> set[str]:
        """The parameters that a `conditional_scope` or a `parent_name` referred to."""
        return {condition.name for scope in (*self.active_scopes, *self.inactive_scopes) for condition in scope}

    def Choice(
        self,
        name: str,
        values: Iterable[Any],
        ordered: bool | None = None,
        default: Any = None,
        parent_name: str | None = None,
        parent_values: Any = None,
    ) -> Any:
        # KerasTuner's own refuses [0, 0.1] and turns booleans into integers, so it is only shown their text.
        plain = [value.item() if isinstance(value, np.generic) else value for value in values]
        if not plain or not all(isinstance(value, int | float | str | None) for value in plain):
            raise InputError(f'{_caller()}: "{name}" needs a list of numbers, strings or booleans.', FIELD)
        with self._maybe_conditional_scope(parent_name, parent_values):
            declared = hp_types.Choice(self._get_name(name), list(map(str, plain)), conditions=self._conditions)
            parameter = Choice(name=declared.name, values=tuple(dict.fromkeys(plain)))
            return self._answer(declared, parameter, plain[0] if default is None else default)

    def get(self, name: str) -> Any:
        """Some scripts declare a parameter beside their tuner, and only read it here. The spec can declare it."""
        if self._get_name(name) in self._replaced and not self._exists(self._get_name(name)):
            return self.Fixed(name, 0)
        return super().get(name)

    def copy(self) -> "TrialParameters":
        """A HyperModel with `tunable=False` builds from a copy, so that what it declares keeps its default."""
        return TrialParameters(dict(self.values))

    def _retrieve(self, hp: Any) -> Any:
        return self._answer(hp, _translate(hp), hp.default)

    def _exists(self, name: str, conditions: Any = None) -> bool:
        return name in self._hps

    def _answer(self, declared: Any, parameter: Parameter, default: Any) -> Any:
        name = parameter.name
        if name in self._replaced:
            parameter = replacement(name, self._replaced[name], whole=_is_whole(parameter, self._replaced[name]))
            default = default if parameter.allows(default) else parameter.from_unit(0)
        if self._declarations is not None:
            self._declarations.add(Declaration(parameter, _caller()))
            default = parameter.from_unit(0)
        if name not in self._hps:
            declared.conditions = list(declared.conditions)
            self._hps[name].append(declared)
            self._space.append(declared)
        if not self._conditions_are_active(self._conditions):
            return None
        return self.values.setdefault(name, self._params.get(name, default))


def _is_whole(declared: Parameter, given: Any) -> bool:
    ends = [given.get("min"), given.get("max")] if isinstance(given, dict) else []
    values = declared.values if isinstance(declared, Choice) else [declared.from_unit(0)]
    return all(isinstance(value, int) for value in (*ends, *values))


def _translate(hp: Any) -> Parameter:
    if isinstance(hp, hp_types.Boolean):
        return Choice(name=hp.name, values=(False, True))
    if isinstance(hp, hp_types.Fixed):
        return Choice(name=hp.name, values=(hp.value,))
    if hp.min_value == hp.max_value:
        return Choice(name=hp.name, values=(hp.min_value,))
    whole = isinstance(hp, hp_types.Int)
    if hp.sampling == "linear" or (hp.sampling == "log" and hp.step is None):
        if hp.step is not None and hp.step <= 0:
            raise InputError(f'{_caller()}: the step of "{hp.name}" must be above 0.', FIELD)
        step = (hp.step or 1) if whole else hp.step and float(hp.step)
        return Range(name=hp.name, min=hp.min_value, max=hp.max_value, step=step, log=hp.sampling == "log")
    values = (round(value) if whole else float(f"{value:.6g}") for value in _geometric(hp))
    return Choice(name=hp.name, values=tuple(sorted(set(values))))


def _geometric(hp: Any) -> list[float]:
    """A logarithmic range's `step` is a factor."""
    ratio = hp.max_value / hp.min_value
    factor = hp.step or ratio ** (1 / (_REVERSE_LOG_VALUES - 1))
    values = [hp.min_value * factor**power for power in range(int(math.log(ratio, factor) + 1e-8) + 1)]
    return values if hp.sampling == "log" else [hp.max_value + hp.min_value - value for value in values]


def _range_of(parameter: Parameter) -> Any:
    return frozenset(parameter.values) if isinstance(parameter, Choice) else parameter.model_dump()


def _caller() -> str:
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith((__name__, "keras_tuner.")):
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}" if frame else "an unknown line"
