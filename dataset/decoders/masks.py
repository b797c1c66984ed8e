"""Tells segmentation masks from the pictures that they lie beside.

Masks come in a family whose paths share a word, such as a folder or an ending. Whatever the word is, they are a few
flat regions, and each has a partner of the same name and size that is a real picture.
"""

import re
from collections import Counter, defaultdict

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
_SURVEYED, _LOOKED_AT, _MOST_WORDS = 1000, 8, 16
_SIDE = 64
_MOST_EDGES = 0.3
"""The share of a mask's pixels that may differ from a neighbour. In a photo, nearly all do."""
_COMPRESSION_NOISE = 0.1


def find_masks(tree: Tree, paths: list[str], limits: Limits, *, whole_folders: bool = True) -> set[str]:
    """Without `whole_folders`, only files' own names make a family: the user has said that the folders are classes."""
    # A step that is no multiple of a small number, since pictures and their masks alternate.
    surveyed = [paths[index] for index in sorted({n * 7919 % len(paths) for n in range(min(len(paths), _SURVEYED))})]
    holders = defaultdict(list)
    for path in surveyed:
        for word in set(_WORD.findall((path if whole_folders else path.rpartition("/")[2]).lower())):
            holders[word].append(path)
    sizes = Counter({word: len(own) for word, own in holders.items() if 0.03 <= len(own) / len(surveyed) <= 0.9})
    words = sorted(sizes, key=lambda word: (not _SAYS_MASK.fullmatch(word), -sizes[word], word))[:_MOST_WORDS]
    masks: set[str] = set()
    for word in words:
        looked_at = holders[word][:: max(1, len(holders[word]) // _LOOKED_AT)]
        if not masks.issuperset(looked_at) and all(_is_flat(tree, path, limits) for path in looked_at):
            family = {path for path in paths if word in _WORD.findall(path.lower())}
            if _have_partners(tree, looked_at, word, [path for path in paths if path not in family], limits):
                masks |= family
    return masks


def _have_partners(tree: Tree, flat: list[str], word: str, others: list[str], limits: Limits) -> bool:
    by_name = defaultdict(list)
    for path in others:
        by_name[tuple(_TOKEN.findall(stem(path).lower()))].append(path)
    # Drawings beside photos are flat too, but their lines are thin.
    if not _SAYS_MASK.fullmatch(word) and not any(_has_solid_shape(tree, path, limits) for path in flat):
        return False
    partnered = 0
    for path in flat:
        tokens = _TOKEN.findall(stem(path).lower())
        before = tokens[: tokens.index(word)] if word in tokens else tokens
        partners = by_name.get(tuple(token for token in tokens if token != word)) or by_name.get(tuple(before), [])
        size = _look(tree, path, limits)[1]
        partnered += any(
            _look(tree, each, limits)[1] == size and not _is_flat(tree, each, limits) for each in partners[:8]
        )
    return partnered >= 0.75 * len(flat)


def _look(tree: Tree, path: str, limits: Limits) -> tuple[Array | None, tuple[int, int] | None]:
    try:
        with tree.open(path) as file:
            return thumbnail(file, _SIDE, limits)
    except (SampleError, *READ_ERRORS):
        return None, None


def _is_flat(tree: Tree, path: str, limits: Limits) -> bool:
    if (levels := _look(tree, path, limits)[0]) is None or min(levels.shape) < 8:
        return False
    is_two_toned = (np.minimum(levels, 1 - levels) < _COMPRESSION_NOISE).mean() > 0.97
    if is_two_toned:
        levels = levels.round()
    return len(np.unique(levels)) <= 32 and _edges(levels).mean() <= _MOST_EDGES


def _has_solid_shape(tree: Tree, path: str, limits: Limits) -> bool:
    levels = _look(tree, path, limits)[0]
    assert levels is not None
    is_shape = np.abs(levels - np.median(levels))[:-1, :-1] > _COMPRESSION_NOISE
    return bool((is_shape & ~_edges(levels.round(1))).sum() > 0.7 * is_shape.sum() > 0)


def _edges(levels: Array) -> Array:
    return np.asarray((levels[:-1, :-1] != levels[1:, :-1]) | (levels[:-1, :-1] != levels[:-1, 1:]))
