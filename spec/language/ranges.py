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


class Values(Strict):
    values: Annotated[list[Any], Field(min_length=1, max_length=_MAX_VALUES)]
    name: Name | None = None

    def parameter(self, name: str) -> Parameter:
        distinct = {json.dumps(value, sort_keys=True): value for value in self.values}
        return Choice(name=name, values=tuple(json.loads(text) for text in distinct))


class Between(Strict):
    min: Number
    max: Number
    step: Number | None = None
    """The distance between values. With `log`, the factor between them."""
    log: bool = False
    name: Name | None = None

    def parameter(self, name: str, place: str, *, fractions_allowed: bool) -> Parameter:
        self._check(place)
        if self.min == self.max:
            return Choice(name=name, values=(self.min,))
        if self.log and self.step is not None:
            return Choice(name=name, values=self._powers(self.step, place, fractions_allowed))
        whole = float(self.min).is_integer() and float(self.step or 1).is_integer()
        if whole and (self.step is not None or not fractions_allowed):
            return Range(name=name, min=int(self.min), max=int(self.max), step=int(self.step or 1), log=self.log)
        step = None if self.step is None else float(self.step)
        return Range(name=name, min=float(self.min), max=float(self.max), step=step, log=self.log)

    def _check(self, place: str) -> None:
        if self.min > self.max:
            raise InputError(f"min ({self.min}) is above max ({self.max}): swap them.", place)
        if self.log and self.min <= 0:
            raise InputError("A log range needs a min above 0.", f"{place}.min")
        if self.step is not None and self.step <= self.log:
            mend = "With log, step is the factor between values, and must be above 1." if self.log else ""
            raise InputError(mend or "step must be above 0.", f"{place}.step")
        if self.step is not None and not self.log and (self.max - self.min) / self.step > 1e12:
            raise InputError("This step is too small for its range: leave it out.", f"{place}.step")

    def _powers(self, factor: float, place: str, fractions_allowed: bool) -> tuple[float, ...]:
        values: list[float] = []
        value = float(self.min)
        while (rounded := float(f"{value:.10g}")) <= self.max:
            values.append(rounded if fractions_allowed else round(rounded))
            value *= factor
            if len(values) > _MAX_VALUES:
                raise InputError(f"This gives over {_MAX_VALUES} values: raise the step.", f"{place}.step")
        return tuple(dict.fromkeys(values))


class Reference(Strict):
    ref: Name


class FollowingEnd(Reference):
    """As a range's `min` or `max`: the value of an earlier parameter, multiplied by `times`."""

    times: Annotated[float, Field(gt=0)] = 1.0


def replacement(name: str, given: Any, *, whole: bool) -> Parameter:
    """What `model.parameters` puts in the place of a declared parameter. `whole` says that that one is an integer."""
    place = f"model.parameters.{name}"
    if isinstance(given, list | tuple):
        raise InputError(f"Give one value, or write {{values: {json.dumps(given)}}}.", place)
    if not isinstance(given, dict):
        return Choice(name=name, values=(given,))
    if "values" in given:
        return validate(Values, given, place).parameter(name)
    return validate(Between, given, place).parameter(name, place, fractions_allowed=not whole)
