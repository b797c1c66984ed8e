"""What frozen blocks make of a packed set, computed once and kept on disk for every trial and later search."""

import errno
import fcntl
import hashlib
import os
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Progress = Callable[[int, int, float], None]
"""Rows done, rows wanted, and rows a second."""

_FORMAT = 1
_PACE = struct.Struct("d")
_SECONDS_A_BATCH = 0.4
_FIRST_BATCH, _LARGEST_BATCH = 16, 1024


class FeatureView:
    """A sparse file: the measured seconds a row, a byte for each sample that says whether it is done, and the rows.

    Trainers that want the same rows share the work, by locking those bytes. A killed one loses only its batch.
    """

    def __init__(self, folder: Path, identity: object, shape: tuple[int, int], dtype: Any, most_bytes: float) -> None:
        self._samples, self._width = shape
        self._dtype = np.dtype(dtype)
        self._row_bytes = self._width * self._dtype.itemsize
        path = folder / f"{hashlib.sha256(repr((_FORMAT, identity, shape, self._dtype)).encode()).hexdigest()}.rows"
        folder.mkdir(parents=True, exist_ok=True)
        _make_room(folder, most_bytes - self._samples * self._row_bytes, keep=path)
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
        os.ftruncate(self._file, self._place(self._samples))
        os.utime(self._file)

    def close(self) -> None:
        os.close(self._file)

    @property
    def seconds_a_row(self) -> float:
        """As last measured by any trainer. 0 until then."""
        return float(_PACE.unpack(os.pread(self._file, _PACE.size, 0))[0])

    def fill(self, rows: Array, load: Callable[[], Callable[[Array], Array]], progress: Progress) -> None:
        """`load` gives what computes rows from their indices. It is not called if all are there."""
        size, seconds, computed = _FIRST_BATCH, 0.0, 0
        while len(missing := self._missing(rows)):
            progress(len(rows) - len(missing), len(rows), 1 / self.seconds_a_row if self.seconds_a_row else 0.0)
            compute = load()
            try:
                if not len(batch := self._missing(self._claim(missing, size))):
                    time.sleep(0.05)
                    continue
                started = time.perf_counter()
                self._write(batch, compute(batch))
            finally:
                fcntl.lockf(self._file, fcntl.LOCK_UN)
            # The first batch also pays for warming up.
            seconds, computed = (seconds, computed) if computed > _FIRST_BATCH else (0.0, 0)
            seconds, computed = seconds + time.perf_counter() - started, computed + len(batch)
            os.pwrite(self._file, _PACE.pack(seconds / computed), 0)
            wanted = _SECONDS_A_BATCH * computed / seconds
            size = min(max(int(wanted // _FIRST_BATCH), 2) * _FIRST_BATCH, _LARGEST_BATCH)

    def read(self, rows: Array) -> Array:
        values = np.empty((len(rows), self._width), self._dtype)
        for row, target in zip(rows.tolist(), values, strict=True):
            os.preadv(self._file, [target.data], self._place(row))
        return values.astype(np.float32, copy=False)

    def _missing(self, rows: Array) -> Array:
        missing: Array = rows[np.frombuffer(os.pread(self._file, self._samples, _PACE.size), np.uint8)[rows] == 0]
        return missing

    def _claim(self, rows: Array, most: int) -> Array:
        claimed: list[int] = []
        for row in map(int, rows):
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, _PACE.size + row)
                claimed.append(row)
            if len(claimed) == most:
                break
        return np.array(claimed, np.intp)

    def _write(self, rows: Array, values: Array) -> None:
        largest = np.finfo(self._dtype).max
        for row, value in zip(rows.tolist(), values.clip(-largest, largest).astype(self._dtype), strict=True):
            if os.pwrite(self._file, value.data, self._place(row)) < self._row_bytes:
                raise OSError(errno.ENOSPC, "No space is left for features.")
        # After a power cut, no row may count as done that is not.
        os.fsync(self._file)
        for row in rows.tolist():
            os.pwrite(self._file, b"\1", _PACE.size + row)

    def _place(self, row: int) -> int:
        return int(_PACE.size + self._samples + row * self._row_bytes)


def _make_room(folder: Path, most_bytes: float, keep: Path) -> None:
    """Least lately used first. A trainer that has a deleted view open goes on with it."""
    views = []
    for path in set(folder.glob("*.rows")) - {keep}:
        with suppress(FileNotFoundError):
            views.append((path.stat().st_mtime, path.stat().st_size, path))
    total = sum(size for _, size, _ in views)
    for _, size, path in sorted(views):
        if total > most_bytes:
            path.unlink(missing_ok=True)
            total -= size
