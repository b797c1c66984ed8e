"""The `hp` that a hypermodel is handed: it answers with one trial's values and notes what was asked.

KerasTuner has no public way to do that, so `TrialParameters` overrides and uses private members of its base class.
"""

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
from cnntune.spec.plan import SearchPlan

FIELD = "model.hypermodel"
_REVERSE_LOG_VALUES = 33
"""A `reverse_log` range without a step becomes a list of this many values, since a space has no such scale."""
_MOST_LISTED = 1000
"""Two ranges of one parameter are merged into a list of values only if neither has more than this many."""


class OutOfRangeError(Exception):
    """A parameter's range depends on another's value, and this point's value lies outside it."""


@dataclass(frozen=True)
class Declaration:
    """A parameter as the user's code declared it, and the file and line where it did."""

    parameter: Parameter
    place: str

    def clash(self, other: "Declaration") -> InputError:
        """The error for two declarations of one name whose ranges disagree."""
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
    """The parameters that any build has declared, by name, each with all the values that it had in those builds."""

    def add(self, new: Declaration) -> None:
        """Adds a parameter, or widens the range of the one of that name."""
        old = self.setdefault(new.parameter.name, new)
        if _range_of(old.parameter) == _range_of(new.parameter):
            return
        both = _union(old.parameter, new.parameter)
        if both is None:
            raise old.clash(new)
        self[both.name] = Declaration(both, old.place)


class TrialParameters(keras_tuner.HyperParameters):
    """KerasTuner's `HyperParameters`, answering with the values of one point.

    After a build, `values` holds just the parameters that the build used, in the order of first use.

    It overrides `_retrieve` and `_exists`, and uses a few more of the base class's private names, since KerasTuner has
    no public hook at which a value is chosen. Without that, a name with two ranges would silently get the first.
    `tests/preparation/test_patches.py` fails if one of those names changes.
    """

    def __init__(
        self, params: Params, declarations: Declarations | None = None, replaced: Params | None = None
    ) -> None:
        """`params` is the point, and `replaced` is the spec's `model.parameters`.

        With `declarations`, the build is a probe of the space: what it declares is added to them, and a parameter that
        is not in `params` takes its lowest value.
        """
        super().__init__()
        self._params = params
        self._declarations = declarations
        self._replaced = replaced or {}
        self._in_this_build: dict[str, Declaration] = {}
        self.tunes_new_entries = True
        """KerasTuner's `tune_new_entries`. If false, a parameter that `replaced` does not name keeps its default."""

    @classmethod
    def at(cls, plan: SearchPlan, params: Params) -> "TrialParameters":
        """The `hp` for one point of a search."""
        if plan.spec.model is None:
            return cls(params)
        return cls(params, replaced=plan.spec.model.parameters)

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
        plain = [_as_builtin(value) for value in values]
        if not plain or not all(isinstance(value, int | float | str | None) for value in plain):
            raise InputError(f'{_caller()}: "{name}" needs a list of numbers, strings or booleans.', FIELD)
        with self._maybe_conditional_scope(parent_name, parent_values):
            # KerasTuner's Choice refuses [0, 0.1] and turns booleans into integers, so it gets the values as text.
            declared = hp_types.Choice(self._get_name(name), list(map(str, plain)), conditions=self._conditions)
            parameter = Choice(name=declared.name, values=tuple(dict.fromkeys(plain)))
            if default is None:
                default = plain[0]
            return self._answer(declared, parameter, default)

    def get(self, name: str) -> Any:
        """A parameter's value, even if it was declared outside this build."""
        full_name = self._get_name(name)
        if not self._exists(full_name):
            if full_name in self._replaced:
                # Some scripts declare a parameter beside their tuner. The spec's range takes the place of this 0.
                return self.Fixed(name, 0)
            if full_name in self._params:
                # The user's pipeline has declared it.
                return self.values.setdefault(full_name, self._params[full_name])
        return super().get(name)

    def copy(self) -> "TrialParameters":
        """A HyperModel with `tunable=False` builds from a copy, so that what it declares keeps its default."""
        return TrialParameters(dict(self.values))

    def _retrieve(self, hp: Any) -> Any:
        """KerasTuner's `Int`, `Float`, `Boolean` and `Fixed` all get their value from this method."""
        return self._answer(hp, _translate(hp), hp.default)

    def _exists(self, name: str, conditions: Any = None) -> bool:
        return name in self._hps

    def _answer(self, declared: Any, parameter: Parameter, default: Any) -> Any:
        """Notes a declaration and returns its value at this point, or None inside a conditional scope that is inactive.

        `declared` is KerasTuner's object for it, and `parameter` is cnntune's.
        """
        name = parameter.name
        if name in self._replaced:
            parameter = replacement(name, self._replaced[name], whole=_is_whole(parameter, self._replaced[name]))
            if not parameter.allows(default):
                default = parameter.from_unit(0)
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
        """A parameter's range may change from one build to the next, but two ranges within one build are a mistake."""
        if is_active:
            old = self._in_this_build.setdefault(new.parameter.name, new)
            if _range_of(old.parameter) != _range_of(new.parameter):
                raise old.clash(new)
        declarations.add(new)


