"""Finds the file that a manifest's row means. It only looks names up in the tree, so it cannot reach outside it."""

import posixpath
import re
from array import array
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any

import numpy as np

from cnntune.dataset.context import Array, SampleError
from cnntune.dataset.files.names import clean, stem

_ABSOLUTE = re.compile(r"/|[a-zA-Z]:/|file:/")
_UPLOAD_PREFIX = re.compile(r".*/[0-9a-f]{8}-(?=[^/]+$)")
"""Labelling tools put this before the name of each file that is uploaded to them."""
_MOST_SIDES = 3
"""A bare number can be the id of one file on each side."""
_MOST_ALIKE = 50
"""A name that more files share, as in a folder for each patient, does not tell which file is meant."""


class Locator:
    """Finds files by their paths as a manifest writes them, which may be partial or from another machine."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    def find(self, written: str, folder: str, fit: Callable[[str], Any] | None = None) -> str:
        """The file that `written` means in a manifest in `folder`. Of several, it is the one that `fit` ranks highest.

        Raises SampleError if there is no such file, or no single one.
        """
        matches = self._matches(written, folder)
        if len(matches) > 1 and fit:
            best = max(map(fit, matches))
            matches = [name for name in matches if fit(name) == best]
        if len(matches) > 1:
            raise SampleError(f"it could be {matches[0]} or {matches[1]}; write its whole path")
        return matches[0]

    def knows(self, written: str, folder: str) -> bool:
        """Whether `written` means any file. A bare number that fits many files is more likely a label."""
        most = _MOST_SIDES if written.isdigit() else _MOST_ALIKE
        try:
            return len(self._matches(written, folder)) <= most
        except SampleError:
            return False

    def _matches(self, written: str, folder: str) -> list[str]:
        if "\\" in written and (literal := posixpath.join(folder, clean(written))) in self._names:
            return [literal]
        path = clean(written).replace("\\", "/")
        joined = posixpath.normpath(posixpath.join(folder, path))
        if joined in self._names:
            return [joined]
        absolute = _ABSOLUTE.match(path) is not None
        if not absolute and joined.split("/")[0] == "..":
            raise SampleError("it lies outside the data set's folder")
        if matches := self._loose_matches(posixpath.normpath(path), joined, folder):
            return matches
        plain = _UPLOAD_PREFIX.sub("", path)
        if plain != path:
            return self._matches(plain, folder)
        if absolute:
            raise SampleError("it lies outside the data set's folder")
        raise SampleError("there is no such file")

    def _loose_matches(self, path: str, joined: str, folder: str) -> list[str]:
        """Allows for other letter case, a missing suffix, missing folders, and folders of another machine."""
        path, joined = path.casefold(), joined.casefold()
        names = self._by_ending.get(_ending(joined, 2))
        if not len(names):
            names = self._by_ending.get(_ending(path, 1))
        if len(names) > _MOST_ALIKE:
            # Looking through them for every row would take quadratic time.
            names = self._by_ending.get(_ending(path, 2))
            if "/" not in path:
                raise SampleError(f"it could be {names[0]} or {names[1]}; write its whole path")
        # Each file is compared with and without its suffix.
        spellings = [(name, form) for name in names for form in (name.casefold(), name.casefold().rpartition(".")[0])]
        if same := [name for name, spelling in spellings if spelling == joined]:
            return same
        # The written path lacks some of the file's outer folders.
        if deeper := [name for name, spelling in spellings if f"/{spelling}".endswith(f"/{path}")]:
            return deeper
        # The written path has more outer folders, as one from another machine does.
        below = ((name, spelling.removeprefix(f"{folder.casefold()}/")) for name, spelling in spellings)
        return [name for name, spelling in below if path.endswith(f"/{spelling}")]

    @cached_property
    def _by_ending(self) -> "_EndingIndex":
        return _EndingIndex(self._names)


class _EndingIndex:
    """Files by their name, with and without its suffix and its folder.

    It keeps only the sorted hashes of those keys, where a dict of lists would take a kilobyte for each file.
    """

    def __init__(self, names: Collection[str]) -> None:
        hashes, owners = array("q"), []
        for name in names:
            forms = {name.casefold(), f"{name.rpartition('/')[0]}/{stem(name)}".removeprefix("/").casefold()}
            for key in {_ending(form, parts) for form in forms for parts in (1, 2)}:
                hashes.append(hash(key))
                owners.append(name)
        order = np.argsort(hashes, kind="stable")
        self._hashes = np.asarray(hashes)[order]
        self._names = np.array(owners, object)[order]

    def get(self, key: str) -> Array:
        """The files with this key, in their order. It is a view, since a key may have very many."""
        start, end = self._hashes.searchsorted(hash(key)), self._hashes.searchsorted(hash(key), "right")
        return self._names[start:end]


def _ending(path: str, parts: int) -> str:
    return "/".join(path.split("/")[-parts:])
