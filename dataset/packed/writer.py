"""Streams samples to disk, and keeps only a digest of each."""

import hashlib
from array import array
from collections.abc import Iterable
from types import TracebackType
from typing import Self

import numpy as np
from numpy.lib import format as npy
from numpy.typing import DTypeLike

from cnntune.dataset.context import Array, ImportContext, Packed
from cnntune.dataset.packed import layout
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import Kind, Scaling

_DIGEST_BYTES = 16
_DIGEST_DTYPE = f"V{_DIGEST_BYTES}"


def _digest(sample: Array) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(sample).data).digest()[:_DIGEST_BYTES]


def short_digests(digests: Array) -> Array:
    """The first 64 bits of each digest, as they are stored. So many tell the samples of any two data sets apart."""
    return digests.view("<u8")[::2].copy()


def digests_of(samples: Iterable[Array]) -> Array:
    """The digests that an import would store for these samples."""
    return short_digests(np.frombuffer(b"".join(map(_digest, samples)), _DIGEST_DTYPE))


class Writer:
    """Writes the samples' .npy file, whose number of rows is known only at the end."""

    def __init__(
        self, context: ImportContext, row_shape: tuple[int, ...], dtype: DTypeLike, scaling: Scaling | None = None
    ) -> None:
        """Only images have a fixed `scaling`. Other samples are standardised once the split is known."""
        self._context = context
        self._row_shape = row_shape
        self._dtype = np.dtype(dtype)
        self._scaling = scaling
        self._rows = 0
        self._kept = array("q")
        self._digests = bytearray()
        self._file = (context.folder / layout.X).open("wb", buffering=2**20)
        self._write_header()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        self._file.close()

    def expect(self, rows: int) -> None:
        """Refuses a data set whose `rows` would exceed the size limit, before they are read."""
        size = rows * int(np.prod(self._row_shape, dtype=object)) * self._dtype.itemsize
        self._context.limits.check("unpacked_bytes", size, "The packed data set")

    def add_samples(self, positions: Array, samples: Array) -> None:
        """Appends samples of one row each. `positions` are their places in the listing."""
        samples = np.ascontiguousarray(samples, self._dtype)
        self._kept.extend(positions.tolist())
        self._digests += b"".join(map(_digest, samples))
        self._write(samples)

    def add_sample(self, position: int, rows: Array, digest: bytes | None = None) -> None:
        """Appends one sample: one row or, for a sequence, one row for each step.

        `digest` is the sample's SHA-256, where the rows show only a part of it.
        """
        self._kept.append(position)
        self._digests += digest[:_DIGEST_BYTES] if digest else _digest(rows)
        self._write(np.ascontiguousarray(rows, self._dtype))

    def finish(self, kind: Kind) -> Packed:
        """Writes the final number of rows into the header, and says what was packed."""
        self._context.refuse_if_mostly_failed(len(self._kept))
        if not self._kept:
            raise InputError("The data set holds no samples.")
        self._file.seek(0)
        self._write_header()
        self._file.flush()
        return Packed(
            kind=kind,
            shape=self._row_shape,
            dtype=self._dtype,
            scaling=self._scaling or Scaling(),
            kept=np.array(self._kept),
            digests=np.frombuffer(self._digests, _DIGEST_DTYPE),
        )

    def _write(self, rows: Array) -> None:
        if not len(rows):
            return
        self._file.write(rows.data)
        self._rows += len(rows)

    def _write_header(self) -> None:
        # NumPy pads the header so that its length does not depend on the first axis.
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self._rows, *self._row_shape)}
        npy.write_array_header_1_0(self._file, header)
