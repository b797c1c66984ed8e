"""Splits a trial's time into parts."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

PARTS = ("input_wait", "compute", "callbacks", "tracing", "validation", "checkpoints")


class Stopwatch:
    def __init__(self, earlier: Mapping[str, float]) -> None:
        self.seconds = {part: earlier.get(part, 0.0) for part in PARTS}
        self._running: str | None = None
        self._since = 0.0

    @contextmanager
    def __call__(self, part: str) -> Iterator[None]:
        """A part that runs inside another counts only as itself."""
        outer = self.switch(part)
        try:
            yield
        finally:
            self.switch(outer)

    def move(self, seconds: float, source: str, destination: str) -> None:
        seconds = min(max(seconds, 0.0), self.seconds[source])
        self.seconds[source] -= seconds
        self.seconds[destination] += seconds

    def switch(self, part: str | None) -> str | None:
        """Until the next switch, or the end of the enclosing part. It returns the part that was running."""
        now, previous = time.perf_counter(), self._running
        if previous is not None:
            self.seconds[previous] += now - self._since
        self._running, self._since = part, now
        return previous
