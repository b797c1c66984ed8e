"""Which other files belong to a data set that is named by one file."""

import re
from collections.abc import Callable

_MANIFEST = re.compile(r".*\.(csv|tsv|txt|lst|list|tab)", re.IGNORECASE | re.DOTALL)
_ARRAY_KINDS = (re.compile(r".*\.npy", re.IGNORECASE), re.compile(r".*idx\d?[-.]ubyte(\.gz)?", re.IGNORECASE))


def is_manifest(name: str) -> bool:
    return bool(_MANIFEST.fullmatch(name))


def stands_alone(name: str) -> bool:
    return not is_manifest(name) and not any(kind.fullmatch(name) for kind in _ARRAY_KINDS)


def bundled_with(name: str) -> Callable[[str], bool]:
    """A test for the entries beside the file, where a folder's name ends in a slash."""
    if is_manifest(name):
        return lambda _: True
    kind = next((kind for kind in _ARRAY_KINDS if kind.fullmatch(name)), None)
    return lambda other: bool(kind.fullmatch(other)) if kind else other == name
