"""Finds the file that a manifest's row means. It only looks names up in the tree, so it cannot reach outside it."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property

from cnntune.dataset.context import SampleError
from cnntune.dataset.files.names import clean, stem

_ABSOLUTE = re.compile(r"/|[a-zA-Z]:/|file:/")


class Locator:
    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    def find(self, written: str, folder: str) -> str:
        """Raises SampleError unless `written`, in a manifest in `folder`, means exactly one file."""
        path = clean(written).replace("\\", "/")
        joined = posixpath.normpath(posixpath.join(folder, path))
        if joined in self._names:
            return joined
        absolute = _ABSOLUTE.match(path) is not None
        if not absolute and joined.split("/")[0] == "..":
            raise SampleError("it lies outside the data set's folder")
        matches = self._loose_matches(posixpath.normpath(path), joined, folder)
        if len(matches) > 1:
            raise SampleError(f"it could be {matches[0]} or {matches[1]}; write its whole path")
        if not matches:
            raise SampleError("it lies outside the data set's folder" if absolute else "there is no such file")
        return matches[0]

    def lookup(self, written: str, folder: str) -> str | None:
        try:
            return self.find(written, folder)
        except SampleError:
            return None

    def _loose_matches(self, path: str, joined: str, folder: str) -> list[str]:
        """Allows for other letter case, a missing suffix, missing folders, and folders of another machine."""
        path, joined = path.casefold(), joined.casefold()
        file_name = path.rpartition("/")[2]
        spellings = [
            (name, spelling)
            for name in self._by_file_name.get(file_name, ())
            for spelling in (name.casefold(), name.casefold().rpartition(".")[0])
        ]
        if same := [name for name, spelling in spellings if spelling == joined]:
            return same
        if deeper := [name for name, spelling in spellings if f"/{spelling}".endswith(f"/{path}")]:
            return deeper
        below = ((name, spelling.removeprefix(f"{folder.casefold()}/")) for name, spelling in spellings)
        return [name for name, spelling in below if path.endswith(f"/{spelling}")]

    @cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self._names:
            for key in {name.rpartition("/")[2].casefold(), stem(name).casefold()}:
                index[key].append(name)
        return index
