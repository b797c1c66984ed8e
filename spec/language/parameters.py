"""Finds the parameters in a spec's values, names them, and links each `ref` to its parameter."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from cnntune.spec.errors import InputError, TooLargeError, suggest
from cnntune.spec.language.ranges import Between, FollowingEnd, Reference, Values, without_float_error
from cnntune.spec.language.space import Bound, Choice, Condition, Parameter
from cnntune.spec.language.tree import Branches, Slot
from cnntune.spec.text.validation import join_place, validate

MAX_PARAMETERS = 1000

_MARKERS = frozenset({"values", "min", "max", "ref", "one_of"})
"""The keys that make a mapping a searched value."""
_ENDS: tuple[Literal["min", "max"], ...] = ("min", "max")


@dataclass(frozen=True)
class Scope:
    """Where in the unrolled spec a value stands: under which conditions, and in which repetitions."""

    when: Condition
    repetitions: tuple[int, ...] = ()
    """The index in each enclosing `repeat`, the outermost first."""

    def indexed(self, name: str) -> str:
        """The name with its repetitions, as in `filters[0][2]`."""
        return name + "".join(f"[{index}]" for index in self.repetitions)

    def given(self, slot: Slot, values: tuple[Any, ...]) -> "Scope":
        """This scope, narrowed to where the slot's parameter has one of these values."""
        allowed = tuple(value for value in values if value in self.when.get(slot.name, values))
        return replace(self, when={**self.when, slot.name: allowed})


Reader = Callable[[Any, str, str, Scope], Any]
"""`ParameterCollector.value` or `by_name`."""


