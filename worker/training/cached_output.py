"""What a fixed computation gives for each sample, such as a frozen backbone's features: computed once, and shared.

An output is one sparse file:

    pace        the measured seconds for a row, and their checksum
    checksums   one for each sample, or 0 while its row is missing
    rows        one for each sample

A row counts only while it matches its checksum, so whatever a power cut, a full disk or a careless copy has damaged is
computed again. Trainers that want the same rows share the work: each locks the checksums of the batch that it computes,
and a killed one loses only that batch.
"""

import errno
import fcntl
import hashlib
import math
import os
import struct
import time
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Compute = Callable[[Array], Array]
"""From sample indices to a row for each."""
Progress = Callable[[int, int, float], None]
"""Rows done, rows wanted, and rows a second."""

_FORMAT = 2
"""Part of each file's name, so files of another layout are never read."""
_PACE = struct.Struct("<dI")
_CHECKSUM = struct.Struct("<I")
_MISSING = 0
_SECONDS_A_BATCH = 0.4
"""Short enough for live progress, and for trainers to finish a shared output together."""
_FIRST_BATCH = 16
"""Rows to compute before the pace is known. Later batches are multiples of it."""
_LARGEST_BATCH = 1024
_WAIT_SECONDS = 0.05
"""Between looks at rows that another trainer has locked."""


