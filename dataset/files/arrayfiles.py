"""Reads .npy and IDX arrays a block at a time. Nothing is ever unpickled."""

import io
import math
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from tokenize import TokenError
from typing import IO, Any, Self

import numpy as np
from numpy.lib import format as npy

from cnntune.dataset.context import Array, SampleError
from cnntune.dataset.files.streams import READ_ERRORS, Opener, decompressed, raise_machine_fault

_BLOCK_BYTES = 4 * 2**20
"""How much of an array is held at a time. Larger blocks take fewer calls, and more memory."""
_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
"""By their codes in IDX, the format of MNIST: two zero bytes, the code, the number of axes, and each axis' size."""


@dataclass
class StoredArray(ABC):
    """An array that need not fit in memory. Its methods raise SampleError if it cannot be read."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        """In bytes."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def block_rows(self) -> int:
        return max(1, _BLOCK_BYTES // max(1, math.prod(self.shape[1:]) * self.dtype.itemsize))

    @abstractmethod
    def read(self) -> Array: ...

    @abstractmethod
    def blocks(self, scratch: Path) -> Iterator[Array]:
        """Consecutive slices along the first axis."""


Arrays = dict[str, Callable[[], StoredArray]]
"""Arrays by name, each opened only if it is needed."""


def array_files(files: dict[str, Opener]) -> Arrays:
    return {name: partial(ArrayFile.open, name, opener) for name, opener in files.items()}


@dataclass
class ArrayFile(StoredArray):
    """An array in an .npy or IDX file, which may be compressed."""

    opener: Opener
    fortran_order: bool

    @classmethod
    def open(cls, name: str, opener: Opener) -> Self:
        try:
            with opener() as file:
                shape, dtype, fortran_order = _read_header(decompressed(file))
            return cls(name, shape, dtype, opener, fortran_order)
        except (*READ_ERRORS, ValueError, SyntaxError, TokenError, struct.error) as error:
            raise_machine_fault(error)
            raise SampleError(f"it is not a readable array ({error})") from error

    @classmethod
    def holding(cls, name: str, values: Array) -> Self:
        """An array file in memory."""
        buffer = io.BytesIO()
        np.save(buffer, values, allow_pickle=False)
        return cls.open(name, lambda: io.BytesIO(buffer.getvalue()))

    def read(self) -> Array:
        try:
            with self.opener() as file:
                values = self._take(_at_values(file), math.prod(self.shape))
        except READ_ERRORS as error:
            raise_machine_fault(error)
            raise SampleError(f"it is damaged ({error})") from error
        if self.fortran_order:
            return values.reshape(self.shape, order="F")
        return values.reshape(self.shape)

    def blocks(self, scratch: Path) -> Iterator[Array]:
        row_size = math.prod(self.shape[1:])
        step = self.block_rows
        try:
            with self.opener() as file:
                stream = _at_values(file)
                if self.fortran_order:
                    yield from self._transposed_blocks(stream, step, scratch)
                    return
                for start in range(0, self.shape[0], step):
                    rows = min(step, self.shape[0] - start)
                    yield self._take(stream, rows * row_size).reshape(-1, *self.shape[1:])
        except READ_ERRORS as error:
            raise_machine_fault(error)
            raise SampleError(f"it is damaged ({error})") from error

    def _transposed_blocks(self, stream: IO[bytes], step: int, scratch: Path) -> Iterator[Array]:
        """Column-major data has no consecutive samples to stream, so it is mapped from a plain copy."""
        with TemporaryFile(dir=scratch) as copy:
            while copy.tell() < self.size and (block := stream.read(_BLOCK_BYTES)):
                copy.write(block)
            if copy.tell() < self.size:
                raise EOFError("it ends too early")
            copy.flush()
            values = np.memmap(copy, self.dtype, "r", shape=self.shape, order="F")
            for start in range(0, len(values), step):
                yield np.ascontiguousarray(values[start : start + step])

    def _take(self, stream: IO[bytes], count: int) -> Array:
        size = count * self.dtype.itemsize
        data = bytearray()
        # Memory grows with what the file really holds, not with what its header claims.
        while len(data) < size:
            block = stream.read(min(size - len(data), 2 * _BLOCK_BYTES))
            if not block:
                raise EOFError("it ends too early")
            data += block
        return np.frombuffer(data, self.dtype)


def _at_values(file: IO[bytes]) -> IO[bytes]:
    """The file as a stream that stands just past its header."""
    stream = decompressed(file)
    _read_header(stream)
    return stream


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any], bool]:
    """The array's shape and type, and whether it is in column-major order."""
    head = file.read(4)
    if len(head) == 4 and head[:2] == b"\0\0" and head[2] in _IDX_TYPES:
        _, _, type_code, axes = head
        return struct.unpack(f">{axes}I", file.read(4 * axes)), np.dtype(_IDX_TYPES[type_code]), False
    if head + file.read(2) != npy.MAGIC_PREFIX:
        raise ValueError("it is neither .npy nor IDX")
    version = tuple(file.read(2))
    if version == (1, 0):
        shape, fortran_order, dtype = npy.read_array_header_1_0(file)
    else:
        shape, fortran_order, dtype = npy.read_array_header_2_0(file)
    if dtype.hasobject:
        raise SampleError(
            "it holds pickled Python objects, which are never loaded; "
            "save it as numbers or text, with array.astype('float32') or array.astype(str)"
        )
    if dtype.kind not in "biufSU" or not dtype.itemsize or min(shape, default=0) < 0:
        raise SampleError(f"it holds {dtype} values of shape {shape}; save it as real numbers or text")
    return shape, dtype, fortran_order
