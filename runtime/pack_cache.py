"""Local copies of packed sets from a remote store, bounded in size. A folder store is read in place."""

import fcntl
import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from cnntune.runtime.settings import Settings
from cnntune.runtime.store import Store, download, remove

_SIZES = ".whole"
"""The file that marks a copy as whole. It lists each file's size, and one of another size is fetched again."""
_LOCK_POLL_SECONDS = 0.05


class PackCache:
    """Gives a local folder for each packed set.

    Processes may share the cache. Each holds a shared lock on the copy that it last asked for, which protects that copy
    from eviction.
    """

    def __init__(self, store: Store, settings: Settings, on_progress: Callable[[], None] = lambda: None) -> None:
        self._store = store
        self._root = settings.home / "cache" / "packs"
        self._most_bytes = settings.cache_gb * 1e9
        self._on_progress = on_progress
        self._in_use: list[IO[bytes]] = []

    def folder(self, pack_key: str, only: Sequence[str] | None = None) -> Path:
        """A folder that holds the pack's files, or at least those named."""
        if in_place := self._store.local_path(pack_key):
            if not in_place.is_dir():
                raise _not_in_store(pack_key)
            return in_place
        folder = self._root / pack_key.replace("/", "-")
        self._root.mkdir(parents=True, exist_ok=True)
        # The new lock is taken before the old one is dropped, since both may be on the same copy.
        self._in_use.append(self._lock(folder.with_suffix(".use"), fcntl.LOCK_SH))
        while len(self._in_use) > 1:
            self._in_use.pop(0).close()
        folder.mkdir(exist_ok=True)
        os.utime(folder)
        if not _is_whole(folder):
            with self._lock(folder.with_suffix(".fetch"), fcntl.LOCK_EX):
                self._fetch(pack_key, folder, only)
        return folder

    def _lock(self, path: Path, kind: int) -> IO[bytes]:
        """Waits for the lock, and shows progress meanwhile. Closing the returned file releases it."""
        file = path.open("a+b")
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(file, kind | fcntl.LOCK_NB)
                return file
            self._on_progress()
            time.sleep(_LOCK_POLL_SECONDS)

    def _fetch(self, pack_key: str, folder: Path, only: Sequence[str] | None) -> None:
        targets = {key: folder / key.rpartition("/")[2] for key in self._store.keys(pack_key)}
        if not targets:
            raise _not_in_store(pack_key)
        sizes = {key: self._store.size(key) for key, file in targets.items() if only is None or file.name in only}
        missing = [key for key, size in sizes.items() if _size(targets[key]) != size]
        self._make_room(sum(sizes[key] for key in missing), keep=folder)
        partial = folder / ".partial"
        try:
            for key in missing:
                download(self._store, key, partial, self._on_progress)
                partial.replace(targets[key])
        finally:
            remove(partial)
        if only is None:
            (folder / _SIZES).write_text(json.dumps({targets[key].name: size for key, size in sizes.items()}))

    def _make_room(self, needed: int, keep: Path) -> None:
        """Evicts copies that no process is using, the least recently used first, until `needed` bytes fit."""
        copies = []
        for folder in filter(Path.is_dir, self._root.iterdir()):
            with suppress(FileNotFoundError):
                copies.append((folder.stat().st_mtime, folder, sum(file.stat().st_size for file in folder.iterdir())))
        total = needed + sum(size for *_, size in copies)
        for _, folder, size in sorted(copies):
            if total > self._most_bytes and folder != keep:
                with folder.with_suffix(".use").open("a+b") as lock, suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove(folder)
                    total -= size


def _is_whole(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        return all(_size(folder / name) == size for name, size in json.loads((folder / _SIZES).read_bytes()).items())
    return False


def _size(file: Path) -> int | None:
    if not file.exists():
        return None
    return file.stat().st_size


def _not_in_store(pack_key: str) -> FileNotFoundError:
    return FileNotFoundError(f"The store does not hold {pack_key}. Do all machines use the same store?")
