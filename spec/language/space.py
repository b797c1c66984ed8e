"""A search space: named parameters, of which some exist only under conditions.

Policies work on positions u from 0 to 1. Each parameter turns a position into a value with `from_unit`, and back with
`to_unit`:

Choice of k values   the value at index floor(u k), in ascending order if all are numbers
Range                low + u (high - low), rounded to the nearest step
Range with log       the same between log(low) and log(high), and then exp

For a range with steps, low and high lie half a step beyond its first and last values.
"""

import json
import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from functools import cached_property
from random import Random
from typing import Annotated, Any, Literal

from pydantic import Field

from cnntune.spec.base import Params, Payload

Condition = dict[str, tuple[Any, ...]]
"""Holds when each named parameter has one of the listed values."""

_EXHAUSTED = object()
_MOST_LISTED_VALUES = 8
"""A range with more values is described by its ends."""


class Bound(Payload):
    """An end of a range that follows an earlier parameter: `times` its value."""

    end: Literal["min", "max"]
    ref: str
    times: float = 1.0

    def holds(self, value: float, params: Params) -> bool:
        limit = _exact(params[self.ref]) * _exact(self.times)
        if self.end == "min":
            return _exact(value) >= limit
        return _exact(value) <= limit


class _Parameter(Payload):
    name: str
    when: tuple[Condition, ...] = ({},)
    """The parameter exists where any of these holds. They name earlier parameters only."""
    bounds: tuple[Bound, ...] = Field(default=(), exclude_if=lambda bounds: not bounds)
    """Ends that follow other parameters. The range itself is the widest, and a point beyond these is skipped."""

    def is_active(self, params: Params) -> bool:
        # Plain loops take a third of the time of `any` and `all`, and policies ask this very often.
        for condition in self.when:
            for name, values in condition.items():
                if name not in params or params[name] not in values:
                    break
            else:
                return True
        return False


class Choice(_Parameter):
    """A parameter that takes one of the listed values."""

    kind: Literal["choice"] = "choice"
    values: tuple[Any, ...]

    @property
    def count(self) -> int:
        return len(self.values)

    @property
    def ordered(self) -> bool:
        """Whether the values are numbers, so that neighbouring positions have similar values."""
        return all(isinstance(value, int | float) and not isinstance(value, bool) for value in self.values)

    def value_at(self, index: int) -> Any:
        return self._ranked[index]

    def from_unit(self, position: float) -> Any:
        return self._ranked[min(int(position * self.count), self.count - 1)]

    def to_unit(self, value: Any) -> float:
        return (self._ranked.index(value) + 0.5) / self.count

    def allows(self, value: Any) -> bool:
        return value in self.values

    def own_form(self, value: Any) -> Any:
        """An allowed value as the space writes it: 32.0 becomes 32."""
        return self.values[self.values.index(value)]

    @cached_property
    def _ranked(self) -> list[Any]:
        if self.ordered:
            return sorted(self.values)
        return list(self.values)

    def __str__(self) -> str:
        return ", ".join(map(_as_text, self.values))


class Range(_Parameter):
    """Numbers from `min` to `max`: `step` apart, or continuous. They are whole if `step` is an int."""

    kind: Literal["range"] = "range"
    min: int | float
    max: int | float
    step: int | float | None = None
    log: bool = False

    @cached_property
    def count(self) -> int | None:
        """How many values there are, or None for a continuous range."""
        if self.step is None:
            return None
        return int((_exact(self.max) - _exact(self.min)) / _exact(self.step)) + 1

    @property
    def ordered(self) -> bool:
        return True

    def value_at(self, index: int) -> int | float:
        assert self.step is not None
        if isinstance(self.step, int) and isinstance(self.min, int):
            return self.min + index * self.step
        return float(_exact(self.min) + index * _exact(self.step))

    def from_unit(self, position: float) -> int | float:
        low, high = self._edges
        value = low + position * (high - low)
        if self.log:
            value = math.exp(value)
        if self.step is None or self.count is None:
            # Six digits keep a value readable in the leaderboard and in best.yaml.
            rounded = float(f"{value:.6g}")
            return float(min(max(rounded, self.min), self.max))
        index = round((value - self.min) / self.step)
        return self.value_at(min(max(index, 0), self.count - 1))

    def to_unit(self, value: float) -> float:
        low, high = self._edges
        if self.log:
            value = math.log(value)
        return (value - low) / (high - low)

    def allows(self, value: Any) -> bool:
        if isinstance(value, bool) or not isinstance(value, int | float) or not self.min <= value <= self.max:
            return False
        return self.step is None or self.from_unit(self.to_unit(value)) == value

    def own_form(self, value: float) -> int | float:
        """An allowed value as the space writes it."""
        if self.step is None:
            return float(value)
        return self.from_unit(self.to_unit(value))

    @cached_property
    def _edges(self) -> tuple[float, float]:
        low, high = self.min, self.max
        if self.step is not None and self.count is not None:
            # Half a step on each side gives the end values as fair a share as the inner ones.
            low -= self.step / 2
            high = self.value_at(self.count - 1) + self.step / 2
        if self.log:
            return math.log(low), math.log(high)
        return low, high

    def __str__(self) -> str:
        if self.count is not None and self.count <= _MOST_LISTED_VALUES:
            return ", ".join(str(self.value_at(index)) for index in range(self.count))
        text = f"{self.min:g} to {self.max:g}"
        if self.step:
            text += f", step {self.step:g}"
        if self.log:
            text += ", log"
        return text


