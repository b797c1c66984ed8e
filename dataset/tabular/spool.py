"""Keeps the parsed rows of tables on disk, and serves samples from them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from cnntune.dataset.context import Array
from cnntune.dataset.files.arrayfiles import StoredArray
from cnntune.spec.limits import Limits


class Spool:
    """A temporary file of rows of `size` floats, each with the line that it came from."""

    def __init__(self, file: IO[bytes], size: int, limits: Limits) -> None:
        self._file = file
        self._limits = limits
        self._record = np.dtype([("line", "<i8"), ("values", "<f4", (size,))])
        self.rows = 0

    def add(self, line: int, values: Array) -> None:
        self._file.write(line.to_bytes(8, "little") + values.tobytes())
        self.rows += 1
        if self._record.itemsize * self.rows > self._limits.unpacked_bytes:
            self._limits.check("unpacked_bytes", self._record.itemsize * self.rows, "The unpacked data set")

    def take(self, start: int, count: int) -> Array:
        """`count` rows from `start`, as records with the fields `line` and `values`."""
        self._file.flush()
        size = self._record.itemsize
        return np.frombuffer(os.pread(self._file.fileno(), count * size, start * size), self._record)


@dataclass
class SpooledSamples(StoredArray):
    """An array of samples in a spool. Each sample is `steps` rows, from one of the `starts`."""

    spool: Spool
    starts: list[int]
    steps: int

    def read(self) -> Array:
        return self._take(self.starts)

    def blocks(self, scratch: Path) -> Iterator[Array]:
        for first in range(0, len(self.starts), self.block_rows):
            yield self._take(self.starts[first : first + self.block_rows])

    def _take(self, starts: list[int]) -> Array:
        return np.stack([self.spool.take(start, self.steps)["values"] for start in starts]).reshape(-1, *self.shape[1:])
