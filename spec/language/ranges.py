"""The two ways to write a searched value, `{values}` and `{min, max}`, and the parameters they stand for."""

import json
from typing import Annotated, Any

from pydantic import Field

from cnntune.spec.base import Strict
from cnntune.spec.errors import InputError
from cnntune.spec.language.space import Choice, Parameter, Range
from cnntune.spec.text.validation import validate

Name = Annotated[str, Field(min_length=1, max_length=100)]
Number = int | float

_MAX_VALUES = 1000
_MAX_STEPS = 1e12
"""Floats could not tell much finer steps apart."""


def without_float_error(number: float) -> float:
    """Rounds to ten digits, so that 0.1 times 3 is 0.3."""
    return float(f"{number:.10g}")


class Values(Strict):
    """A searched value that is one of those listed."""

    values: Annotated[list[Any], Field(min_length=1, max_length=_MAX_VALUES)]
    name: Name | None = None

    def parameter(self, name: str) -> Parameter:
        distinct = {json.dumps(value, sort_keys=True): value for value in self.values}
        return Choice(name=name, values=tuple(json.loads(text) for text in distinct))


class Between(Strict):
    """A searched value that is a number from `min` to `max`."""

    min: Number
    max: Number
    step: Number | None = None
    """The distance between values. With `log`, the factor between them."""
    log: bool = False
    name: Name | None = None

    def parameter(self, name: str, place: str, *, fractions_allowed: bool) -> Parameter:
        """The parameter for this range. Without `fractions_allowed`, a range with no step is of whole numbers."""
        self._check(place)
        if self.min == self.max:
            return Choice(name=name, values=(self.min,))
        if self.log and self.step is not None:
            return Choice(name=name, values=self._powers(self.step, place, fractions_allowed))
        whole = float(self.min).is_integer() and float(self.step or 1).is_integer()
        if whole and (self.step is not None or not fractions_allowed):
            return Range(name=name, min=int(self.min), max=int(self.max), step=int(self.step or 1), log=self.log)
        step = None
        if self.step is not None:
            step = float(self.step)
        return Range(name=name, min=float(self.min), max=float(self.max), step=step, log=self.log)

    def _check(self, place: str) -> None:
        if self.min > self.max:
            raise InputError(f"min ({self.min}) is above max ({self.max}): swap them.", place)
        if self.log and self.min <= 0:
            raise InputError("A log range needs a min above 0.", f"{place}.min")
        if self.step is None:
            return
        if self.log and self.step <= 1:
            raise InputError("With log, step is the factor between values, and must be above 1.", f"{place}.step")
        if self.step <= 0:
            raise InputError("step must be above 0.", f"{place}.step")
        if not self.log and (self.max - self.min) / self.step > _MAX_STEPS:
            raise InputError("This step is too small for its range: leave it out.", f"{place}.step")

    def _powers(self, factor: float, place: str, fractions_allowed: bool) -> tuple[float, ...]:
        values: list[float] = []
        value = float(self.min)
        while without_float_error(value) <= self.max:
            rounded = without_float_error(value)
            if not fractions_allowed:
                rounded = round(rounded)
            values.append(rounded)
            value *= factor
            if len(values) > _MAX_VALUES:
                raise InputError(f"This gives over {_MAX_VALUES} values: raise the step.", f"{place}.step")
        return tuple(dict.fromkeys(values))


class Reference(Strict):
    """The value of the parameter with this name."""

    ref: Name


class FollowingEnd(Reference):
    """As a range's `min` or `max`: the value of an earlier parameter, multiplied by `times`."""

    times: Annotated[float, Field(gt=0)] = 1.0


def replacement(name: str, given: Any, *, whole: bool) -> Parameter:
    """The parameter that `model.parameters` puts in place of a hypermodel's, which is an integer if `whole`."""
    place = f"model.parameters.{name}"
    if isinstance(given, list | tuple):
        raise InputError(f"Give one value, or write {{values: {json.dumps(given)}}}.", place)
    if not isinstance(given, dict):
        return Choice(name=name, values=(given,))
    if "values" in given:
        return validate(Values, given, place).parameter(name)
    return validate(Between, given, place).parameter(name, place, fractions_allowed=not whole)