def _as_builtin(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _union(first: Parameter, second: Parameter) -> Parameter | None:
    """A parameter with the values of both. None if there is no such, as for a list and a continuous range."""
    if isinstance(first, Range) and isinstance(second, Range) and first.step == second.step:
        widest = {"min": min(first.min, second.min), "max": max(first.max, second.max)}
        both = Range(**first.model_dump() | widest)
        if both.allows(first.min) and both.allows(second.min):
            return both
    for single, other in ((first, second), (second, first)):
        # A continuous range that has shrunk to one value.
        if single.count == 1 and single.ordered and isinstance(other, Range) and other.step is None:
            ends = other.min, other.max, single.from_unit(0)
            return Range(name=first.name, min=min(ends), max=max(ends), log=other.log)
    if not all(0 < (each.count or 0) <= _MOST_LISTED for each in (first, second)):
        return None
    values = (each.value_at(index) for each in (first, second) for index in range(each.count or 0))
    return Choice(name=first.name, values=tuple(dict.fromkeys(values)))


def _nearest(parameter: Parameter, value: Any) -> Any:
    """The parameter's value that is nearest to `value`, or its first if its values have no order."""
    if not parameter.ordered or not isinstance(value, int | float):
        return parameter.from_unit(0)
    if isinstance(parameter, Choice):
        return min(parameter.values, key=lambda allowed: abs(allowed - value))
    return parameter.from_unit(parameter.to_unit(min(max(value, parameter.min), parameter.max)))


def _is_whole(declared: Parameter, given: Any) -> bool:
    """Whether both the code's declaration and the range that the spec gives in its place are of integers."""
    values = list(declared.values) if isinstance(declared, Choice) else [declared.from_unit(0)]
    if isinstance(given, dict):
        values += [given.get("min"), given.get("max")]
    return all(isinstance(value, int) for value in values)


def _translate(hp: Any) -> Parameter:
    """cnntune's parameter for one of KerasTuner's."""
    if isinstance(hp, hp_types.Boolean):
        return Choice(name=hp.name, values=(False, True))
    if isinstance(hp, hp_types.Fixed):
        return Choice(name=hp.name, values=(hp.value,))
    if hp.min_value == hp.max_value:
        return Choice(name=hp.name, values=(hp.min_value,))
    if hp.sampling == "linear" or (hp.sampling == "log" and hp.step is None):
        if hp.step is not None and hp.step <= 0:
            raise InputError(f'{_caller()}: the step of "{hp.name}" must be above 0.', FIELD)
        return Range(name=hp.name, min=hp.min_value, max=hp.max_value, step=_step(hp), log=hp.sampling == "log")
    values: set[float]
    if isinstance(hp, hp_types.Int):
        values = {round(value) for value in _geometric(hp)}
    else:
        values = {float(f"{value:.6g}") for value in _geometric(hp)}
    return Choice(name=hp.name, values=tuple(sorted(values)))


def _step(hp: Any) -> float | None:
    if isinstance(hp, hp_types.Int):
        return hp.step or 1
    if hp.step is None:
        return None
    return float(hp.step)


def _geometric(hp: Any) -> list[float]:
    """The values of a `log` or `reverse_log` range, whose `step` is a factor."""
    ratio = hp.max_value / hp.min_value
    factor = hp.step or ratio ** (1 / (_REVERSE_LOG_VALUES - 1))
    # The small addition keeps rounding from losing the last value.
    highest_power = int(math.log(ratio, factor) + 1e-8)
    values = [hp.min_value * factor**power for power in range(highest_power + 1)]
    if hp.sampling == "log":
        return values
    return [hp.max_value + hp.min_value - value for value in values]


def _range_of(parameter: Parameter) -> Any:
    """A value that is equal for two parameters with the same range, in whatever order they list it."""
    if isinstance(parameter, Choice):
        return frozenset(parameter.values)
    return parameter.model_dump()


def _caller() -> str:
    """The file and line of the user's code that is declaring a parameter."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith((__name__, "keras_tuner.")):
        frame = frame.f_back
    if frame is None:
        return "an unknown line"
    return f"{Path(frame.f_code.co_filename).name}, line {frame.f_lineno}"
