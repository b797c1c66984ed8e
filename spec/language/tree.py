"""A compiled spec: its layers and training values, with a slot wherever a parameter decides."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from cnntune.spec.base import Params


@dataclass
class Slot:
    name: str


@dataclass(frozen=True)
class Branches:
    """A `one_of`. Its options are values, or lists of nodes."""

    slot: Slot
    options: dict[str, Any]


@dataclass(frozen=True)
class LayerNode:
    place: str
    name: str
    type: Any
    arguments: dict[str, Any]


@dataclass(frozen=True)
class RepeatNode:
    count: int | Slot
    repetitions: list[list["Node"]]


@dataclass(frozen=True)
class ResidualNode:
    place: str
    name: str
    nodes: list["Node"]


Node = LayerNode | RepeatNode | ResidualNode | Branches


def fill(value: Any, params: Params) -> Any:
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
    if isinstance(value, Slot):
        yield value
    elif isinstance(value, Branches):
        yield value.slot
        yield from slots_in(value.options)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from slots_in(item)


def chosen_nodes(nodes: list[Node], params: Params) -> Iterator[LayerNode | ResidualNode]:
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
    return [
        {"residual": fixed_layers(node.nodes, params)}
        if isinstance(node, ResidualNode)
        else fill({"type": node.type, **node.arguments}, params)
        for node in chosen_nodes(nodes, params)
    ]
