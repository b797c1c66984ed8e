"""On which line each place of a spec stands."""

from contextlib import suppress
from dataclasses import dataclass

import yaml

_DEEPEST = 64
"""Reading stops at this depth of nesting, so that a malformed text cannot take long."""


@dataclass
class _Collection:
    """A YAML list or mapping that is being read."""

    place: str
    is_list: bool
    seen: int = 0
    """How many of its nodes have been read. In a mapping, keys and values alternate."""
    child: str = ""
    """The place of its latest item."""


def lines_of(text: str) -> dict[str, int]:
    """Lines from 1, by places such as `model.layers[0].filters`, as far as the text can be read."""
    lines: dict[str, int] = {}
    above: list[_Collection] = []
    with suppress(yaml.YAMLError):
        for event in yaml.parse(text, yaml.SafeLoader):
            if isinstance(event, yaml.CollectionEndEvent):
                above.pop()
            elif isinstance(event, yaml.NodeEvent):
                place = ""
                if above:
                    place = _next_place(above[-1], event)
                line = event.start_mark.line if event.start_mark else 0
                lines.setdefault(place, line + 1)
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
