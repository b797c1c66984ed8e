"""What a reader of recordings gives."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cnntune.dataset.context import Array


class Span(NamedTuple):
    """A window as the model takes it, and the time that the model's answer stands for. Those times never overlap."""

    start: float
    end: float
    window: Array


@dataclass
class Recording:
    """A recording's spans, which are read as they are iterated over."""

    spans: Iterator[Span]
    unit: Literal["seconds", "steps"]
    length: float = 0.0
    """In the `unit`. That of a signal is known only once its spans have been read."""
