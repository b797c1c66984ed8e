"""Labels and groups files by their names."""

import re
from collections import Counter
from collections.abc import Callable
from functools import partial

from cnntune.dataset.files.names import CONTAINER_WORDS, FIELD_SEPARATORS, side_of, stem, without_side
from cnntune.dataset.readings.places import Places
from cnntune.dataset.readings.reading import Certainty, Entry, Reading

_COUNTER = re.compile(r"[-_. ]*\(?[0-9]+\)?$")
_CAMERA_WORDS = {"dsc", "dscn", "dscf", "dcim", "pxl", "mvimg", "screenshot", "frame", "scan", "vid", "pic", "rec"}
_MOST_FIELDS = 8
"""How many of a name's fields are tried as the label."""

# The numbers below are judgements. Looser ones find labels in untidier names, and mistake more ids for labels.
_SMALLEST_CLASS = 3
_SHARE_IN_CLASSES = 0.9
"""A field is a label if this share of the files has a value that `_SMALLEST_CLASS` or more of them have."""
_SHARE_OF_USUAL_WIDTH = 0.95
"""If this share of the names has one number of fields, the names with fewer lack a field."""
_MOST_DISTINCT_AMOUNTS = 0.8
"""As a share of the files. A counter has a value for each file."""
_LONGEST_AMOUNT = 5
"""In digits. Longer numbers are ids or dates."""


def name_readings(paths: list[str], places: Places, position: int | None = None) -> list[Reading]:
    """Labels files by what stands before a name's closing number, and by each field; or by the one at `position`."""
    paths = [path for path in paths if not places.of(path).aside]
    if position:
        return [_field_reading(paths, places, position)]
    training = [path for path in paths if places.is_for_training(path)]
    widths = set(map(_width, training))
    last_field = min(widths, default=0)
    found = []
    if _gives_classes(training, prefix):
        found.append(_reading(paths, places, prefix, None))
        if len(widths) > 1:
            return found
        # After such a prefix, the last field only counts the files.
        last_field -= 1
    for number in range(1, min(last_field, _MOST_FIELDS) + 1):
        label = partial(field, position=number)
        if _gives_classes(training, label):
            found.append(_field_reading(paths, places, number))
        elif min(widths) > 2 and _are_amounts(training, label):
            reading = _field_reading(paths, places, number)
            reading.certainty = Certainty.HINT
            reading.options["task"] = "regression"
            found.append(reading)
    if any(reading.certainty is Certainty.HINT for reading in found):
        # In 7_george_12, the number may be the class and the word a speaker.
        for reading in found:
            reading.certainty = Certainty.HINT
    return found


def prefix(path: str) -> str:
    """A file's name without its closing number: `cat` for `cat.12.jpg` and for `cat (3).jpg`."""
    return _COUNTER.sub("", stem(path))


def field(path: str, position: int) -> str:
    """One field of a file's name, counted from 1. Names are split at dots, dashes, underscores and spaces."""
    return "".join(FIELD_SEPARATORS.split(stem(path))[position - 1 : position])


def _width(path: str) -> int:
    return len(FIELD_SEPARATORS.split(stem(path)))


def _with_field(paths: list[str], position: int) -> list[str]:
    """Leaves out the few names that lack a field: their later fields have moved, and would give wrong labels."""
    widths = list(map(_width, paths))
    ((usual, count),) = Counter(widths).most_common(1) or [(0, 0)]
    if position == 1 or count < _SHARE_OF_USUAL_WIDTH * len(paths):
        return paths
    return [path for path, width in zip(paths, widths, strict=True) if width >= usual]


def _are_amounts(paths: list[str], label: Callable[[str], str]) -> bool:
    """Whether the labels are small numbers that repeat, as ages do and counters do not."""
    values = set(map(label, paths))
    repeat = 1 < len(values) < _MOST_DISTINCT_AMOUNTS * len(paths)
    return repeat and all(value.isdecimal() and len(value) <= _LONGEST_AMOUNT for value in values)


def _gives_classes(paths: list[str], label: Callable[[str], str]) -> bool:
    """Whether nearly every file has a label that others share."""
    counts = Counter(map(label, paths))
    shared = [count for name, count in counts.items() if name and count >= _SMALLEST_CLASS]
    return len(shared) > 1 and sum(shared) >= _SHARE_IN_CLASSES * len(paths)


def _field_reading(paths: list[str], places: Places, position: int) -> Reading:
    return _reading(_with_field(paths, position), places, partial(field, position=position), position)


def _reading(paths: list[str], places: Places, label: Callable[[str], str], position: int | None) -> Reading:
    labels = {path: label(path) for path in paths}
    counts = Counter(name for path, name in labels.items() if name and places.is_for_training(path))
    known = {name: (name,) for name in counts}
    entries = [Entry(path, known[name], places.of(path).side) for path, name in labels.items() if name in known]
    origin = "the files' names"
    options: dict[str, object] = {"labels_from": "names"}
    if position:
        origin = f"field {position} of {origin}"
        options["label_column"] = position
    are_words = all(_is_word(name) for name, count in counts.items() if count >= _SMALLEST_CLASS)
    certainty = Certainty.NAMES if are_words else Certainty.HINT
    return Reading(origin, options, certainty, entries, are_names=True, split_origin=places.split_origin)


def _is_word(name: str) -> bool:
    """Whether it could name a class: it is no number, no camera's prefix and no side, even a shortened one."""
    meaning = set(without_side(name))
    is_generic = meaning <= CONTAINER_WORDS | _CAMERA_WORDS or (side_of(name) is not None and len(meaning) < 2)
    return not is_generic and not re.search("[0-9]", name) and name.lower() not in ("tr", "te", "va", "ts")
