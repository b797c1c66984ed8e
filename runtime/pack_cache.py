"""Local copies of packed sets from a remote store, bounded in size. A folder store is read in place."""

import os
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from cnntune.runtime.settings import Settings
from cnntune.runtime.store import Store, download, remove


class PackCache:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._root = settings.home / "cache" / "packs"
        self._most_bytes = settings.cache_gb * 1e9

    def folder(self, pack_key: str, only: Sequence[str] | None = None) -> Path:
        """A folder that holds the pack's files, or at least those named."""
        if in_place := self._store.local_path(pack_key):
            return in_place
        folder = self._root / pack_key.replace("/", "-")
        whole = folder / ".whole"
        self._root.mkdir(parents=True, exist_ok=True)
        with FileLock(self._root / ".lock"):
            folder.mkdir(exist_ok=True)
            os.utime(folder)
            if not whole.exists():
                self._fetch(pack_key, folder, only)
                if only is None:
                    whole.touch()
                self._evict(keep=folder)
        return folder

    def _fetch(self, pack_key: str, folder: Path, only: Sequence[str] | None) -> None:
        keys = self._store.keys(pack_key)
        if not keys:
            raise FileNotFoundError(f"The store does not hold {pack_key}. Do all machines use the same store?")
        for key in keys:
            target = folder / key.rpartition("/")[2]
            if (only is None or target.name in only) and not target.exists():
                download(self._store, key, folder / ".partial")
                (folder / ".partial").replace(target)

    def _evict(self, keep: Path) -> None:
        """Least lately used first. A trainer that has mapped a deleted file can still read it."""
        folders = sorted(
            (each for each in self._root.iterdir() if each.is_dir()), key=lambda each: each.stat().st_mtime
        )
        sizes = {folder: sum(file.stat().st_size for file in folder.iterdir()) for folder in folders}
        total = sum(sizes.values())
        for folder in folders:
            if total > self._most_bytes and folder != keep:
                remove(folder)
                total -= sizes[folder]
