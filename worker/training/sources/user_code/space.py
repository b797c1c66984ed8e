"""Finds a hypermodel's parameters, and when each exists, by building it at well-chosen points.

A *switch* is a parameter whose value decides which others are asked for. Most parameters are not, so many are changed
in one build, and the changes are split only when the set of names moves. Each switch is then tried at all its values.

A *probe* is one build. To *sweep* a parameter is to probe it at each value that could show it to be a switch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from cnntune.spec.base import Params
from cnntune.spec.language.space import Choice, Condition, Parameter, Space
from cnntune.worker.training.sources.user_code.parameters import Declarations, TrialParameters

_MAX_BUILDS = 300
"""Bounds the wait before a search starts. A parameter that no build has reached by then keeps its default."""
_MAX_SWITCH_VALUES = 64
"""A range with more values is never a switch, since each of a switch's values costs builds."""
_FEW_VALUES = 6
"""A range with up to this many values is swept at all of them, and a longer one at its ends and its middle."""
_RANDOM_POINTS = 4
_RANDOM_POINTS_PER_SWITCH = 2
"""More random points find rarer combinations of switches, and cost more builds."""
_POINTS_TO_FIND_A_MODEL = 100
"""How many random points are tried if the lowest point has no model."""


@dataclass(frozen=True)
class _Probe:
    """One build, with the values of the parameters that it asked for."""

    values: Params
    built: bool
    """A build that failed shows names that exist, but cannot show that a name does not."""

    def lacks(self, name: str) -> bool:
        return self.built and name not in self.values


