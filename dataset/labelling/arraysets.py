"""Finds the samples and the labels among named arrays."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from typing import Literal

import numpy as np

from cnntune.dataset.context import Array, Clue, ImportContext, Listing, SampleError
from cnntune.dataset.files.arrayfiles import Arrays, StoredArray
from cnntune.dataset.files.names import clean, path_side, some, stem, subject_noun, suffix, without_side, words
from cnntune.dataset.files.texts import decode_names, has_lost_character, lost_character
from cnntune.dataset.labelling.amounts import ask_about_amounts
from cnntune.dataset.packed.layout import SIDE_NAMES, TRAIN
from cnntune.spec.errors import InputError

# In order of preference.
_SAMPLE_WORDS = (
    "x",
    "xs",
    "images",
    "image",
    "imgs",
    "img",
    "signals",
    "inputs",
    "input",
    "features",
    "samples",
    "data",
)
_LABEL_WORDS = ("y", "ys", "labels", "label", "lbls", "targets", "target", "outputs", "classes", "class")

Parts = list[tuple[StoredArray, int]]
"""Arrays of samples, each with the side it is on."""
_Role = Literal["x", "y", "names"]
"""What an array holds: samples, labels, or the names of the classes."""


def names_labels(arrays: Arrays) -> bool:
    """Whether samples and labels lie side by side, by their names."""
    roles = {(name.rpartition("/")[0], _role(name)) for name in arrays}
    return any((folder, "x") in roles for folder, role in roles if role == "y")


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turns a SampleError into a message that names the array."""
    try:
        yield
    except SampleError as error:
        raise InputError(f"{name} cannot be read: {error}.") from error


def list_arrays(arrays: Arrays, context: ImportContext) -> tuple[Parts, Listing]:
    """Finds each side's samples, which are not read yet, and reads their labels."""
    parts: Parts = []
    labels = []
    pairs = sorted(_pair(arrays, context).items())
    for side, (x_name, y_name) in pairs:
        x = _open(x_name, arrays, context)
        y = _read(y_name, arrays, context)
        if y.ndim > 2 and y.size == len(y):
            y = y.ravel()
        is_row_vector = y.ndim == 2 and len(y) == 1 and x.shape[:1] != (1,)
        if is_row_vector:
            y = y[0]
        parts.append((x, side))
        first_x, _ = parts[0]
        _check_pair(x, y, y_name, first_x)
        if y.shape[1:] == (1,):
            y = y[:, 0]
        labels.append(y)
    if len({(y.shape[1:], y.dtype.kind in "SU") for y in labels}) > 1:
        raise InputError("The labels of training and held-out samples differ in form. Save them all in one way.")
    sides = np.concatenate([np.full(x.shape[0], side, np.int8) for x, side in parts])
    listing = Listing(np.concatenate(labels), sides, _groups(arrays, context, len(sides)))
    listing.label_origin = some([y_name for _, (_, y_name) in pairs])
    listing.split_origin = "the arrays' names"
    listing.row_name = _row_namer([(x.name, x.shape[0]) for x, _ in parts])
    if named := [name for name in arrays if _role(name) == "names"]:
        listing.class_names = _class_names(named[0], arrays, context)
    listing.clues = list(_clues(arrays, context, [side for _, side in parts], sides))
    ask_about_amounts(listing, context.options.task)
    listing.labels = _with_text_decoded(listing.labels, listing.label_origin, context)
    return parts, listing


def _with_text_decoded(labels: Array, origin: str, context: ImportContext) -> Array:
    """HDF5 files, and some .npy files, hold text as bytes."""
    if labels.dtype.kind not in "SU":
        return labels
    distinct, inverse = np.unique(labels, return_inverse=True)
    names = distinct.tolist()
    if labels.dtype.kind == "S":
        decoded = decode_names(names, origin, context.options.encoding)
        context.warnings += decoded.warnings
        names = list(map(clean, decoded.names))
    if damaged := next(filter(has_lost_character, names), None):
        raise lost_character(origin, damaged)
    return np.array(names, str)[inverse].reshape(labels.shape)


def _row_namer(counts: list[tuple[str, int]]) -> Callable[[int], str]:
    """Names a position by the file and the row that it is in, given each file's number of rows."""
    starts = [0, *accumulate(count for _, count in counts)]

    def name(position: int) -> str:
        part = bisect_right(starts, position) - 1
        return f"{counts[part][0]}[{position - starts[part]}]"

    return name


def _title(name: str) -> str:
    """An array's own name, without its file's folders or suffix."""
    if suffix(name) == "npy":
        return stem(name)
    return name.rpartition("/")[2]


def _role(name: str) -> _Role | None:
    found = set(words(_title(name)))
    if found == {"list", "classes"} or "classnames" in found:
        return "names"
    if "names" in found:
        return "names" if found.intersection(_LABEL_WORDS) else None
    # `np.savez(file, x, y)` names its arrays arr_0 and arr_1.
    if "x" in found or found == {"arr", "0"}:
        return "x"
    if found.intersection(_LABEL_WORDS) or found == {"arr", "1"}:
        return "y"
    if found.intersection(_SAMPLE_WORDS):
        return "x"
    return None


