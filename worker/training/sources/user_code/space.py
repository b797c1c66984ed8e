"""Finds a hypermodel's parameters, and when each exists, by building it at well-chosen points.

A *switch* is a parameter whose value decides which others are asked for. Most parameters are not, so many are changed
in one build, and the changes are split only when the set of names moves. Each switch is then tried at all its values.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from cnntune.spec.base import Params
from cnntune.spec.language.space import Choice, Condition, Parameter, Space
from cnntune.worker.training.sources.user_code.parameters import Declarations, TrialParameters

_MAX_BUILDS = 300
_MAX_SWITCH_VALUES = 64
_FEW_VALUES = 6
_RANDOM_POINTS = 4
_POINTS_TO_FIND_A_MODEL = 100


@dataclass(frozen=True)
class _Probe:
    values: Params
    built: bool
    """A build that failed shows names that exist, but cannot show that a name does not."""

    def lacks(self, name: str) -> bool:
        return self.built and name not in self.values


class SpaceExplorer:
    def __init__(self, builds: Callable[[TrialParameters], bool], replaced: Params | None = None) -> None:
        self._replaced = replaced
        self._builds = builds
        self._declarations = Declarations()
        self._probes: list[_Probe] = []
        self._names: list[str] = []
        self._switches: set[str] = set()
        self._unconditional: set[str] = set()
        self._swept: set[tuple[str, Any]] = set()
        self._random = Random(0)

    def explore(self) -> Space | None:
        """None if no point could be built."""
        base = self._first_model()
        if base is None:
            return None
        self._settle()
        # Points that change everything at once show the names that need several switches together.
        for index in range(1 + _RANDOM_POINTS + 2 * len(self._switches)):
            point = self._point(lambda parameter: parameter.from_unit(self._random.random() if index else 1))  # noqa: B023
            self._vary(self._probe(base.values | self._only_switches(point)), self._without_switches(point))
            self._settle()
        return Space(
            parameters=tuple(self._parameter(n).model_copy(update={"when": self._when(n)}) for n in self._names)
        )

    def _first_model(self) -> _Probe | None:
        probe = self._probe({})
        for _ in range(_POINTS_TO_FIND_A_MODEL):
            if probe.built:
                break
            probe = self._probe(self._point(lambda parameter: parameter.from_unit(self._random.random())))
        return probe if probe.built else None

    def _settle(self) -> None:
        while len(self._probes) < _MAX_BUILDS:
            known = len(self._probes), len(self._switches), len(self._swept)
            for name in list(self._names):
                self._sweep(name)
            for name in list(self._names):
                self._when(name, probing=True)
            if known == (len(self._probes), len(self._switches), len(self._swept)):
                return

    def _sweep(self, name: str) -> None:
        """Tries the telling values of `name`, and of its neighbours in the same builds."""
        while self._unswept(name):
            base = self._examples(name)[0]
            others = self._without_switches(base.values) if name not in self._switches else (name,)
            changes = {other: values[0] for other in others if (values := self._unswept(other))}
            self._swept.update(changes.items())
            self._vary(base, changes)

    def _unswept(self, name: str) -> list[Any]:
        parameter = self._parameter(name)
        if name in self._switches or (parameter.count or 99) <= _FEW_VALUES or not parameter.ordered:
            values = _all_values(parameter)
        else:
            values = [parameter.from_unit(position) for position in (0, 0.5, 1)]
        return [value for value in reversed(values) if (name, value) not in self._swept]

    def _vary(self, base: _Probe, changes: Params) -> None:
        """Finds the switches among `changes`."""
        changes = {name: value for name, value in changes.items() if base.values.get(name, value) != value}
        if not changes:
            return
        probe = self._probe(base.values | changes)
        moved = {name for a, b in ((base, probe), (probe, base)) for name in a.values if b.lacks(name)}
        if len(changes) == 1:
            self._blame(next(iter(changes)), moved)
        elif moved or (base.built and not probe.built):
            items = list(changes.items())
            first, second = dict(items[: len(items) // 2]), dict(items[len(items) // 2 :])
            self._vary(base, first)
            middle = self._probe(base.values | first)
            self._vary(middle if middle.built and second.keys() <= middle.values.keys() else base, second)

    def _blame(self, name: str, moved: set[str]) -> None:
        if moved and _can_switch(self._parameter(name)):
            self._switches.add(name)
        else:
            # A condition cannot list a continuous range. Always offering these names loses no model.
            self._unconditional |= moved

    def _when(self, name: str, *, probing: bool = False) -> tuple[Condition, ...]:
        if name in self._unconditional or not any(probe.lacks(name) for probe in self._probes):
            return ({},)
        earlier = [other for other in self._names[: self._names.index(name)] if other in self._switches]
        conditions: list[Condition] = []
        for example in self._examples(name):
            if not any(_holds(condition, example.values) for condition in conditions):
                switches = [other for other in earlier if other in example.values]
                if probing:
                    self._probe_around(example, switches)
                conditions.append(self._widen(name, {other: (example.values[other],) for other in switches}))
        return tuple(conditions)

    def _probe_around(self, example: _Probe, switches: list[str]) -> None:
        for switch in switches:
            for value in _all_values(self._parameter(switch)):
                wanted = self._only_switches(example.values) | {switch: value}
                if not any(probe.built and self._agrees(probe, wanted, self._switches) for probe in self._probes):
                    _ = self._probe(wanted).built or self._probe(example.values | wanted)

    def _widen(self, name: str, condition: Condition) -> Condition:
        """The widest condition around this one that holds in no build without `name`."""
        without = [probe.values for probe in self._probes if probe.lacks(name) and not _holds(condition, probe.values)]

        def is_safe(wider: Condition) -> bool:
            return not any(_holds(wider, values) for values in without)

        for switch in reversed(list(condition)):
            rest = {other: values for other, values in condition.items() if other != switch}
            safe = tuple(value for value in _all_values(self._parameter(switch)) if is_safe(rest | {switch: (value,)}))
            condition = rest if is_safe(rest) else condition | {switch: safe}
        return condition

    def _probe(self, values: Params) -> _Probe:
        for probe in self._probes:
            if self._agrees(probe, values, set(probe.values)):
                return probe
        if len(self._probes) >= _MAX_BUILDS:
            return _Probe({}, built=False)
        hp = TrialParameters(values, self._declarations, self._replaced)
        built = self._builds(hp)
        self._probes.append(_Probe(dict(hp.values), built))
        self._switches |= {name for name in hp.parents if _can_switch(self._parameter(name))}
        position = 0
        for name in hp.values:
            if name not in self._names:
                self._names.insert(position, name)
            position = max(position, self._names.index(name) + 1)
        return self._probes[-1]

    def _agrees(self, probe: _Probe, values: Params, names: set[str]) -> bool:
        return all(
            value == (values[name] if name in values else self._parameter(name).from_unit(0))
            for name, value in probe.values.items()
            if name in names
        )

    def _examples(self, name: str) -> list[_Probe]:
        return sorted((probe for probe in self._probes if name in probe.values), key=lambda probe: not probe.built)

    def _point(self, choose: Callable[[Parameter], Any]) -> Params:
        return {name: choose(self._parameter(name)) for name in self._names}

    def _only_switches(self, values: Params) -> Params:
        return {name: value for name, value in values.items() if name in self._switches}

    def _without_switches(self, values: Params) -> Params:
        return {name: value for name, value in values.items() if name not in self._switches}

    def _parameter(self, name: str) -> Parameter:
        return self._declarations[name].parameter


def _can_switch(parameter: Parameter) -> bool:
    return isinstance(parameter, Choice) or (parameter.count is not None and parameter.count <= _MAX_SWITCH_VALUES)


def _all_values(parameter: Parameter) -> list[Any]:
    return [parameter.value_at(index) for index in range(parameter.count or 0)]


def _holds(condition: Condition, values: Params) -> bool:
    return all(name in values and values[name] in allowed for name, allowed in condition.items())