class CachedOutput:
    """One computation's rows on disk, computed as they are asked for.

    `identity` is whatever decides the values, and its `repr` is hashed into the file's name. `load` gives the
    computation, and is called only for missing rows. Other outputs are deleted to keep `folder` within `most_bytes`.

    >>> squares = CachedOutput(folder, "squares", (100, 1), np.float32, 1e6, lambda: lambda rows: rows[:, None] ** 2)
    >>> squares.read(np.array([3])).tolist()
    [[9.0]]
    """

    def __init__(
        self,
        folder: Path,
        identity: object,
        shape: tuple[int, int],
        dtype: Any,
        most_bytes: float,
        load: Callable[[], Compute],
    ) -> None:
        self._samples, self._width = shape
        self._dtype = np.dtype(dtype)
        self._load = load
        self._row_bytes = self._width * self._dtype.itemsize
        self._path = _path_of(folder, identity, shape, self._dtype)
        folder.mkdir(parents=True, exist_ok=True)
        _make_room(folder, most_bytes - self._samples * self._row_bytes, keep=self._path)
        self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        os.ftruncate(self._file, self._row_offset(self._samples))
        os.utime(self._file)

    def take_over(self, identity: object, samples: int, places: Array) -> None:
        """Copies the rows that another output of the same computation has, for data with some of the same samples.

        `places` has each sample's index among the other's `samples`, or -1.
        """
        folder = self._path.parent
        shape = samples, self._width
        rows = self._missing(np.flatnonzero(places >= 0))
        if not len(rows) or not _path_of(folder, identity, shape, self._dtype).exists():
            return
        with closing(CachedOutput(folder, identity, shape, self._dtype, math.inf, self._load)) as other:
            rows = rows[~np.isin(places[rows], other._missing(places[rows]))]
            for start in range(0, len(rows), _FIRST_BATCH):
                batch = rows[start : start + _FIRST_BATCH]
                values = np.zeros((len(batch), self._width), self._dtype)
                damaged = other._read_into(values, places[batch], np.arange(len(batch)))
                self._write(np.delete(batch, damaged), np.delete(values, damaged, axis=0))
            if pace := other.seconds_a_row:
                self._write_pace(pace)

    def close(self) -> None:
        os.close(self._file)

    @property
    def seconds_a_row(self) -> float:
        """The pace of the computation, as last measured by any trainer. 0 until then."""
        seconds, checksum = _PACE.unpack(self._read_at(0, _PACE.size))
        if checksum != _pace_checksum(seconds):
            return 0.0
        return float(seconds)

    def fill(self, rows: Array, progress: Progress = lambda *_: None) -> None:
        """Computes the samples' missing rows, and waits for those that another trainer is computing."""
        batch_size = _FIRST_BATCH
        timed_seconds, timed_rows = 0.0, 0
        while len(missing := self._missing(rows)):
            pace = self.seconds_a_row
            rows_a_second = 1 / pace if pace else 0.0
            progress(len(rows) - len(missing), len(rows), rows_a_second)
            computed, seconds = self._compute_some(missing, batch_size)
            if not computed:
                time.sleep(_WAIT_SECONDS)
                continue
            if timed_rows <= _FIRST_BATCH:
                # The first batch also paid for warming up.
                timed_seconds, timed_rows = 0.0, 0
            timed_seconds += seconds
            timed_rows += computed
            pace = timed_seconds / timed_rows
            self._write_pace(pace)
            multiples = int(_SECONDS_A_BATCH / pace // _FIRST_BATCH)
            batch_size = min(max(multiples, 2) * _FIRST_BATCH, _LARGEST_BATCH)

    def read(self, rows: Array, progress: Progress = lambda *_: None) -> Array:
        """The samples' rows as float32. Any that are missing or damaged are computed first."""
        values = np.zeros((len(rows), self._width), self._dtype)
        unread = self._read_into(values, rows, np.arange(len(rows)))
        if len(unread):
            for row in rows[unread].tolist():
                self._write_at(self._checksum_offset(row), _CHECKSUM.pack(_MISSING))
            self.fill(np.unique(rows[unread]), progress)
            unread = self._read_into(values, rows, unread)
        if len(unread):
            # Another trainer has marked them as missing meanwhile, or this disk does not keep what it is given.
            values[unread] = self._in_range(self._load()(rows[unread]))
        return values.astype(np.float32, copy=False)

    def _read_into(self, values: Array, rows: Array, places: Array) -> Array:
        """Reads `rows[places]` into `values[places]`, and returns the places whose checksums do not match."""
        failed = []
        for place, row in zip(places.tolist(), rows[places].tolist(), strict=True):
            (stored,) = _CHECKSUM.unpack(self._read_at(self._checksum_offset(row), _CHECKSUM.size))
            os.preadv(self._file, [values[place].data], self._row_offset(row))
            if stored != _row_checksum(row, values[place]):
                failed.append(place)
        return np.array(failed, np.intp)

    def _missing(self, rows: Array) -> Array:
        checksums = np.frombuffer(self._read_at(self._checksum_offset(0), self._samples * _CHECKSUM.size), "<u4")
        missing: Array = rows[checksums[rows] == _MISSING]
        return missing

    def _compute_some(self, missing: Array, most: int) -> tuple[int, float]:
        """Returns how many rows this trainer got to compute, and in how many seconds."""
        compute = self._load()
        try:
            # Another trainer may have finished some between the look and the lock.
            batch = self._missing(self._lock(missing, most))
            started = time.perf_counter()
            if len(batch):
                self._write(batch, compute(batch))
            return len(batch), time.perf_counter() - started
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN)

    def _lock(self, rows: Array, most: int) -> Array:
        """Locks up to `most` of the rows, passing over those that another trainer holds, and returns them."""
        locked: list[int] = []
        for row in map(int, rows):
            with suppress(BlockingIOError, PermissionError):
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, _CHECKSUM.size, self._checksum_offset(row))
                locked.append(row)
            if len(locked) == most:
                break
        return np.array(locked, np.intp)

    def _write(self, rows: Array, values: Array) -> None:
        for row, value in zip(rows.tolist(), self._in_range(values), strict=True):
            self._write_at(self._row_offset(row), value.tobytes())
            self._write_at(self._checksum_offset(row), _CHECKSUM.pack(_row_checksum(row, value)))

    def _write_pace(self, seconds: float) -> None:
        self._write_at(0, _PACE.pack(seconds, _pace_checksum(seconds)))

    def _in_range(self, values: Array) -> Array:
        """The values in the stored type, clipped so that none becomes infinite."""
        largest = np.finfo(self._dtype).max
        return np.ascontiguousarray(values.clip(-largest, largest), self._dtype)

    def _read_at(self, offset: int, size: int) -> bytes:
        """Bytes beyond the end of a truncated file read as zeros, which marks their rows as missing."""
        return os.pread(self._file, size, offset).ljust(size, b"\0")

    def _write_at(self, offset: int, data: bytes) -> None:
        """An error names the file, so that the user is told which disk is full."""
        try:
            written = os.pwrite(self._file, data, offset)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self._path)) from None
        if written < len(data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._path))

    def _checksum_offset(self, row: int) -> int:
        return _PACE.size + row * _CHECKSUM.size

    def _row_offset(self, row: int) -> int:
        return int(self._checksum_offset(self._samples) + row * self._row_bytes)


def _path_of(folder: Path, identity: object, shape: tuple[int, int], dtype: np.dtype[Any]) -> Path:
    return folder / f"{hashlib.sha256(repr((_FORMAT, identity, shape, dtype)).encode()).hexdigest()}.rows"


def _row_checksum(row: int, values: Array) -> int:
    """Never `_MISSING`. The row's number is its seed, so a row that has slipped to another place fails."""
    return zlib.crc32(values.data, row + 1) or _MISSING + 1


def _pace_checksum(seconds: float) -> int:
    return zlib.crc32(struct.pack("<d", seconds))


def _make_room(folder: Path, most_bytes: float, keep: Path) -> None:
    """Deletes the least recently used outputs first. A trainer that has a deleted one open goes on with it."""
    outputs = []
    for path in set(folder.glob("*.rows")) - {keep}:
        with suppress(FileNotFoundError):
            outputs.append((path.stat().st_mtime, path.stat().st_size, path))
    total = sum(size for _, size, _ in outputs)
    for _, size, path in sorted(outputs):
        if total > most_bytes:
            path.unlink(missing_ok=True)
            total -= size
