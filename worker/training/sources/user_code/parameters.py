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
_MOST_LISTED = 1000


class OutOfRangeError(Exception):
    """A parameter's range depends on another's value, and this point's value lies outside it."""


@dataclass(frozen=True)
class Declaration:
    parameter: Parameter
    place: str

    def clash(self, other: "Declaration") -> InputError:
        name = self.parameter.name
        mend = f"Give each its own name, or one range for both as `model.parameters: {{{name}: ...}}`."
        if self.place == other.place:
            mend = f'Give it one fixed range or, in a loop, a name for each turn: f"{name}_{{i}}".'
        return InputError(
            f'"{name}" is declared with two ranges: {self.parameter} ({self.place}) and {other.parameter} '
            f"({other.place}). KerasTuner would silently use the first for both. {mend}",
            FIELD,
        )


class Declarations(dict[str, Declaration]):
    """Each parameter with all the values that it has in any build."""

    def add(self, new: Declaration) -> None:
        old = self.setdefault(new.parameter.name, new)
        if _range_of(old.parameter) != _range_of(new.parameter):
            if (both := _union(old.parameter, new.parameter)) is None:
                raise old.clash(new)
            self[both.name] = Declaration(both, old.place)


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
        self._in_this_build: dict[str, Declaration] = {}
        self.tunes_new_entries = True
        """If not, what `replaced` does not name keeps its default."""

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
        if self._get_name(name) in self._params and not self._exists(self._get_name(name)):
            # The pipeline has declared it.
            return self.values.setdefault(self._get_name(name), self._params[self._get_name(name)])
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
        elif not self.tunes_new_entries:
            parameter = Choice(name=name, values=(default,))
        is_active = self._conditions_are_active(self._conditions)
        if self._declarations is not None:
            self._declare(Declaration(parameter, _caller()), self._declarations, is_active=is_active)
            default = parameter.from_unit(0)
        if name not in self._hps:
            declared.conditions = list(declared.conditions)
            self._hps[name].append(declared)
            self._space.append(declared)
        if not is_active:
            return None
        value = self._params.get(name, default)
        if name not in self.values and name in self._params and not parameter.allows(value):
            if self._declarations is None:
                raise OutOfRangeError(f"{name} is {value}, but here its values are {parameter}.")
            value = _nearest(parameter, value)
        return self.values.setdefault(name, value)

    def _declare(self, new: Declaration, declarations: Declarations, *, is_active: bool) -> None:
        """From one build to the next a range may change, but within one that is a slip."""
        old = self._in_this_build.setdefault(new.parameter.name, new) if is_active else new
        if _range_of(old.parameter) != _range_of(new.parameter):
            raise old.clash(new)
        declarations.add(new)


def _union(first: Parameter, second: Parameter) -> Parameter | None:
    """None for a list of values and a continuous range."""
    if isinstance(first, Range) and isinstance(second, Range) and first.step == second.step:
        wide = first.model_dump() | {"min": min(first.min, second.min), "max": max(first.max, second.max)}
        if (both := Range(**wide)).allows(first.min) and both.allows(second.min):
            return both
    for single, wide_one in ((first, second), (second, first)):
        # A continuous range that has shrunk to one value.
        if single.count == 1 and single.ordered and isinstance(wide_one, Range) and wide_one.step is None:
            ends = wide_one.min, wide_one.max, single.from_unit(0)
            return Range(name=first.name, min=min(ends), max=max(ends), log=wide_one.log)
    if not all(0 < (each.count or 0) <= _MOST_LISTED for each in (first, second)):
        return None
    values = (each.value_at(index) for each in (first, second) for index in range(each.count or 0))
    return Choice(name=first.name, values=tuple(dict.fromkeys(values)))


def _nearest(parameter: Parameter, value: Any) -> Any:
    if not parameter.ordered or not isinstance(value, int | float):
        return parameter.from_unit(0)
    if isinstance(parameter, Choice):
        return min(parameter.values, key=lambda allowed: abs(allowed - value))
    return parameter.from_unit(parameter.to_unit(min(max(value, parameter.min), parameter.max)))


def _is_whole(declared: Parameter, given: Any) -> bool:
    ends = [given.get("min"), given.get("max")] if isinstance(given, dict) else []
    values = declared.values if isinstance(declared, Choice) else [declared.from_unit(0)]
    return all(isinstance(value, int) for value in (*ends, *values))


def _translate(hp: Any) -> Parameter:
    if isinstance(hp, hp_types.Boolean):
        return Choice(name=hp.name, values=(False, True))
    if isinstance(hp, hp_types.Fixed):
        return Choice(name=hp.name, values=(hp.value,))
    whole = isinstance(hp, hp_types.Int)
    if hp.min_value == hp.max_value:
        return Choice(name=hp.name, values=(hp.min_value,))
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
