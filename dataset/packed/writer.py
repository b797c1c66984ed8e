"""Streams samples to disk, and keeps only a digest of each."""

import hashlib
from array import array
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.lib import format as npy
from numpy.typing import DTypeLike

from cnntune.dataset.context import Array, ImportContext, Packed
from cnntune.dataset.packed import layout
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import Kind, Scaling

_SAMPLED_VALUES = 2**20


def _digest(sample: Array) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(sample).data).digest()[:16]


class Moments:
    """The running mean and spread of each channel."""

    def __init__(self) -> None:
        self.count = 0
        self._origin: Any = None
        self._sum: Any = 0.0
        self._squares: Any = 0.0

    def add(self, values: Array) -> None:
        rows = values.reshape(-1, values.shape[-1])
        if self._origin is None:
            # Sums about a typical value keep their precision when the mean dwarfs the spread.
            self._origin = rows[0].astype(np.float64)
        step = max(1, 2**16 // rows.shape[1])
        for start in range(0, len(rows), step):
            centred = rows[start : start + step] - self._origin
            self._sum += np.einsum("ij->j", centred)
            self._squares += np.einsum("ij,ij->j", centred, centred)
        self.count += len(rows)

    def result(self) -> tuple[Array, Array]:
        """The mean and the variance."""
        shift = self._sum / self.count
        return self._origin + shift, np.maximum(self._squares / self.count - shift**2, 0)


def _rounded(values: Array) -> tuple[float, ...]:
    return tuple(float(f"{value:.8g}") for value in values)


def _standardising(mean: Array, variance: Array) -> Scaling:
    scale = 1 / np.sqrt(np.where(variance > 1e-60, variance, 1))
    scales, offsets = _rounded(scale), _rounded(-mean * scale)
    return Scaling(scale=scales, offset=offsets) if len(scales) > 1 else Scaling(scale=scales[0], offset=offsets[0])


class Writer:
    """Writes an .npy file whose number of rows is known only at the end."""

    def __init__(
        self, context: ImportContext, row_shape: tuple[int, ...], dtype: DTypeLike, scaling: Scaling | None = None
    ) -> None:
        """Without a `scaling`, the one that standardises the training samples is worked out."""
        self._context, self._row_shape, self._dtype, self._scaling = context, row_shape, np.dtype(dtype), scaling
        self._rows = 0
        self._kept = array("q")
        self._digests = bytearray()
        self._moments = Moments()
        self._file = (context.folder / layout.X).open("wb", buffering=2**20)
        self._write_header()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        self._file.close()

    def expect(self, rows: int) -> None:
        size = rows * int(np.prod(self._row_shape, dtype=object)) * self._dtype.itemsize
        self._context.limits.check("unpacked_bytes", size, "The packed data set")

    def add_samples(self, positions: Array, samples: Array, side: int) -> None:
        samples = np.ascontiguousarray(samples, self._dtype)
        self._kept.extend(positions.tolist())
        self._digests += b"".join(map(_digest, samples))
        self._write(samples, side)

    def add_sample(self, position: int, rows: Array, side: int) -> None:
        """One sample, as one row or, for a sequence, as one row for each step."""
        self._kept.append(position)
        self._digests += _digest(rows)
        self._write(np.ascontiguousarray(rows, self._dtype), side)

    def finish(self, kind: Kind) -> Packed:
        self._context.refuse_if_mostly_failed(len(self._kept))
        if not self._kept:
            raise InputError("The data set holds no samples.")
        self._file.seek(0)
        self._write_header()
        self._file.flush()
        if not self._moments.count:
            rows = np.load(self._file.name, mmap_mode="r")
            self._moments.add(np.array(rows[:: max(1, min(rows.size // _SAMPLED_VALUES, len(rows) // 32))]))
        mean, variance = self._moments.result()
        return Packed(
            kind=kind,
            shape=self._row_shape,
            dtype=self._dtype,
            scaling=self._scaling or _standardising(mean, variance),
            kept=np.array(self._kept),
            digests=np.frombuffer(self._digests, "V16"),
            mean=_rounded(mean),
            variance=_rounded(variance),
        )

    def _write(self, rows: Array, side: int) -> None:
        if not len(rows):
            return
        self._file.write(rows.data)
        self._rows += len(rows)
        if self._scaling is None and side == layout.TRAIN:
            self._moments.add(rows)

    def _write_header(self) -> None:
        # NumPy pads the header so that its length does not depend on the first axis.
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self._rows, *self._row_shape)}
        npy.write_array_header_1_0(self._file, header)
