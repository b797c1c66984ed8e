"""What a reader of recordings gives."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from cnntune.dataset.context import Array


class Span(NamedTuple):
    """A window as the model takes it, and the time that it speaks for. Spans never overlap."""

    start: float
    end: float
    window: Array


@dataclass
class Recording:
    spans: Iterator[Span]
    unit: Literal["seconds", "steps"]
    length: float = 0.0
    """It is known once the spans have been read."""
