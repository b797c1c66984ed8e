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
"""Bounds the work that layers alone do not show: blocks, repetitions, and each 20 values of a layer."""
MAX_CHECKS = 20_000
_MOST_FAULTS = 20


@dataclass(frozen=True)
class Compiled:
    nodes: list[Node]
    training: dict[str, Any]
    space: Space
    warnings: tuple[str, ...]
    layer_count: int
    """With the blocks that hold them: a measure of the work to size one point."""


def compile_spec(layers: list[Any], training: dict[str, Any]) -> Compiled:
    return _Compiler().compile(layers, training)


class _Compiler:
    def __init__(self) -> None:
        self._collector = ParameterCollector(whole_number_keys())
        self._labels: dict[str, str] = {}
        self._label_counts: Counter[str] = Counter()
        self._written_layers: dict[str, LayerNode] = {}
        self._faults: dict[str, Fault] = {}
        self._layers = self._parts = self._checks = 0

    def compile(self, layers: list[Any], training: dict[str, Any]) -> Compiled:
        nodes, slotted = self._nodes(layers, "model.layers", Scope({})), {}
        for key, value in training.items():
            read = self._collector.by_name if key in keys_of_own_names() else self._collector.value
            with self._noting_faults():
                slotted[key] = read(value, f"training.{key}", key, Scope({}))
        # After a fault, a parameter may be missing only because of it.
        with suppress(InputError) if self._faults else self._noting_faults():
            self._collector.link_references()
        for node in self._written_layers.values():
            self._check([node.type, node.arguments], lambda layer, at=node.place: parse_layer(layer[0], layer[1], at))
        self._check(slotted, lambda recipe: validate(Recipe, recipe, "training"))
        if self._faults:
            raise InputError(faults=list(self._faults.values())[:_MOST_FAULTS])
        space = Space(parameters=tuple(self._collector.parameters.values()))
        return Compiled(nodes, slotted, space, tuple(self._collector.warnings.values()), self._parts)

    @contextmanager
    def _noting_faults(self) -> Iterator[None]:
        """So that one answer names them all."""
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
        label = self._label(_snake_case(given["type"]) if isinstance(given["type"], str) else "layer", place)
        if "name" in given:
            label = self._own_label(given["name"], place)
        arguments = {
            key: self._collector.value(value, f"{place}.{key}", f"{label}.{key}", scope)
            for key, value in given.items()
            if key != "name"
        }
        self._count_parts(sum(1 for _ in _leaves(given)) // 20, place)
        self._layers += 1
        if self._layers > MAX_LAYERS:
            raise TooLargeError(f"A spec may have {MAX_LAYERS} layers at most, with repeats unrolled.", place)
        node = LayerNode(place, _keras_name(label, scope), arguments.pop("type"), arguments)
        self._written_layers.setdefault(place, node)
        return node

    def _repeat(self, given: dict[str, Any], place: str, scope: Scope) -> RepeatNode:
        refuse_other_keys(given, ("repeat", "layers"), place)
        written, at = given["repeat"], f"{place}.repeat"
        count = self._collector.value(written, at, self._label("repeat", place), scope)
        counts: Any = [count]
        if isinstance(count, Slot):
            is_reference = "ref" in written
            parameter = (
                self._collector.link(count, at, scope) if is_reference else self._collector.parameters[count.name]
            )
            counts = [parameter.value_at(index) for index in range(min(parameter.count or 0, MAX_REPEAT + 2))]
        if not counts or not all(type(number) is int and 0 <= number <= MAX_REPEAT for number in counts):
            raise InputError(f"Should be a whole number from 0 to {MAX_REPEAT}, or a range or list of such.", at)
        repetitions = []
        for index in range(max(counts)):
            inner = replace(scope, repetitions=(*scope.repetitions, index))
            if index >= min(counts):
                inner = inner.given(count, tuple(number for number in counts if number > index))
            repetitions.append(self._nodes(given.get("layers"), f"{place}.layers", inner))
        return RepeatNode(count, repetitions)

    def _label(self, kind: str, place: str) -> str:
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
            return
        used = {name: self._collector.parameters[name] for name in names}
        lowest = {name: parameter.from_unit(0.0) for name, parameter in used.items()}
        with self._noting_faults():
            check(fill(slotted, lowest))
            for name, parameter in used.items():
                reached = {parent: values[0] for parent, values in parameter.when[0].items() if values}
                values = extremes(parameter)
                self._checks += len(values) * len(used)
                if self._checks > MAX_CHECKS:
                    raise TooLargeError("This spec lists too many values: use ranges.")
                for value in values:
                    check(fill(slotted, {**lowest, **reached, name: value}))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def _snake_case(layer_type: str) -> str:
    name = ALIASES.get(layer_type, layer_type).replace("PReLU", "Prelu").replace("ReLU", "Relu")
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _keras_name(label: str, scope: Scope) -> str:
    return label + "".join(f"_{index}" for index in scope.repetitions)
