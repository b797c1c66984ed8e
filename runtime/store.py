"""The file store: a folder, or S3 through fsspec. A file appears whole or not at all."""

import hashlib
import os
import re
import shutil
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Protocol

import psutil

from cnntune.runtime.settings import Settings
from cnntune.spec.errors import SetupError

ATTACHMENT = "file"
_CHUNK_BYTES = 8 << 20
_SCRATCH_LIFE_SECONDS = 24 * 3600


class Store(Protocol):
    """Files by key, such as `searches/ID/NAME`. Failures are OSErrors, and a missing key is a FileNotFoundError."""

    def local_path(self, key: str) -> Path | None:
        """Where the key can be read in place, if the store is a folder."""

    def put(self, key: str, source: Path) -> None:
        """Moves a file or a flat folder, made under `scratch`, into the store."""

    def copy(self, key: str, new_key: str) -> None:
        """Copies a file within the store. In a folder, the two share their space on the disk."""

    def open(self, key: str) -> IO[bytes]: ...

    def read(self, key: str, start: int, length: int) -> bytes:
        """Part of a file, without fetching the rest."""

    def size(self, key: str) -> int: ...

    def keys(self, folder: str) -> list[str]:
        """The keys directly in the folder."""

    def delete(self, key: str) -> None:
        """Deletes a file, or a folder with all it holds. A missing one is no error."""

    def require_right_to_delete(self) -> None:
        """Raises PermissionError if files cannot be deleted. Call it before deleting the rows that name them."""

    @property
    def scratch_folder(self) -> Path:
        """The local folder in which files are written before `put`."""


class FolderStore:
    """A store in a folder, which may be on a shared disk."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.scratch_folder = root / "scratch"

    def local_path(self, key: str) -> Path:
        return self._root / key

    def put(self, key: str, source: Path) -> None:
        files = [source]
        if source.is_dir():
            files = list(source.iterdir())
        # The bytes must be on the disk before the name is, or a power cut could leave an empty file.
        for file in files:
            with file.open("rb") as written:
                os.fsync(written.fileno())
        target = self._root / key
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)

    def copy(self, key: str, new_key: str) -> None:
        with scratch(self) as draft:
            try:
                draft.hardlink_to(self._root / key)
            except OSError:  # Some file systems have no hard links.
                shutil.copyfile(self._root / key, draft)
            self.put(new_key, draft)

    def open(self, key: str) -> IO[bytes]:
        return (self._root / key).open("rb")

    def read(self, key: str, start: int, length: int) -> bytes:
        with self.open(key) as file:
            file.seek(start)
            return file.read(length)

    def size(self, key: str) -> int:
        return (self._root / key).stat().st_size

    def keys(self, folder: str) -> list[str]:
        return [f"{folder}/{path.name}" for path in (self._root / folder).glob("*")]

    def delete(self, key: str) -> None:
        path = self._root / key
        remove(path)
        if path.is_dir() and not os.access(path, os.W_OK):
            raise _not_deleted(key)

    def require_right_to_delete(self) -> None:
        if self._root.exists() and not os.access(self._root, os.W_OK):
            raise _not_deleted("files")


class RemoteStore:
    """A store at a URL that fsspec can open, such as S3's."""

    def __init__(self, url: str, scratch_folder: Path) -> None:
        from fsspec.core import url_to_fs

        try:
            self._files, self._root = url_to_fs(url.rstrip("/"), use_listings_cache=False)
        except ImportError:
            raise SetupError("An S3 store needs the `s3` extra: pip install '.[s3]'.") from None
        except ValueError:
            raise SetupError("CNNTUNE_STORE_URL must be a folder, or a URL such as s3://bucket/prefix.") from None
        self.scratch_folder = scratch_folder

    def local_path(self, key: str) -> None:
        return None

    def put(self, key: str, source: Path) -> None:
        if source.is_dir():
            for file in list(source.iterdir()):
                self.put(f"{key}/{file.name}", file)
            return
        with _as_os_error():
            self._files.put_file(str(source), f"{self._root}/{key}")
        source.unlink()

    def copy(self, key: str, new_key: str) -> None:
        with _as_os_error():
            self._files.cp_file(f"{self._root}/{key}", f"{self._root}/{new_key}")

    def open(self, key: str) -> IO[bytes]:
        with _as_os_error():
            file: IO[bytes] = self._files.open(f"{self._root}/{key}", "rb")
        return file

    def read(self, key: str, start: int, length: int) -> bytes:
        with _as_os_error():
            # By name: in s3fs the second argument is a version.
            return bytes(self._files.cat_file(f"{self._root}/{key}", start=start, end=start + length))

    def size(self, key: str) -> int:
        with _as_os_error():
            return int(self._files.size(f"{self._root}/{key}"))

    def keys(self, folder: str) -> list[str]:
        with _as_os_error(), suppress(FileNotFoundError):
            names = self._files.ls(f"{self._root}/{folder}", detail=False)
            return [f"{folder}/{name.rstrip('/').rpartition('/')[2]}" for name in names]
        return []

    def delete(self, key: str) -> None:
        # One at a time: S3 answers a bulk delete with success, and lists its refusals where fsspec drops them.
        with _as_os_error():
            for name in self._files.find(f"{self._root}/{key}"):
                self._delete_file(name, key)

    def require_right_to_delete(self) -> None:
        with _as_os_error():
            self._delete_file(f"{self._root}/scratch/{uuid.uuid4().hex}", "files")

    def _delete_file(self, name: str, subject: str) -> None:
        try:
            self._files.rm_file(name)
        except FileNotFoundError:
            pass
        except PermissionError as error:
            raise _not_deleted(subject) from error


