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


def name_readings(paths: list[str], places: Places, position: int | None = None) -> list[Reading]:
    """By what stands before a name's closing number, and by each of its fields; or by the one at `position`."""
    paths = [path for path in paths if not places.of(path).aside]
    if position:
        return [_reading(_with_field(paths, position), places, partial(field, position=position), position)]
    training = [path for path in paths if places.is_for_training(path)]
    found = [_reading(paths, places, prefix, None)] if _sorts(training, prefix) else []
    widths = set(map(_width, training))
    if len(widths) == 1 or not found:
        # After a prefix that sorts the files, the last field only counts them.
        for number in range(1, min(min(widths, default=0) - bool(found), _MOST_FIELDS) + 1):
            label = partial(field, position=number)
            if _sorts(training, label):
                found.append(_reading(_with_field(paths, number), places, label, number))
            elif min(widths) > 2 and _are_amounts(training, label):
                found.append(_reading(_with_field(paths, number), places, label, number))
                found[-1].evidence = Certainty.HINT
                found[-1].options["task"] = "regression"
    if len(found) > 1 and any(reading.evidence is Certainty.HINT for reading in found):
        # In 7_george_12, the number may be the class and the word a speaker.
        for reading in found:
            reading.evidence = Certainty.HINT
    return found


def prefix(path: str) -> str:
    return _COUNTER.sub("", stem(path))


def field(path: str, position: int) -> str:
    """Names are split at dots, dashes, underscores and spaces, and their fields counted from 1."""
    return "".join(FIELD_SEPARATORS.split(stem(path))[position - 1 : position])


def _width(path: str) -> int:
    return len(FIELD_SEPARATORS.split(stem(path)))


def _with_field(paths: list[str], position: int) -> list[str]:
    """Where a few names lack a field, their later fields have moved, and would give wrong labels."""
    widths = list(map(_width, paths))
    ((usual, count),) = Counter(widths).most_common(1) or [(0, 0)]
    if position == 1 or count < 0.95 * len(paths):
        return paths
    return [path for path, width in zip(paths, widths, strict=True) if width >= usual]


def _are_amounts(paths: list[str], label: Callable[[str], str]) -> bool:
    """Small numbers that repeat, as ages do and counters do not."""
    values = set(map(label, paths))
    return 1 < len(values) < 0.8 * len(paths) and all(value.isdecimal() and len(value) < 6 for value in values)


def _sorts(paths: list[str], label: Callable[[str], str]) -> bool:
    """Whether nearly every file has a label that others share."""
    counts = Counter(map(label, paths))
    shared = [count for name, count in counts.items() if name and count > 2]
    return len(shared) > 1 and sum(shared) >= 0.9 * len(paths)


def _reading(paths: list[str], places: Places, label: Callable[[str], str], position: int | None) -> Reading:
    labels = {path: label(path) for path in paths}
    counts = Counter(name for path, name in labels.items() if name and places.is_for_training(path))
    known = {name: (name,) for name in counts}
    entries = [Entry(path, known[name], places.of(path).side) for path, name in labels.items() if name in known]
    return Reading(
        f"field {position} of the files' names" if position else "the files' names",
        {"labels_from": "names", **({"label_column": position} if position else {})},
        Certainty.NAMES if all(_is_word(name) for name, count in counts.items() if count > 2) else Certainty.HINT,
        entries,
        are_names=True,
        split_origin=places.split_origin,
    )


def _is_word(name: str) -> bool:
    meaning = set(without_side(name))
    is_generic = meaning <= CONTAINER_WORDS | _CAMERA_WORDS or (side_of(name) is not None and len(meaning) < 2)
    return not is_generic and not re.search("[0-9]", name) and name.lower() not in ("tr", "te", "va", "ts")