def _pair(arrays: Arrays, context: ImportContext) -> dict[int, tuple[str, str]]:
    """For each side, the names of its samples' array and of its labels'."""
    found: dict[tuple[int, str | None], list[str]] = defaultdict(list)
    for name in arrays:
        found[path_side(name) or TRAIN, _role(name)].append(name)
    pairs = {}
    for side, side_name in enumerate(SIDE_NAMES):
        xs, ys = found[side, "x"], found[side, "y"]
        if ys and not xs and len(found[side, None]) == 1:
            xs = found[side, None]
        if xs and ys:
            pairs[side] = _preferred(xs, _SAMPLE_WORDS), _preferred(ys, _LABEL_WORDS)
        elif xs or ys:
            context.warnings.append(f"{some(xs + ys)} is not used: {side_name} needs both samples and labels.")
    if not pairs and len(arrays) == 2:
        # Whatever two arrays are called, one with a single axis holds the labels.
        y, x = sorted(arrays, key=lambda name: len(_open(name, arrays, context).shape))
        if len(_open(y, arrays, context).shape) == 1 and path_side(x) == path_side(y):
            context.warnings.clear()
            return {TRAIN: (x, y)}
    if not pairs or (TRAIN not in pairs and (found[TRAIN, "x"] or found[TRAIN, "y"])):
        raise InputError(
            f"Samples with their labels cannot be found among the arrays {some(list(arrays), 10)}. "
            "Name them x and y, or x_train, y_train, x_val and so on."
        )
    return pairs


def _preferred(names: list[str], preference: tuple[str, ...]) -> str:
    """Of several arrays with one role, the one that names its side, has the best word, and has the fewest words."""

    def rank(name: str) -> tuple[bool, int, int]:
        found = words(name.rpartition("/")[2])
        return (
            path_side(name) is None,
            min((preference.index(w) for w in found if w in preference), default=0),
            len(found),
        )

    best = [name for name in names if rank(name) == min(map(rank, names))]
    if len(best) > 1:
        raise InputError(f"Several arrays could play one part: {some(best)}. Keep one data set in a folder.")
    return best[0]


def _open(name: str, arrays: Arrays, context: ImportContext) -> StoredArray:
    with reading(name):
        array = arrays[name]()
    context.limits.check("unpacked_bytes", array.size, name)
    return array


def _read(name: str, arrays: Arrays, context: ImportContext) -> Array:
    with reading(name):
        return _open(name, arrays, context).read()


def _check_pair(x: StoredArray, y: Array, y_name: str, first: StoredArray) -> None:
    if x.dtype.kind in "SU":
        raise InputError(f"{x.name} holds text, but samples must be numbers.")
    if not 2 <= len(x.shape) <= 4 or 0 in x.shape[1:]:
        raise InputError(
            f"{x.name} has shape {x.shape}. Give (samples, features), (samples, steps, channels) "
            "or (samples, height, width, channels)."
        )
    if y.ndim not in (1, 2) or len(y) != x.shape[0] or 0 in y.shape[1:]:
        raise InputError(
            f"{x.name} holds {x.shape[0]} samples, but {y_name} has shape {y.shape}. "
            "Give one label, or one row of targets, for each sample."
        )
    if x.shape[1:] != first.shape[1:]:
        raise InputError(f"Samples have shape {first.shape[1:]} in {first.name} but {x.shape[1:]} in {x.name}.")


def _class_names(name: str, arrays: Arrays, context: ImportContext) -> list[str] | None:
    try:
        values = _read(name, arrays, context).ravel()
    except InputError as error:
        context.warnings.append(f"Classes keep their numbers, because {error}")
        return None
    return list(map(str, _with_text_decoded(values, name, context).tolist()))


def _clues(arrays: Arrays, context: ImportContext, order: list[int], sides: Array) -> Iterator[Clue]:
    """Arrays that are named for subjects, such as `patient_id` or `groups_train`."""
    by_noun: dict[str, dict[int, str]] = defaultdict(dict)
    for name in arrays:
        if noun := subject_noun(" ".join(without_side(_title(name)))):
            by_noun[noun][path_side(name) or TRAIN] = name
    for noun, names in by_noun.items():
        values: list[str] = []
        for side in order:
            own = []
            if side in names:
                with suppress(InputError):
                    own = _read(names[side], arrays, context).ravel().tolist()
            count = int((sides == side).sum())
            if len(own) != count:
                own = [""] * count
            values += map(str, own)
        yield Clue(some(list(names.values())), values, noun, is_stated=True)


def _groups(arrays: Arrays, context: ImportContext, count: int) -> Array | None:
    """Each sample's group, from the arrays that `group_by` names."""
    if context.options.group_by is None:
        return None
    wanted = set(words(str(context.options.group_by)))
    names = sorted(
        (name for name in arrays if wanted <= set(words(stem(name)))), key=lambda name: path_side(name) or TRAIN
    )
    groups = np.concatenate([_read(name, arrays, context).ravel() for name in names] or [np.empty(0)])
    if len(groups) != count:
        raise InputError(
            f"No array named {context.options.group_by} has one value for each sample. "
            f"There are: {some(list(arrays))}.",
            "dataset.group_by",
        )
    return groups