class ParameterCollector:
    """Reads a spec's values, and gathers a parameter for each one that is searched."""

    def __init__(self, whole_number_keys: frozenset[str]) -> None:
        self.parameters: dict[str, Parameter] = {}
        self.warnings: dict[str, str] = {}
        self._whole_number_keys = whole_number_keys
        self._places_by_name: dict[str, str] = {}
        # The places of keys that the user has named, such as classes.
        self._user_named_places: set[str] = set()
        self._references: list[tuple[Slot, str, Scope]] = []

    def value(self, given: Any, place: str, name: str, scope: Scope) -> Any:
        """`given`, with a slot for each searched part. `name` is what a parameter here is called by default."""
        if isinstance(given, list | tuple):
            return [self.value(item, f"{place}[{at}]", f"{name}.{at}", scope) for at, item in enumerate(given)]
        if not isinstance(given, dict):
            return given
        if not _MARKERS & given.keys():
            return self._mapping(given, place, name, scope)
        if "ref" in given:
            slot = Slot(validate(Reference, given, place).ref)
            self._references.append((slot, place, scope))
            return slot
        if "one_of" in given:
            return self._branches(given, place, name, scope, self.value)
        if "values" in given:
            return self._values(validate(Values, given, place), place, name, scope)
        return self._between(given, place, name, scope)

    def by_name(self, given: Any, place: str, name: str, scope: Scope) -> Any:
        """As `value`, for a mapping whose keys are the user's own names: a class may be called `min` or `values`."""
        if not isinstance(given, dict) or isinstance(given.get("ref"), str):
            return self.value(given, place, name, scope)
        if isinstance(given.get("values"), list | tuple):
            values = validate(Values, given, place)
            _refuse_markers([list(each.values()) for each in values.values if isinstance(each, dict)], place)
            return self._add(values.parameter(values.name or name), place, scope)
        if isinstance(given.get("one_of"), dict):
            return self._branches(given, place, name, scope, self.by_name)
        self._user_named_places.update(join_place(place, key) for key in given)
        return self._mapping(given, place, name, scope)

    def one_of(self, given: dict[str, Any], place: str, name: str, scope: Scope) -> Slot:
        """Adds the parameter that chooses among a `one_of`'s options. The caller reads the options."""
        refuse_other_keys(given, ("one_of", "name"), place)
        if not isinstance(given["one_of"], dict) or not given["one_of"]:
            mend = "Give each option a name, as in `one_of: {flat: [...], pooled: [...]}`."
            raise InputError(mend, f"{place}.one_of")
        values = validate(Values, {"values": list(given["one_of"]), "name": given.get("name")}, place)
        return self._values(values, place, name, scope)

    def link_references(self) -> None:
        """Links each `ref`. This comes last, since one may name a parameter that is written after it."""
        for slot, place, scope in self._references:
            self.link(slot, place, scope)

    def link(self, slot: Slot, place: str, scope: Scope) -> Parameter:
        """Points the slot at its parameter: that of the same repetition, or else of an enclosing one."""
        depths = range(len(scope.repetitions), -1, -1)
        candidates = (replace(scope, repetitions=scope.repetitions[:depth]).indexed(slot.name) for depth in depths)
        target = next((self.parameters[name] for name in candidates if name in self.parameters), None)
        if target is None:
            raise InputError(f"No parameter is named {slot.name!r}. {suggest(slot.name, self.parameters)}", place)
        for name, values in target.when[0].items():
            if name not in scope.when or not set(scope.when[name]) <= set(values):
                message = f"{target.name} exists only for some values of {name}, so it may be missing here."
                raise InputError(f"{message} Define it outside that repeat or one_of.", place)
        slot.name = target.name
        return target

    def _mapping(self, given: dict[str, Any], place: str, name: str, scope: Scope) -> dict[str, Any]:
        return {
            key: self.value(item, join_place(place, key), join_place(name, key), scope) for key, item in given.items()
        }

    def _branches(self, given: dict[str, Any], place: str, name: str, scope: Scope, read: Reader) -> Branches:
        slot = self.one_of(given, place, name, scope)
        options = {
            key: read(option, f"{place}.one_of.{key}", f"{name}.{key}", scope.given(slot, (key,)))
            for key, option in given["one_of"].items()
        }
        return Branches(slot, options)

    def _values(self, given: Values, place: str, name: str, scope: Scope) -> Slot:
        _refuse_markers(given.values, place)
        return self._add(given.parameter(given.name or name), place, scope)

    def _between(self, written: dict[str, Any], place: str, name: str, scope: Scope) -> Slot:
        """Adds a `{min, max}` range. An end that follows another parameter counts at its widest, with a `Bound`."""
        bounds = [self._bound(written, end, place, scope) for end in _ENDS if isinstance(written.get(end), dict)]
        given = validate(Between, written | {bound.end: self._furthest(bound) for bound in bounds}, place)
        parameter = given.parameter(given.name or name, place, fractions_allowed=not self._takes_whole_numbers(place))
        highest = parameter.from_unit(1.0)
        if given.step is not None and highest < given.max and not bounds:
            self.warnings[place] = f"{place}: {given.max} is never reached; the values are {parameter}."
        return self._add(parameter.model_copy(update={"bounds": tuple(bounds)}), place, scope)

    def _takes_whole_numbers(self, place: str) -> bool:
        if place in self._user_named_places:
            return False
        # In `layers[0].units.one_of.few` and `layers[0].units[1]` alike, the key is `units`.
        key = re.sub(r"(\[\d+\]|\.one_of\.[^.]*)+$", "", place).rpartition(".")[2]
        return key in self._whole_number_keys or key == "repeat"

    def _bound(self, written: dict[str, Any], end: Literal["min", "max"], place: str, scope: Scope) -> Bound:
        place = f"{place}.{end}"
        following = validate(FollowingEnd, written[end], place)
        followed = self.link(Slot(following.ref), place, scope)
        if not followed.ordered:
            raise InputError(f"The values of {followed.name} are not numbers. Use `one_of` to depend on it.", place)
        return Bound(end=end, ref=followed.name, times=following.times)

    def _furthest(self, bound: Bound) -> float:
        """Where the bound's end of the range lies when the range is at its widest."""
        position = 1.0 if bound.end == "max" else 0.0
        return without_float_error(self.parameters[bound.ref].from_unit(position) * bound.times)

    def _add(self, parameter: Parameter, place: str, scope: Scope) -> Slot:
        name = scope.indexed(parameter.name)
        for taken in (parameter.name, name):
            first = self._places_by_name.setdefault(taken, place)
            if first != place:
                raise InputError(
                    f"The name {taken!r} is given both at {first} and at {place}. "
                    f"Rename one, or write {{ref: {taken}}} here to share one value.",
                    place,
                )
        if len(self.parameters) >= MAX_PARAMETERS:
            raise TooLargeError(f"A spec may have {MAX_PARAMETERS} parameters at most, with repeats unrolled.", place)
        self.parameters[name] = parameter.model_copy(update={"name": name, "when": (scope.when,)})
        return Slot(name)


def extremes(parameter: Parameter) -> tuple[Any, ...]:
    """The values that, if valid, show all of the parameter's values to be."""
    if isinstance(parameter, Choice):
        return parameter.values
    # The second value shows a step that gives fractions between whole ends.
    second = parameter.min
    if (parameter.count or 0) > 1:
        second = parameter.value_at(1)
    return parameter.from_unit(0.0), second, parameter.from_unit(1.0)


def refuse_other_keys(given: dict[str, Any], valid: tuple[str, ...], place: str) -> None:
    for key in given:
        if key not in valid:
            raise InputError(f"Unknown key. {suggest(key, valid)}", join_place(place, key))


def _refuse_markers(values: Any, place: str) -> None:
    if _holds_marker(values):
        mend = "A list of values holds fixed ones. To search inside an option, write `one_of: {a: ..., b: ...}`."
        raise InputError(mend, f"{place}.values")


def _holds_marker(value: Any) -> bool:
    if isinstance(value, dict):
        return bool(_MARKERS & value.keys()) or _holds_marker(list(value.values()))
    return isinstance(value, list | tuple) and any(map(_holds_marker, value))
