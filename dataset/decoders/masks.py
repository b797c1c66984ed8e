"""Tells segmentation masks from the pictures that they lie beside.

Masks come in a family whose paths share a word, such as a folder or an ending. Whatever the word is, they are a few
flat regions, and each has a partner of the same name and size that is a real picture.
"""

import re
from collections import defaultdict

import numpy as np

from cnntune.dataset.context import Array, SampleError
from cnntune.dataset.decoders.images import thumbnail
from cnntune.dataset.files.names import stem
from cnntune.dataset.files.streams import READ_ERRORS
from cnntune.dataset.files.trees import Tree
from cnntune.spec.limits import Limits

_WORD = re.compile(r"[^\W\d_]+")
_TOKEN = re.compile(r"[^\W\d_]+|[0-9]+")
_SAYS_MASK = re.compile(r"masks?|seg(mentations?|m)?|gt|truth|annotations?|trimaps?|manual|labels?(ids)?")

# Looking at more would miss fewer families, and take longer.
_SURVEYED = 1000
"""How many paths are searched for words."""
_MOST_WORDS = 16
_LOOKED_AT = 8
"""About how many files of a family are opened."""
_MOST_PARTNERS = 8
_SURVEY_STEP = 7919
"""A prime. Pictures and their masks alternate, so a step that is a multiple of a small number could meet only one."""
_FAMILY_SHARES = (0.03, 0.9)
"""The least and the greatest share of the paths that a family's word is in."""
_PARTNERED_SHARE = 0.75
"""Of the opened files of a family, this share must have a partner."""

_THUMBNAIL_SIDE = 64
_SMALLEST_SIDE = 8
"""In fewer pixels, any picture is flat."""
_MOST_LEVELS = 32
"""How many grey levels a mask may have: one for each kind of region."""
_MOST_EDGES = 0.3
"""The share of a mask's pixels that may differ from a neighbour. In a photo, nearly all do."""
_COMPRESSION_NOISE = 0.1
"""How far JPEG moves a level, on the scale from 0 to 1."""
_TWO_TONED_SHARE = 0.97
"""Where this share of the pixels is nearly black or white, the rest is taken for compression noise."""
_SOLID_SHARE = 0.7
"""The share of a solid shape's pixels that are not on its edge."""


def find_masks(tree: Tree, paths: list[str], limits: Limits, *, whole_folders: bool = True) -> set[str]:
    """The `paths` that are masks.

    Without `whole_folders`, only files' own names make a family: the user has said that the folders are classes.
    """
    masks: set[str] = set()
    for word, members in _families(paths, whole_folders=whole_folders):
        looked_at = members[:: max(1, len(members) // _LOOKED_AT)]
        if masks.issuperset(looked_at) or not all(_is_flat(tree, path, limits) for path in looked_at):
            continue
        # Drawings beside photos are flat too, but their lines are thin.
        if not _SAYS_MASK.fullmatch(word) and not any(_has_solid_shape(tree, path, limits) for path in looked_at):
            continue
        family = {path for path in paths if word in _WORD.findall(path.lower())}
        others = [path for path in paths if path not in family]
        if _have_partners(tree, looked_at, word, others, limits):
            masks |= family
    return masks


def _families(paths: list[str], *, whole_folders: bool) -> list[tuple[str, list[str]]]:
    """Words that could mark masks, each with the surveyed paths that have it. The likeliest come first."""
    indices = {n * _SURVEY_STEP % len(paths) for n in range(min(len(paths), _SURVEYED))}
    members = defaultdict(list)
    for index in sorted(indices):
        path = paths[index]
        text = path if whole_folders else path.rpartition("/")[2]
        for word in set(_WORD.findall(text.lower())):
            members[word].append(path)
    least, most = _FAMILY_SHARES
    words = [word for word in members if least <= len(members[word]) / len(indices) <= most]
    words.sort(key=lambda word: (not _SAYS_MASK.fullmatch(word), -len(members[word]), word))
    return [(word, members[word]) for word in words[:_MOST_WORDS]]


def _have_partners(tree: Tree, flat: list[str], word: str, others: list[str], limits: Limits) -> bool:
    """Whether most of the `flat` files have, among the `others`, a real picture of their size and name."""
    by_name = defaultdict(list)
    for path in others:
        by_name[_name_tokens(path)].append(path)
    partnered = 0
    for path in flat:
        tokens = _name_tokens(path)
        partners = by_name.get(tuple(token for token in tokens if token != word), [])
        if not partners and word in tokens:
            # Such as cell7.png for cell7_mask_1.png.
            partners = by_name.get(tokens[: tokens.index(word)], [])
        size = _size(tree, path, limits)
        same_size = (partner for partner in partners[:_MOST_PARTNERS] if _size(tree, partner, limits) == size)
        if any(not _is_flat(tree, partner, limits) for partner in same_size):
            partnered += 1
    return partnered >= _PARTNERED_SHARE * len(flat)


def _name_tokens(path: str) -> tuple[str, ...]:
    return tuple(_TOKEN.findall(stem(path).lower()))


def _thumbnail(tree: Tree, path: str, limits: Limits) -> tuple[Array | None, tuple[int, int] | None]:
    """A picture's grey levels and its own size. Both are None if it cannot be read."""
    try:
        with tree.open(path) as file:
            return thumbnail(file, _THUMBNAIL_SIDE, limits)
    except (SampleError, *READ_ERRORS):
        return None, None


def _size(tree: Tree, path: str, limits: Limits) -> tuple[int, int] | None:
    _, size = _thumbnail(tree, path, limits)
    return size


def _is_flat(tree: Tree, path: str, limits: Limits) -> bool:
    """Whether the picture is a few regions of one level each."""
    levels, _ = _thumbnail(tree, path, limits)
    if levels is None or min(levels.shape) < _SMALLEST_SIDE:
        return False
    is_black_or_white = np.minimum(levels, 1 - levels) < _COMPRESSION_NOISE
    if is_black_or_white.mean() > _TWO_TONED_SHARE:
        levels = levels.round()
    return len(np.unique(levels)) <= _MOST_LEVELS and _edges(levels).mean() <= _MOST_EDGES


def _has_solid_shape(tree: Tree, path: str, limits: Limits) -> bool:
    """Whether what differs from the background is mostly filled areas, and not thin lines."""
    levels, _ = _thumbnail(tree, path, limits)
    assert levels is not None
    is_shape = np.abs(levels - np.median(levels))[:-1, :-1] > _COMPRESSION_NOISE
    is_inside = is_shape & ~_edges(levels.round(1))
    return bool(is_inside.sum() > _SOLID_SHARE * is_shape.sum())


def _edges(levels: Array) -> Array:
    """Which pixels differ from the one below or the one to the right. The last row and column are left out."""
    return np.asarray((levels[:-1, :-1] != levels[1:, :-1]) | (levels[:-1, :-1] != levels[:-1, 1:]))
