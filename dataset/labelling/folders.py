"""Tells which files are samples, and labels them by their folders."""

import re
from collections import Counter, defaultdict
from functools import lru_cache

import numpy as np

from cnntune.dataset.context import ImportContext, Listing
from cnntune.dataset.files.names import side_of, suffix
from cnntune.dataset.files.trees import READ_ERRORS, Tree
from cnntune.dataset.packed.layout import TRAIN
from cnntune.spec.sections.dataset import Kind
from cnntune.spec.wire.bundles import MANIFEST_SUFFIXES

_SUFFIXES: dict[Kind, tuple[str, ...]] = {
    "images": ("jpg", "jpeg", "jpe", "jfif", "mpo", "png", "bmp", "gif", "webp", "tif", "tiff", "pgm", "ppm", "pbm"),
    "audio": ("wav", "wave", "flac", "ogg", "mp3", "aif", "aiff", "au"),
    "sequences": ("npy",),
}
# Meant as samples, though they cannot be decoded: they count towards a set being mostly unreadable.
_UNDECODABLE: dict[str, Kind] = {"heic": "images", "avif": "images", "dcm": "images", "m4a": "audio", "aac": "audio"}
_KINDS = {ending: kind for kind, endings in _SUFFIXES.items() for ending in endings} | _UNDECODABLE
_SIGNATURES: dict[Kind, re.Pattern[bytes]] = {
    "images": re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|BM.{4}\0{4}|II[*+]\0|MM\0[*+]|RIFF.{4}WEBP", re.DOTALL),
    "audio": re.compile(rb"(RIFF|RIFX|RF64).{4}WAVE|fLaC", re.DOTALL),
    "sequences": re.compile(rb"\x93NUMPY"),
}

Branch = list[tuple[str, tuple[str, ...]]]
"""Files, each with the folders that lie between the present one and it."""


def sample_kinds(tree: Tree) -> dict[str, Kind]:
    """The files that could be samples, in a fixed order. Content decides where the suffix does not."""
    return {name: kind for name in sorted(tree.files) if (kind := _KINDS.get(suffix(name)) or _sniff(tree, name))}


def has_sample_suffix(name: str) -> bool:
    return suffix(name) in _KINDS


def main_kind(kinds: dict[str, Kind], paths: list[str]) -> Kind:
    counts = Counter(kinds[path] for path in paths if path in kinds)
    return counts.most_common(1)[0][0] if counts else "images"


def list_folders(paths: list[str]) -> Listing:
    """The files that lie in class folders."""
    top = _unwrap([(path, _folders_of(path.rpartition("/")[0])) for path in paths])
    folders = _by_folder(top)
    # A folder named train that holds no folders is a class: there are pictures of trains.
    sides = {name: side for name, files in folders.items() if (side := side_of(name)) is not None and _by_folder(files)}
    branches = [(TRAIN, top)]
    if TRAIN in sides.values() or (sides and len(sides) == len(folders)):
        branches = [(side, _unwrap(folders[name])) for name, side in sides.items()]
    rows = [(path, parents[0], side) for side, files in branches for path, parents in files if parents]
    return Listing(
        labels=np.array([label for _, label, _ in rows], dtype=str),
        sides=np.array([side for _, _, side in rows], np.int8),
        paths=[path for path, _, _ in rows],
        labels_are_names=True,
        label_origin="the class folders",
        split_origin=f"the folders {', '.join(sides)}",
    )


def report_unlisted(tree: Tree, kinds: dict[str, Kind], listing: Listing, context: ImportContext) -> None:
    listed, kind = set(listing.paths), main_kind(kinds, listing.paths)
    noun = {"images": "an image", "audio": "an audio file"}.get(kind, "an .npy file")
    for name in sorted(tree.files.keys() - listed):
        context.skip(name, "it is not in a class folder" if kinds.get(name) == kind else f"it is not {noun}")
    for name, reason in sorted(tree.refused.items()):
        context.skip(name, reason)


def _sniff(tree: Tree, name: str) -> Kind | None:
    if suffix(name) in MANIFEST_SUFFIXES:
        return None
    try:
        head = tree.read(name, 16)
    except READ_ERRORS:
        return None
    return next((kind for kind, signature in _SIGNATURES.items() if signature.match(head)), None)


@lru_cache(maxsize=64)
def _folders_of(folder: str) -> tuple[str, ...]:
    """Cached, so that the files of one folder share one tuple."""
    return tuple(folder.split("/")) if folder else ()


def _by_folder(files: Branch) -> dict[str, Branch]:
    folders = defaultdict(list)
    for path, parents in files:
        if parents:
            folders[parents[0]].append((path, parents[1:]))
    return folders


def _unwrap(files: Branch) -> Branch:
    """Goes down through folders that only wrap other folders."""
    while len(folders := _by_folder(files)) == 1:
        (inner,) = folders.values()
        if not any(parents for _, parents in inner):
            break
        files = inner
    return files
