"""On which line each place of a spec stands."""

from contextlib import suppress
from dataclasses import dataclass

import yaml

_DEEPEST = 64


@dataclass
class _Collection:
    place: str
    is_list: bool
    seen: int = 0
    child: str = ""


def lines_of(text: str) -> dict[str, int]:
    """Lines from 1, by places such as `model.layers[0].filters`, as far as the text can be read."""
    lines: dict[str, int] = {}
    above: list[_Collection] = []
    with suppress(yaml.YAMLError):
        for event in yaml.parse(text, yaml.SafeLoader):
            if isinstance(event, yaml.CollectionEndEvent):
                above.pop()
            elif isinstance(event, yaml.NodeEvent):
                place = _next_place(above[-1], event) if above else ""
                lines.setdefault(place, event.start_mark.line + 1 if event.start_mark else 1)
                if isinstance(event, yaml.CollectionStartEvent):
                    above.append(_Collection(place, isinstance(event, yaml.SequenceStartEvent)))
            if len(above) > _DEEPEST:
                break
    return lines


def _next_place(parent: _Collection, event: yaml.NodeEvent) -> str:
    if parent.is_list:
        parent.child = f"{parent.place}[{parent.seen}]"
    elif parent.seen % 2 == 0:
        parent.child = f"{parent.place}.{getattr(event, 'value', '')[:100]}".removeprefix(".")
    parent.seen += 1
    return parent.child
