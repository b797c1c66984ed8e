"""Decoded pictures, which the trainers of one machine share for as long as any of them has the packed set open.

A set has one sparse file: a byte for each picture that says whether it is there, and then a row for each. Whoever uses
a file holds a shared lock on it. One that nobody holds is deleted, so nothing is ever read that a power cut has left.
"""

import fcntl
import hashlib
import os
import shutil
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

FOLDER = "decoded"
"""Its name in a home's `cache`."""
_PRESENT = b"\1"
_SHARE_OF_FREE_DISK = 0.25
"""Checkpoints and features need the disk more, since a picture can always be decoded again."""


class DecodedCache:
    """The decoded pictures of one packed set. If there is no room for all, it holds only the first ones.

    `identity` is whatever decides the pictures. `most_bytes` bounds all the files in `folder` together.
    """

    def __init__(self, folder: Path, identity: str, rows: int, row_bytes: int, most_bytes: float) -> None:
        self._row_bytes = row_bytes
        folder.mkdir(parents=True, exist_ok=True)
        with _alone_in(folder):
            _delete_unused(folder)
            taken = sum(path.stat().st_size for path in folder.iterdir())
            self._file = os.open(folder / hashlib.sha256(identity.encode()).hexdigest(), os.O_RDWR | os.O_CREAT, 0o600)
            weakref.finalize(self, os.close, self._file)
            fcntl.flock(self._file, fcntl.LOCK_SH)
            if not os.fstat(self._file).st_size:
                room = min(most_bytes - taken, _SHARE_OF_FREE_DISK * shutil.disk_usage(folder).free)
                os.ftruncate(self._file, min(rows, max(0, int(room // (row_bytes + 1)))) * (row_bytes + 1))
            self._rows = os.fstat(self._file).st_size // (row_bytes + 1)

    def read(self, row: int, into: memoryview) -> bool:
        """Fills `into` with the picture, and returns whether it was there."""
        if row >= self._rows or os.pread(self._file, 1, row) != _PRESENT:
            return False
        return os.preadv(self._file, [into], self._offset(row)) == self._row_bytes

    def write(self, row: int, picture: memoryview) -> None:
        """Keeps the picture if there is room. Trainers may write one row at once, since they write the same."""
        with suppress(OSError):
            if row < self._rows and os.pwrite(self._file, picture, self._offset(row)) == self._row_bytes:
                os.pwrite(self._file, _PRESENT, row)

    def _offset(self, row: int) -> int:
        return self._rows + row * self._row_bytes


def tidy(folder: Path) -> None:
    """Deletes the decoded pictures that no trainer uses any more."""
    with suppress(OSError), _alone_in(folder):
        _delete_unused(folder)


@contextmanager
def _alone_in(folder: Path) -> Iterator[None]:
    """Keeps others from deleting a file between its opening and its locking."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _delete_unused(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("r+b") as file, suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            path.unlink()
