"""Compiles a spec's `model.layers` and `training` into a tree and a space, and checks every value they can take."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from cnntune.spec.errors import Fault, InputError, TooLargeError
from cnntune.spec.language.keys import keys_of_own_names, whole_number_keys
from cnntune.spec.language.parameters import ParameterCollector, Scope, extremes, refuse_other_keys
from cnntune.spec.language.space import Space
from cnntune.spec.language.tree import Branches, LayerNode, Node, RepeatNode, ResidualNode, Slot, fill, slots_in
from cnntune.spec.network.layers import ALIASES, parse_layer
from cnntune.spec.sections.recipe import Recipe
from cnntune.spec.text.validation import validate

MAX_LAYERS = 2000
"""Counted with every repeat unrolled, and over all options of each one_of."""
MAX_REPEAT = 100
MAX_PARTS = 12_000
"""Bounds the work that layers alone do not show. A part is a block, a repetition, a layer or some of its values."""
_VALUES_IN_A_PART = 20
MAX_CHECKS = 20_000
"""Bounds the time to validate a spec: the values that are tried, times the parameters filled in for each."""
_MOST_FAULTS = 20
"""How many faults one error lists."""


@dataclass(frozen=True)
class Compiled:
    """A spec's layers and `training` with slots for the searched values, and the space of those values."""

    nodes: list[Node]
    training: dict[str, Any]
    space: Space
    warnings: tuple[str, ...]
    layer_count: int
    """Counts layers and the blocks that hold them: a measure of the work to size one point."""


def compile_spec(layers: list[Any], training: dict[str, Any]) -> Compiled:
    """Raises InputError, with all the faults found, if any point would have an invalid value."""
    return _Compiler().compile(layers, training)