def _not_deleted(subject: str) -> PermissionError:
    return PermissionError(f"cnntune may not delete {subject} in its store. Grant that (in S3: s3:DeleteObject).")


@contextmanager
def _as_os_error() -> Iterator[None]:
    """Turns a remote library's own exceptions into the OSErrors that a `Store` promises."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise ConnectionError(f"The store is unavailable: {error}") from error


def open_store(settings: Settings) -> Store:
    url = settings.store.removeprefix("file://")
    if "://" in url:
        return RemoteStore(url, settings.home / "scratch")
    return FolderStore(Path(url))


@contextmanager
def scratch(store: Store, suffix: str = "") -> Iterator[Path]:
    """A free path from which `put` is cheap. Whatever is left there is deleted."""
    store.scratch_folder.mkdir(parents=True, exist_ok=True)
    path = store.scratch_folder / f"{uuid.uuid4().hex}-{_machine()}-{os.getpid()}{suffix}"
    try:
        yield path
    finally:
        remove(path)


def clear_old_scratch(store: Store) -> None:
    """Deletes what killed processes left: at once if they ran on this machine, and otherwise after a day."""
    for path in store.scratch_folder.glob("*"):
        with suppress(OSError):
            owner = re.search(rf"-{_machine()}-(\d+)", path.name)
            orphaned = owner is not None and not psutil.pid_exists(int(owner[1]))
            if orphaned or time.time() - path.stat().st_mtime > _SCRATCH_LIFE_SECONDS:
                remove(path)


@cache
def _machine() -> str:
    """An id that is equal for processes that see the same process ids. Two containers on one host do not."""
    identity = socket.gethostname()
    with suppress(OSError):
        identity += f"{Path('/proc/self/ns/pid').readlink()}{Path('/proc/sys/kernel/random/boot_id').read_text()}"
    return hashlib.sha256(identity.encode()).hexdigest()[:12]


def chunks(store: Store, key: str) -> Iterator[bytes]:
    with _as_os_error(), store.open(key) as source:
        yield from iter(lambda: source.read(_CHUNK_BYTES), b"")


def download(store: Store, key: str, target: Path, on_progress: Callable[[], None] = lambda: None) -> None:
    with target.open("wb") as copy:
        for chunk in chunks(store, key):
            copy.write(chunk)
            on_progress()
        copy.flush()
        os.fsync(copy.fileno())


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def upload_key(content: str) -> str:
    return f"uploads/{content.removeprefix('sha256:')}"


def search_folder(search_id: str) -> str:
    return f"searches/{search_id}"


def attachment_folder(reference: str) -> str:
    """The folder of a small file that goes with a spec, such as its corrections. The file is named `ATTACHMENT`."""
    return f"attachments/{reference.removeprefix('sha256:')}"


def review_folder(search_id: str) -> str:
    """The folder for what a user has decided about the search's labels."""
    return f"reviews/{search_id}"
