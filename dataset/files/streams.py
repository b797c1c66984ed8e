"""Opens files, parts of files and compressed files as streams."""

import bz2
import errno
import gzip
import io
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits

Opener = Callable[[], IO[bytes]]
"""Opens one file anew at each call, wherever it is stored."""

READ_ERRORS = (OSError, EOFError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, NotImplementedError)
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class FileSlice(io.RawIOBase):
    """A range of bytes in an open file, with its own position, so that threads and processes can share the file."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file = file
        self._start = start
        self._size = size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_CUR:
            offset += self._position
        elif whence == os.SEEK_END:
            offset += self._size
        self._position = max(0, offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = memoryview(buffer)[: max(0, self._size - self._position)]
        count = os.preadv(self._file.fileno(), [wanted], self._start + self._position)
        self._position += count
        return count

    def readall(self) -> bytes:
        buffer = bytearray(max(0, self._size - self._position))
        return bytes(buffer[: self.readinto(buffer)])


@dataclass(slots=True)
class _FileOpener:
    path: Path | str

    def __call__(self) -> IO[bytes]:
        return open(self.path, "rb")  # noqa: PTH123  # A Path for each of a million files is slow and large.


def file_opener(path: Path | str) -> Opener:
    return _FileOpener(path)


@dataclass(slots=True)
class SpanOpener:
    """An `Opener` for part of a file. There is one for each sample, and it is half the size of a closure."""

    file: IO[bytes]
    start: int
    size: int

    def __call__(self) -> IO[bytes]:
        return open_span(self.file, self.start, self.size)


def open_span(file: IO[bytes], start: int = 0, size: int | None = None) -> IO[bytes]:
    """A stream of part of a file, or of all of it. Closing the stream leaves the file open."""
    if size is None:
        size = os.fstat(file.fileno()).st_size
    return io.BufferedReader(FileSlice(file, start, size))


def decompressed(file: IO[bytes]) -> IO[bytes]:
    """A stream that decompresses the file if it is gzip, bzip2 or xz, and otherwise the file itself."""
    head = file.read(6)
    file.seek(0)
    for magic, decompressor in _DECOMPRESSORS.items():
        if head.startswith(magic):
            stream: IO[bytes] = decompressor(file)
            return stream
    return file


def spool(stream: IO[bytes], limits: Limits, scratch: Path, stack: ExitStack) -> IO[bytes]:
    """Copies a compressed stream into a temporary file, which can be read out of order."""
    copy = stack.enter_context(TemporaryFile(dir=scratch))  # noqa: SIM115
    while block := stream.read(2**20):
        limits.check("unpacked_bytes", copy.tell() + len(block), "The unpacked data set")
        copy.write(block)
    copy.seek(0)
    return copy


def raise_machine_fault(error: BaseException) -> None:
    """Raises the error again if it is a full disk or a lack of memory, which must not be blamed on the data."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) in _MACHINE_FAULTS:
        raise error


@contextmanager
def read_failure(name: str) -> Iterator[None]:
    """Turns an error in reading the file `name` into a message for the user."""
    try:
        yield
    except READ_ERRORS as error:
        raise_machine_fault(error)
        raise InputError(f"{name} is damaged, cut short or cannot be read ({error}). Copy it again.") from error