class _Compiler:
    """Compiles one spec. A layer inside a `repeat` is compiled once for each repetition, under the same place."""

    def __init__(self) -> None:
        self._collector = ParameterCollector(whole_number_keys())
        self._labels: dict[str, str] = {}
        self._label_counts: Counter[str] = Counter()
        self._written_layers: dict[str, LayerNode] = {}
        self._faults: dict[str, Fault] = {}
        self._layers = self._parts = self._checks = 0

    def compile(self, layers: list[Any], training: dict[str, Any]) -> Compiled:
        nodes = self._nodes(layers, "model.layers", Scope({}))
        slotted = {}
        for key, value in training.items():
            read = self._collector.value
            if key in keys_of_own_names():
                read = self._collector.by_name
            with self._noting_faults():
                slotted[key] = read(value, f"training.{key}", key, Scope({}))
        self._link_references()
        for node in self._written_layers.values():
            self._check([node.type, node.arguments], lambda layer, at=node.place: parse_layer(layer[0], layer[1], at))
        self._check(slotted, lambda recipe: validate(Recipe, recipe, "training"))
        if self._faults:
            raise InputError(faults=list(self._faults.values())[:_MOST_FAULTS])
        space = Space(parameters=tuple(self._collector.parameters.values()))
        return Compiled(nodes, slotted, space, tuple(self._collector.warnings.values()), self._parts)

    def _link_references(self) -> None:
        if self._faults:
            # A `ref` may find no parameter only because of an earlier fault, so that is not reported too.
            with suppress(InputError):
                self._collector.link_references()
        else:
            with self._noting_faults():
                self._collector.link_references()

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        """Collects an InputError's faults and goes on, so that one answer names all of a spec's faults."""
        try:
            yield
        except TooLargeError:
            raise
        except InputError as error:
            for fault in error.faults:
                self._faults.setdefault(fault.field, fault)

    def _nodes(self, layers: Any, place: str, scope: Scope) -> list[Node]:
        if not isinstance(layers, list | tuple):
            raise InputError("Should be a list of layers, as in `[{type: Flatten}]`.", place)
        self._count_parts(1, place)
        nodes = []
        for index, layer in enumerate(layers):
            with self._noting_faults():
                nodes.append(self._node(layer, f"{place}[{index}]", scope))
        return nodes

    def _count_parts(self, count: int, place: str) -> None:
        self._parts += count
        if self._parts > MAX_PARTS:
            raise TooLargeError(f"Unrolled, this spec has over {MAX_PARTS:,} blocks and layers. Nest less.", place)

    def _node(self, given: Any, place: str, scope: Scope) -> Node:
        self._count_parts(1, place)
        if isinstance(given, str):
            given = {"type": given}
        if not isinstance(given, dict) or not {"type", "repeat", "one_of", "residual"} & given.keys():
            raise InputError("Should have one of the keys type, repeat, one_of or residual.", place)
        if "type" in given:
            return self._layer(given, place, scope)
        if "repeat" in given:
            return self._repeat(given, place, scope)
        if "residual" in given:
            refuse_other_keys(given, ("residual",), place)
            name = _keras_name(self._label("residual", place), scope)
            return ResidualNode(place, name, self._nodes(given["residual"], f"{place}.residual", scope))
        slot = self._collector.one_of(given, place, self._label("one_of", place), scope)
        options = {
            key: self._nodes(layers or [], f"{place}.one_of.{key}", scope.given(slot, (key,)))
            for key, layers in given["one_of"].items()
        }
        return Branches(slot, options)

    def _layer(self, given: dict[str, Any], place: str, scope: Scope) -> LayerNode:
        if isinstance(given["type"], str):
            label = self._label(_snake_case(given["type"]), place)
        else:
            # The type itself is searched.
            label = self._label("layer", place)
        if "name" in given:
            label = self._own_label(given["name"], place)
        arguments = {
            key: self._collector.value(value, f"{place}.{key}", f"{label}.{key}", scope)
            for key, value in given.items()
            if key != "name"
        }
        self._count_parts(_count_values(given) // _VALUES_IN_A_PART, place)
        self._layers += 1
        if self._layers > MAX_LAYERS:
            raise TooLargeError(f"A spec may have {MAX_LAYERS} layers at most, with repeats unrolled.", place)
        node = LayerNode(place, _keras_name(label, scope), arguments.pop("type"), arguments)
        self._written_layers.setdefault(place, node)
        return node

    def _repeat(self, given: dict[str, Any], place: str, scope: Scope) -> RepeatNode:
        """Unrolls the most repetitions that any point has."""
        refuse_other_keys(given, ("repeat", "layers"), place)
        count_place = f"{place}.repeat"
        count = self._collector.value(given["repeat"], count_place, self._label("repeat", place), scope)
        counts = self._possible_counts(count, given["repeat"], count_place, scope)
        if not counts or not all(type(number) is int and 0 <= number <= MAX_REPEAT for number in counts):
            message = f"Should be a whole number from 0 to {MAX_REPEAT}, or a range or list of such."
            raise InputError(message, count_place)
        repetitions = []
        for index in range(max(counts)):
            inner = replace(scope, repetitions=(*scope.repetitions, index))
            if index >= min(counts):
                # This repetition's parameters exist only where the count is high enough.
                inner = inner.given(count, tuple(number for number in counts if number > index))
            repetitions.append(self._nodes(given.get("layers"), f"{place}.layers", inner))
        return RepeatNode(count, repetitions)

    def _possible_counts(self, count: Any, written: Any, place: str, scope: Scope) -> list[Any]:
        """The values that a `repeat` can take, not yet checked. A continuous range gives none."""
        if not isinstance(count, Slot):
            return [count]
        if "ref" in written:
            parameter = self._collector.link(count, place, scope)
        else:
            parameter = self._collector.parameters[count.name]
        # One value more than there are valid counts is enough to show that a range is too long.
        listed = min(parameter.count or 0, MAX_REPEAT + 2)
        return [parameter.value_at(index) for index in range(listed)]

    def _label(self, kind: str, place: str) -> str:
        """Numbers the layers of each kind in the order written, as in `conv2d_1`. Repetitions share a label."""
        if place not in self._labels:
            self._label_counts[kind] += 1
            self._labels[place] = f"{kind}_{self._label_counts[kind]}"
        return self._labels[place]

    def _own_label(self, name: Any, place: str) -> str:
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,60}", name):
            raise InputError("A layer's name starts with a letter, then has letters, digits, _ or -.", f"{place}.name")
        return name

    def _check(self, slotted: Any, check: Callable[..., object]) -> None:
        """Tries each parameter's extremes in turn, so that no trial finds a bad value later."""
        names = dict.fromkeys(slot.name for slot in slots_in(slotted))
        if not names.keys() <= self._collector.parameters.keys():
            # A `ref` was not linked, and a fault already says why.
            return
        used = {name: self._collector.parameters[name] for name in names}
        lowest = {name: parameter.from_unit(0.0) for name, parameter in used.items()}
        with self._noting_faults():
            check(fill(slotted, lowest))
            for name, parameter in used.items():
                # The values of other parameters under which this one is used at all.
                activating = {parent: values[0] for parent, values in parameter.when[0].items() if values}
                values = extremes(parameter)
                self._checks += len(values) * len(used)
                if self._checks > MAX_CHECKS:
                    raise TooLargeError("This spec lists too many values: use ranges.")
                for value in values:
                    check(fill(slotted, {**lowest, **activating, name: value}))


def _count_values(value: Any) -> int:
    if isinstance(value, dict):
        return sum(map(_count_values, value.values()))
    if isinstance(value, list | tuple):
        return sum(map(_count_values, value))
    return 1


def _snake_case(layer_type: str) -> str:
    name = ALIASES.get(layer_type, layer_type).replace("PReLU", "Prelu").replace("ReLU", "Relu")
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _keras_name(label: str, scope: Scope) -> str:
    return label + "".join(f"_{index}" for index in scope.repetitions)
