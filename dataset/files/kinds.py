"""Tells which files could be samples, and of what kind."""

import re
from collections import Counter
from collections.abc import Iterable

from cnntune.dataset.files.names import suffix
from cnntune.dataset.files.sheets import is_table
from cnntune.dataset.files.streams import READ_ERRORS
from cnntune.dataset.files.trees import Tree
from cnntune.spec.sections.dataset import Kind

_SUFFIXES: dict[Kind, tuple[str, ...]] = {
    "images": (
        *("jpg", "jpeg", "jpe", "jfif", "mpo", "png", "bmp", "gif", "webp", "tif", "tiff", "pgm", "ppm", "pbm"),
        *("heic", "heif", "hif", "avif"),
    ),
    "audio": ("wav", "wave", "flac", "ogg", "oga", "opus", "mp3", "aif", "aiff", "au"),
    "sequences": ("npy",),
}
# Meant as samples, though they cannot be decoded: they count towards a set being mostly unreadable.
_UNDECODABLE: dict[str, Kind] = {"dcm": "images", "m4a": "audio", "aac": "audio"}
_KINDS = {ending: kind for kind, endings in _SUFFIXES.items() for ending in endings} | _UNDECODABLE
_SIGNATURES: dict[Kind, re.Pattern[bytes]] = {
    "images": re.compile(
        rb"\xff\xd8\xff|\x89PNG|GIF8|BM.{4}\0{4}|II[*+]\0|MM\0[*+]|RIFF.{4}WEBP|.{4}ftyp(hei|mif1|avif)", re.DOTALL
    ),
    "audio": re.compile(rb"(RIFF|RIFX|RF64).{4}WAVE|fLaC|OggS|ID3[\2-\4]|\xff[\xfb\xf3\xe3]", re.DOTALL),
    "sequences": re.compile(rb"\x93NUMPY"),
}


def sample_kinds(tree: Tree) -> dict[str, Kind]:
    """The files that could be samples, in a fixed order. Content decides where the suffix does not."""
    return {name: kind for name in sorted(tree.files) if (kind := _KINDS.get(suffix(name)) or _sniff(tree, name))}


def has_sample_suffix(name: str) -> bool:
    return suffix(name) in _KINDS


def main_kind(kinds: dict[str, Kind], paths: Iterable[str]) -> Kind:
    """The commonest kind among `paths`."""
    counts = Counter(kinds[path] for path in paths if path in kinds)
    return max(counts, key=counts.__getitem__, default="images")


def kind_of(head: bytes) -> Kind | None:
    """The kind of sample that a file holds, told from its first 16 bytes."""
    return next((kind for kind, signature in _SIGNATURES.items() if signature.match(head)), None)


def _sniff(tree: Tree, name: str) -> Kind | None:
    # Files called .dat or .data can be tables, or anything else.
    if is_table(name) and suffix(name) not in ("dat", "data"):
        return None
    try:
        return kind_of(tree.read(name, 16))
    except READ_ERRORS:
        return None
