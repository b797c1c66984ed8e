"""Which other files belong to a data set that is named by one file."""

import re
from collections.abc import Callable

MANIFEST_SUFFIXES = ("csv", "tsv", "tab", "txt", "lst", "list", "jsonl", "ndjson", "dat", "data")
_IDX_NAME = re.compile(r"idx\d|ubyte|\.idx", re.IGNORECASE)
_ARCHIVE_SUFFIXES = (".zip", ".npz", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")


def is_manifest(name: str) -> bool:
    """Whether a file's name is that of a table, which may name other files."""
    _, dot, suffix = name.lower().removesuffix(".gz").rpartition(".")
    return bool(dot) and suffix in MANIFEST_SUFFIXES


def is_array_file(name: str) -> bool:
    return _array_kind(name) is not None


def stands_alone(name: str) -> bool:
    """Whether a file holds a whole data set by itself, as an archive does."""
    return not is_manifest(name) and not is_array_file(name)


def bundled_with(name: str) -> Callable[[str], bool]:
    """Returns a test of whether an entry beside the file belongs to its data set. A folder's name ends in a slash."""
    if kind := _array_kind(name):
        return lambda other: _array_kind(other) == kind
    return lambda other: is_manifest(name) or other == name


def _array_kind(path: str) -> str | None:
    name = path.rpartition("/")[2].lower()
    if name.endswith(".npy"):
        return "npy"
    if _IDX_NAME.search(name) and not name.endswith(_ARCHIVE_SUFFIXES):
        return "idx"
    return None