class SpaceExplorer:
    """Finds the space of code that declares its parameters as it runs."""

    def __init__(self, builds: Callable[[TrialParameters], bool], replaced: Params | None = None) -> None:
        """`builds` runs the user's code and says whether it gave a model. `replaced` is `model.parameters`."""
        self._replaced = replaced
        self._builds = builds
        self._declarations = Declarations()
        self._probes: list[_Probe] = []
        self._names: list[str] = []
        """All parameters so far, in the order in which the code asks for them."""
        self._switches: set[str] = set()
        self._unconditional: set[str] = set()
        """Parameters that depend on one which cannot be a switch. They are part of every point."""
        self._swept: set[tuple[str, Any]] = set()
        self._random = Random(0)

    def explore(self) -> Space | None:
        """The space, or None if no point could be built."""
        base = self._first_model()
        if base is None:
            return None
        self._settle()
        # Points that change everything at once show the names that need several switches together.
        random_points = _RANDOM_POINTS + _RANDOM_POINTS_PER_SWITCH * len(self._switches)
        self._explore_from(base, {name: self._parameter(name).from_unit(1) for name in self._names})
        for _ in range(random_points):
            self._explore_from(base, self._random_point())
        parameters = (self._parameter(name).model_copy(update={"when": self._when(name)}) for name in self._names)
        return Space(parameters=tuple(parameters))

    def _explore_from(self, base: _Probe, point: Params) -> None:
        """Moves from `base` to `point`, the known switches first, and follows up whatever that shows."""
        switched = self._probe(base.values | self._only_switches(point))
        self._vary(switched, self._without_switches(point))
        self._settle()

    def _first_model(self) -> _Probe | None:
        probe = self._probe({})
        for _ in range(_POINTS_TO_FIND_A_MODEL):
            if probe.built:
                break
            probe = self._probe(self._random_point())
        return probe if probe.built else None

    def _settle(self) -> None:
        """Sweeps every parameter and probes every condition, until that shows nothing new."""
        while len(self._probes) < _MAX_BUILDS:
            known = len(self._probes), len(self._switches), len(self._swept)
            for name in list(self._names):
                self._sweep(name)
            for name in list(self._names):
                self._when(name, probing=True)
            if known == (len(self._probes), len(self._switches), len(self._swept)):
                return

    def _sweep(self, name: str) -> None:
        """Probes the values of `name` that are left. Unless it is a switch, other non-switches share those builds."""
        while self._unswept(name):
            base = self._examples(name)[0]
            together = [name] if name in self._switches else list(self._without_switches(base.values))
            changes = {}
            for other in together:
                if values := self._unswept(other):
                    changes[other] = values[0]
            self._swept.update(changes.items())
            self._vary(base, changes)

    def _unswept(self, name: str) -> list[Any]:
        parameter = self._parameter(name)
        has_few_values = 0 < (parameter.count or 0) <= _FEW_VALUES
        if name in self._switches or has_few_values or not parameter.ordered:
            values = _all_values(parameter)
        else:
            values = [parameter.from_unit(position) for position in (0, 0.5, 1)]
        return [value for value in reversed(values) if (name, value) not in self._swept]

    def _vary(self, base: _Probe, changes: Params) -> None:
        """Finds the switches among `changes`, by halving them for as long as the set of names differs from `base`'s."""
        changes = {name: value for name, value in changes.items() if base.values.get(name, value) != value}
        if not changes:
            return
        probe = self._probe(base.values | changes)
        moved = set(filter(probe.lacks, base.values)) | set(filter(base.lacks, probe.values))
        if len(changes) == 1:
            self._blame(next(iter(changes)), moved)
        elif moved or (base.built and not probe.built):
            items = list(changes.items())
            first, second = dict(items[: len(items) // 2]), dict(items[len(items) // 2 :])
            self._vary(base, first)
            middle = self._probe(base.values | first)
            if middle.built and second.keys() <= middle.values.keys():
                self._vary(middle, second)
            else:
                self._vary(base, second)

    def _blame(self, name: str, moved: set[str]) -> None:
        """Notes that a change of `name` alone made the parameters in `moved` appear or disappear."""
        if moved and _can_switch(self._parameter(name)):
            self._switches.add(name)
        else:
            # A condition cannot list a continuous range. Always offering these names loses no model.
            self._unconditional |= moved

    def _when(self, name: str, *, probing: bool = False) -> tuple[Condition, ...]:
        """The conditions, any one of which makes the parameter exist. With `probing`, it builds more to find them."""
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
        """Probes the points that differ from `example` in one of these switches."""
        for switch in switches:
            for value in _all_values(self._parameter(switch)):
                wanted = self._only_switches(example.values) | {switch: value}
                if any(probe.built and self._agrees(probe, wanted, self._switches) for probe in self._probes):
                    continue
                if not self._probe(wanted).built:
                    # The other parameters' lowest values give no model, but those of the example may.
                    self._probe(example.values | wanted)

    def _widen(self, name: str, condition: Condition) -> Condition:
        """The widest condition around this one that holds in no build without `name`."""
        without = [probe.values for probe in self._probes if probe.lacks(name) and not _holds(condition, probe.values)]

        def is_safe(wider: Condition) -> bool:
            return not any(_holds(wider, values) for values in without)

        for switch in reversed(list(condition)):
            rest = {other: values for other, values in condition.items() if other != switch}
            if is_safe(rest):
                condition = rest
            else:
                values = _all_values(self._parameter(switch))
                condition = condition | {switch: tuple(value for value in values if is_safe(rest | {switch: (value,)}))}
        return condition

    def _probe(self, values: Params) -> _Probe:
        """Builds at these values, with the lowest for any other parameter, unless an earlier probe did the same."""
        for probe in self._probes:
            if self._agrees(probe, values, set(probe.values)):
                return probe
        if len(self._probes) >= _MAX_BUILDS:
            return _Probe({}, built=False)
        hp = TrialParameters(values, self._declarations, self._replaced)
        built = self._builds(hp)
        self._probes.append(_Probe(dict(hp.values), built))
        self._switches |= {name for name in hp.parents if _can_switch(self._parameter(name))}
        # A new name goes right after those that this build asked for before it.
        position = 0
        for name in hp.values:
            if name not in self._names:
                self._names.insert(position, name)
            position = max(position, self._names.index(name) + 1)
        return self._probes[-1]

    def _agrees(self, probe: _Probe, values: Params, names: set[str]) -> bool:
        """Whether a build at `values` would give these `names` the values that they had in `probe`."""

        def value_of(name: str) -> Any:
            if name in values:
                return values[name]
            return self._parameter(name).from_unit(0)

        return all(value == value_of(name) for name, value in probe.values.items() if name in names)

    def _examples(self, name: str) -> list[_Probe]:
        """The probes that asked for this parameter, those that gave a model first."""
        return sorted((probe for probe in self._probes if name in probe.values), key=lambda probe: not probe.built)

    def _random_point(self) -> Params:
        return {name: self._parameter(name).from_unit(self._random.random()) for name in self._names}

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
