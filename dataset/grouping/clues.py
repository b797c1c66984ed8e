"""Reads from columns, folders and file names which samples might come from one subject."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np

from cnntune.dataset.context import Array, Clue
from cnntune.dataset.files.names import FIELD_SEPARATORS, PEOPLE_WORDS, SOURCE_WORDS, stem
from cnntune.dataset.packed.layout import TRAIN

FEWEST_UNNAMED = 5
"""A field with fewer values is a property, such as a side of the body, and no subject."""
_MOST_FIELDS = 8
_ABBREVIATIONS = {"sub": "subject", "subj": "subject", "spk": "speaker", "vid": "video", "seq": "sequence"}
_WORDS = "|".join(sorted({*PEOPLE_WORDS, *SOURCE_WORDS, *_ABBREVIATIONS}, key=len, reverse=True))
_NUMBERED = re.compile(rf"(?<![a-z])({_WORDS})[-_ ]?(?:id[-_ ]?)?([0-9]+)")
_SPEECH_COMMANDS = re.compile(r"([^/]+)_nohash_[0-9]+\.\w+$")
_ROBOFLOW = re.compile(r"([^/]+)\.rf\.[0-9a-f]{32}\.\w+$")
_COUNTER = re.compile(r"(.*?)([0-9]{1,15})([^0-9/]*)$", re.DOTALL)


def numbers_of(values: Sequence[object]) -> Array:
    """Equal values get equal numbers, and empty ones -1."""
    known: dict[object, int] = {"": -1}
    return np.array([known.setdefault(value, len(known) - 1) for value in values], np.intp)


def named_in_paths(paths: list[str]) -> Iterator[Clue]:
    """Subjects that the paths call by name, as `patient012/scan.png` and `video3_frame7.jpg` do."""
    some = paths[:: max(1, len(paths) // 50)]
    for word in sorted({match[1] for path in some for match in _NUMBERED.finditer(path.lower())}):
        pattern = re.compile(rf"(?<![a-z]){word}[-_ ]?(?:id[-_ ]?)?[0-9]+")
        values = [match[0] if (match := pattern.search(path.lower())) else "" for path in paths]
        if values.count("") * 2 < len(values):
            noun = _ABBREVIATIONS.get(word, word)
            yield Clue(f"the {noun} in the files' paths", values, noun)
    if any(map(_SPEECH_COMMANDS.search, some)):
        yield Clue("the speaker in the files' names", _captured(_SPEECH_COMMANDS, paths), "speaker", is_stated=True)


def originals(paths: list[str]) -> list[str]:
    """The photo that Roboflow made each altered copy of, or nothing."""
    return _captured(_ROBOFLOW, paths) if any(".rf." in path for path in paths) else []


def parts_of_paths(paths: list[str], classes: Array, sides: Array) -> Iterator[Clue]:
    """Each level of folders and each field of the names, alone and with those before it, if its values repeat."""
    folders = zip_longest(*(path.split("/")[:-1] for path in paths), fillvalue="")
    fields = zip_longest(*(FIELD_SEPARATORS.split(stem(path), _MOST_FIELDS) for path in paths), fillvalue="")
    parts = [(f"the folders at level {level}", values) for level, values in enumerate(folders, 1)]
    parts += [(f"field {position} of the files' names", values) for position, values in enumerate(fields, 1)]
    earlier: list[str] | None = None
    for origin, written in parts:
        numbers = numbers_of(written)
        # What all of a class or a side share names that class or side.
        says_nothing = _is_shared(numbers, classes) | _is_shared(numbers, sides)
        # Held-out files are often named otherwise than the training files.
        says_nothing |= (sides == TRAIN) & _is_shared(numbers, np.where(sides == TRAIN, classes + 1, 0))
        if says_nothing.all():
            continue
        values = ["" if blank else value for value, blank in zip(written, says_nothing.tolist(), strict=True)]
        if not repeats(numbers_of(values)):
            continue
        yield Clue(f"{origin}, such as {next(filter(None, values))}", values)
        if earlier:
            values = [f"{start} {value}".strip() for start, value in zip(earlier, values, strict=True)]
            yield Clue(f"the paths up to {origin}", values)
        earlier = values


def counter(path: str) -> tuple[str, int]:
    """The path without the last number of its name, and that number."""
    found = _COUNTER.match(path.rpartition(".")[0] or path)
    return (found[1] + found[3], int(found[2])) if found else (path, 0)


def repeats(numbers: Array) -> bool:
    """Whether more samples share a value than chance would explain."""
    sizes = np.bincount(numbers[numbers >= 0], minlength=1)
    return bool(sizes[sizes > 1].sum() >= len(numbers) / 10)


def _is_shared(numbers: Array, kinds: Array) -> Array:
    """For each sample, whether all of its kind have its value."""
    lowest, highest = np.full(kinds.max() + 1, len(numbers)), np.full(kinds.max() + 1, -1)
    np.minimum.at(lowest, kinds, numbers)
    np.maximum.at(highest, kinds, numbers)
    return np.asarray((lowest == highest)[kinds])


def _captured(pattern: re.Pattern[str], paths: list[str]) -> list[str]:
    return [match[1] if (match := pattern.search(path)) else "" for path in paths]
