"""Opens files, stretches of files and compressed files as streams."""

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
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits

Opener = Callable[[], IO[bytes]]

READ_ERRORS = (OSError, EOFError, zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, NotImplementedError)
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class FileSlice(io.RawIOBase):
    """A stretch of an open file, with a position of its own, so that threads and processes can share the file."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self._file, self._start, self._size, self._position = file, start, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)[: max(0, self._size - self._position)]
        count = os.preadv(self._file.fileno(), [view], self._start + self._position)
        self._position += count
        return count

    def readall(self) -> bytes:
        buffer = bytearray(max(0, self._size - self._position))
        return bytes(buffer[: self.readinto(buffer)])


def file_opener(path: Path | str) -> Opener:
    return lambda: open(path, "rb")  # noqa: PTH123  # A Path for each of a million files is slow and large.


def open_span(file: IO[bytes], start: int = 0, size: int | None = None) -> IO[bytes]:
    return io.BufferedReader(FileSlice(file, start, os.fstat(file.fileno()).st_size if size is None else size))


def decompressed(file: IO[bytes]) -> IO[bytes]:
    """The file itself, unless it is compressed with gzip, bzip2 or xz."""
    head = file.read(6)
    file.seek(0)
    return next((opener(file) for magic, opener in _DECOMPRESSORS.items() if head.startswith(magic)), file)


def spool(stream: IO[bytes], limits: Limits, scratch: Path, stack: ExitStack) -> IO[bytes]:
    """What is compressed cannot be read out of order, so it is decompressed once into a file without a name."""
    copy = stack.enter_context(TemporaryFile(dir=scratch))  # noqa: SIM115
    while block := stream.read(2**20):
        limits.check("unpacked_bytes", copy.tell() + len(block), "The unpacked data set")
        copy.write(block)
    copy.seek(0)
    return copy


def raise_machine_fault(error: BaseException) -> None:
    """A full disk or a lack of memory is no fault of the data, and must not be reported as one."""
    if isinstance(error, MemoryError) or getattr(error, "errno", None) in _MACHINE_FAULTS:
        raise error


@contextmanager
def read_failure(name: str) -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        raise_machine_fault(error)
        raise InputError(f"{name} is damaged, cut short or cannot be read ({error}). Copy it again.") from error