Parameter = Choice | Range


class Space(Payload):
    """A search's parameters, each after those that it depends on.

    Each maps to and from the unit interval, in which a uniform draw is the parameter's own prior.
    """

    parameters: tuple[Annotated[Parameter, Field(discriminator="kind")], ...] = ()

    def point(self, choose: Callable[[Parameter], Any]) -> Params:
        """The point that `choose` describes. It is asked only about the parameters that exist at that point."""
        params: Params = {}
        for parameter in self.parameters:
            if parameter.is_active(params):
                params[parameter.name] = choose(parameter)
        return params

    def out_of_bounds(self, params: Params) -> Parameter | None:
        """The first parameter whose value lies beyond an end that another parameter sets."""
        for parameter in self.parameters:
            if not parameter.bounds or parameter.name not in params:
                continue
            if not all(bound.holds(params[parameter.name], params) for bound in parameter.bounds):
                return parameter
        return None

    def sample(self, random: Random) -> Params:
        return self.point(lambda parameter: parameter.from_unit(random.random()))

    def at(self, position: float) -> Params:
        """The point with every parameter at one position: 0 for the lowest values, 1 for the highest."""
        return self.point(lambda parameter: parameter.from_unit(position))

    def grid(self, continuous_steps: int = 5) -> "Space":
        """This space with each continuous range cut down to evenly spread values, its ends included."""

        def cut(parameter: Parameter) -> Parameter:
            if parameter.count is not None:
                return parameter
            values = (parameter.from_unit(step / (continuous_steps - 1)) for step in range(continuous_steps))
            return Choice(name=parameter.name, when=parameter.when, values=tuple(dict.fromkeys(values)))

        return Space(parameters=tuple(map(cut, self.parameters)))

    def points(self, continuous_steps: int = 5) -> Iterator[Params]:
        """Every point of the grid once, with the last parameter changing fastest."""
        parameters = self.grid(continuous_steps).parameters
        params: Params = {}
        # A depth-first walk without recursion, since a space may have a thousand parameters.
        # The stack has each active parameter's index, and the values that it has yet to take.
        stack: list[tuple[int, Iterator[Any]]] = []
        first_unset = 0
        while True:
            for index, parameter in enumerate(parameters[first_unset:], first_unset):
                if parameter.is_active(params):
                    remaining = map(parameter.value_at, range(parameter.count or 0))
                    params[parameter.name] = next(remaining)
                    stack.append((index, remaining))
            yield dict(params)
            # Advance the last parameter that has another value, and unset those after it.
            while stack:
                index, values = stack[-1]
                value = next(values, _EXHAUSTED)
                if value is not _EXHAUSTED:
                    params[parameters[index].name] = value
                    first_unset = index + 1
                    break
                del params[parameters[index].name]
                stack.pop()
            if not stack:
                return

    @property
    def is_finite(self) -> bool:
        return all(parameter.count is not None for parameter in self.parameters)


def point_key(params: Params) -> str:
    """Equal for two points exactly when they are the same point."""
    return json.dumps(params, sort_keys=True, separators=(",", ":"))


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value)


def _exact(number: float) -> Decimal:
    """The number as it was written, so that three steps of 0.1 are exactly 0.3."""
    return Decimal(str(number))
