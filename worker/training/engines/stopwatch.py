"""Splits a trial's time into parts."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

PARTS = ("input_wait", "compute", "callbacks", "tracing", "validation", "checkpoints")


class Stopwatch:
    """Adds up the seconds spent in each of `PARTS`, as in `with watch("compute"): ...`. One part runs at a time."""

    def __init__(self, earlier: Mapping[str, float]) -> None:
        self.seconds = {part: earlier.get(part, 0.0) for part in PARTS}
        self._running: str | None = None
        self._since = 0.0

    @contextmanager
    def __call__(self, part: str) -> Iterator[None]:
        """Times a block. The part that was running is paused until the block ends."""
        outer = self.switch(part)
        try:
            yield
        finally:
            self.switch(outer)

    def move(self, seconds: float, source: str, destination: str) -> None:
        """Books time to another part after the fact, such as a wait for input that was timed inside a step."""
        seconds = min(max(seconds, 0.0), self.seconds[source])
        self.seconds[source] -= seconds
        self.seconds[destination] += seconds

    def switch(self, part: str | None) -> str | None:
        """Runs `part` until the next switch or the end of the enclosing block. Returns the part that was running."""
        now = time.perf_counter()
        previous = self._running
        if previous is not None:
            self.seconds[previous] += now - self._since
        self._running = part
        self._since = now
        return previous
