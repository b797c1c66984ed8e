"""Reads from columns, folders and file names which samples might come from one subject."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from cnntune.dataset.context import Array, Clue
from cnntune.dataset.files.names import FIELD_SEPARATORS, PEOPLE_WORDS, SOURCE_WORDS, stem
from cnntune.dataset.packed.layout import TRAIN

FEWEST_UNNAMED = 5
"""A field with fewer values is a property, such as a side of the body, and no subject."""
_MOST_FIELDS = 8
"""How often a file's name is cut at a separator. Each further field is another clue to test."""
_SURVEYED_PATHS = 50
"""About this many paths are searched for words that name subjects. Only the words found are sought in all paths."""
_ABBREVIATIONS = {"sub": "subject", "subj": "subject", "spk": "speaker", "vid": "video", "seq": "sequence"}
_WORDS = "|".join(sorted({*PEOPLE_WORDS, *SOURCE_WORDS, *_ABBREVIATIONS}, key=len, reverse=True))
_NUMBERED = re.compile(rf"(?<![a-z])({_WORDS})[-_ ]?(?:id[-_ ]?)?([0-9]+)")
"""Such as `patient012` or `video_id_3`."""
_SPEECH_COMMANDS = re.compile(r"([^/]+)_nohash_[0-9]+\.\w+$")
"""The Speech Commands data set names its clips `SPEAKER_nohash_0.wav`."""
_ROBOFLOW = re.compile(r"([^/]+)\.rf\.[0-9a-f]{32}\.\w+$")
"""Roboflow names the altered copies of a photo `PHOTO.rf.HASH.jpg`."""
_COUNTER = re.compile(r"(.*?)([0-9]{1,15})([^0-9/]*)$", re.DOTALL)
"""What comes before the last number of a name, that number, and what follows it."""


def numbers_of(values: Sequence[object]) -> Array:
    """Numbers the distinct values from 0, in the order in which they first occur. An empty value gets -1."""
    known: dict[object, int] = {"": -1}
    return np.array([known.setdefault(value, len(known) - 1) for value in values], np.intp)


def named_in_paths(paths: list[str]) -> Iterator[Clue]:
    """Subjects that the paths call by name, as `patient012/scan.png` and `video3_frame7.jpg` do."""
    surveyed = paths[:: max(1, len(paths) // _SURVEYED_PATHS)]
    for word in sorted({match[1] for path in surveyed for match in _NUMBERED.finditer(path.lower())}):
        pattern = re.compile(rf"(?<![a-z])({word}[-_ ]?(?:id[-_ ]?)?[0-9]+)")
        values = _captured(pattern, [path.lower() for path in paths])
        if values.count("") * 2 < len(values):
            noun = _ABBREVIATIONS.get(word, word)
            yield Clue(f"the {noun} in the files' paths", values, noun)
    if any(map(_SPEECH_COMMANDS.search, surveyed)):
        yield Clue("the speaker in the files' names", _captured(_SPEECH_COMMANDS, paths), "speaker", is_stated=True)


def originals(paths: list[str]) -> list[str]:
    """For each path, the photo of which Roboflow made it an altered copy. Empty if no path is Roboflow's."""
    if not any(".rf." in path for path in paths):
        return []
    return _captured(_ROBOFLOW, paths)


def parts_of_paths(paths: list[str], classes: Array, sides: Array) -> Iterator[Clue]:
    """A clue for each level of folders and each field of the names whose values repeat.

    Each is also given joined with the parts before it, since numbers may start again in each folder.
    """
    folders = _columns((path.split("/")[:-1] for path in paths), len(paths))
    fields = _columns((FIELD_SEPARATORS.split(stem(path), _MOST_FIELDS) for path in paths), len(paths))
    parts = [(f"the folders at level {level}", values) for level, values in enumerate(folders, 1)]
    parts += [(f"field {position} of the files' names", values) for position, values in enumerate(fields, 1)]
    earlier: list[str] | None = None
    for origin, written in parts:
        numbers = numbers_of(written)
        # A value that all samples of a class or a side share is only the name of that class or side.
        says_nothing = _is_shared(numbers, classes) | _is_shared(numbers, sides)
        # Held-out files are often named otherwise than the training files, so the classes are also tested
        # within training alone.
        says_nothing |= (sides == TRAIN) & _is_shared(numbers, np.where(sides == TRAIN, classes + 1, 0))
        if says_nothing.all():
            continue
        values = list(written)
        for row in np.flatnonzero(says_nothing).tolist():
            values[row] = ""
        if not repeats(numbers_of(values)):
            continue
        example = next(filter(None, values))
        yield Clue(f"{origin}, such as {example}", values)
        if earlier:
            values = [f"{start} {value}".strip() for start, value in zip(earlier, values, strict=True)]
            yield Clue(f"the paths up to {origin}", values)
        earlier = values


def counter(path: str) -> tuple[str, int]:
    """The path without the last number of its name, and that number."""
    without_suffix = path.rpartition(".")[0] or path
    found = _COUNTER.match(without_suffix)
    if not found:
        return path, 0
    before, number, after = found.groups()
    return before + after, int(number)


def repeats(numbers: Array) -> bool:
    """Whether at least a tenth of the samples share their value with another. Fewer could be coincidence."""
    sizes = np.bincount(numbers[numbers >= 0], minlength=1)
    return bool(sizes[sizes > 1].sum() >= len(numbers) / 10)


def _columns(rows: Iterable[list[str]], count: int) -> list[list[str]]:
    """The columns of `count` rows, with "" where a row is short. A run of equal values shares one string."""
    columns: list[list[str]] = []
    for number, row in enumerate(rows):
        while len(columns) < len(row):
            columns.append([""] * count)
        for column, value in zip(columns, row, strict=False):
            above = column[number - 1]
            column[number] = above if value == above else value
    return columns


def _is_shared(numbers: Array, categories: Array) -> Array:
    """For each sample, whether all samples of its category have the same number."""
    lowest = np.full(categories.max() + 1, len(numbers))
    highest = np.full(categories.max() + 1, -1)
    np.minimum.at(lowest, categories, numbers)
    np.maximum.at(highest, categories, numbers)
    return np.asarray((lowest == highest)[categories])


def _captured(pattern: re.Pattern[str], paths: list[str]) -> list[str]:
    """The pattern's first group in each path, or "" where the pattern is not found."""
    return [match[1] if match else "" for match in map(pattern.search, paths)]
