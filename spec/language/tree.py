"""A compiled spec: its layers and training values, with a slot wherever a parameter decides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from cnntune.spec.base import Params

Built = TypeVar("Built")
_MOST_REMEMBERED = 4096


@dataclass
class Slot:
    """Stands for a parameter's value. It is mutable because a `ref` gets its full name only when it is linked."""

    name: str


@dataclass(frozen=True)
class Branches:
    """A `one_of`. Its options are values, or lists of nodes."""

    slot: Slot
    options: dict[str, Any]


@dataclass(frozen=True)
class LayerNode:
    """One layer. Its type and its arguments may hold slots."""

    place: str
    name: str
    type: Any
    arguments: dict[str, Any]


@dataclass(frozen=True)
class RepeatNode:
    """A `repeat`, unrolled as far as any point goes. A point uses the first `count` repetitions."""

    count: int | Slot
    repetitions: list[list["Node"]]


@dataclass(frozen=True)
class ResidualNode:
    """A `residual` block, which adds its input to the output of its nodes."""

    place: str
    name: str
    nodes: list["Node"]


Node = LayerNode | RepeatNode | ResidualNode | Branches


def fill(value: Any, params: Params) -> Any:
    """The value at one point: with each slot's value, and each `one_of`'s chosen option."""
    if isinstance(value, Slot):
        return params[value.name]
    if isinstance(value, Branches):
        return fill(value.options[params[value.slot.name]], params)
    if isinstance(value, dict):
        return {key: fill(item, params) for key, item in value.items()}
    if isinstance(value, list):
        return [fill(item, params) for item in value]
    return value


def slots_in(value: Any) -> Iterator[Slot]:
    """Every slot in the value, under all options."""
    if isinstance(value, Slot):
        yield value
    elif isinstance(value, Branches):
        yield value.slot
        yield from slots_in(value.options)
    elif isinstance(value, dict):
        yield from slots_in(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from slots_in(item)


class Section(Generic[Built]):
    """Builds a part of a spec at any point. Points that agree in the part's own parameters share what was built."""

    def __init__(self, slotted: Any, build: Callable[[Any], Built]) -> None:
        self._slotted = slotted
        self._build = build
        self._names = [slot.name for slot in slots_in(slotted)]
        self._built: dict[str, Built] = {}

    def at(self, params: Params) -> Built:
        # As text, since a value may be a list, and since 1 equals True.
        key = repr([params.get(name) for name in self._names])
        built = self._built.get(key)
        if built is None:
            if len(self._built) >= _MOST_REMEMBERED:
                self._built.clear()
            built = self._built[key] = self._build(fill(self._slotted, params))
        return built


def chosen_nodes(nodes: list[Node], params: Params) -> Iterator[LayerNode | ResidualNode]:
    """The layers and residual blocks at one point, in order."""
    for node in nodes:
        if isinstance(node, RepeatNode):
            for repetition in node.repetitions[: fill(node.count, params)]:
                yield from chosen_nodes(repetition, params)
        elif isinstance(node, Branches):
            yield from chosen_nodes(node.options[params[node.slot.name]], params)
        else:
            yield node


def fixed_layers(nodes: list[Node], params: Params) -> list[dict[str, Any]]:
    """The layers at one point, as a spec would write them."""
    layers = []
    for node in chosen_nodes(nodes, params):
        if isinstance(node, ResidualNode):
            layers.append({"residual": fixed_layers(node.nodes, params)})
        else:
            layers.append(fill({"type": node.type, **node.arguments}, params))
    return layers
