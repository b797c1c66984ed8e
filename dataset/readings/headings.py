"""What the headings of tables, and the values below them, say about a column."""

import re
from collections.abc import Collection
from functools import lru_cache

from cnntune.dataset.files.names import ID_WORDS, PEOPLE_WORDS, heading_words, side_of, subject_noun
from cnntune.dataset.packed.layout import TEST, TRAIN, VALIDATION
from cnntune.spec.errors import InputError, suggest

# In order of preference, without case, spaces or punctuation.
PATHS = ("path", "filepath", "file", "filename", "fname", "image", "imagepath", "imageid", "img", "audio", "wav", "id")
LABELS = (
    *("label", "labels", "labelname", "class", "classname", "category", "target", "y", "classid", "labelid"),
    "choice",
)
SPLITS = ("split", "set", "subset", "partition", "usage", "dataset", "phase", "fold", "splits", "stage", "mode")
FOLDS = ("fold", "folds", "kfold", "cvfold", "foldid", "stratfold", "split")
NOTES = ("note", "notes", "remark", "remarks", "comment", "comments", "description")
CREDITS = ("photographer", "author", "license", "licence", "url", "source", "width", "height", "duration", "date")
ROW_NUMBERS = ("", "unnamed0", "indexlevel0")
_ORIGINS = {"photographer", "author", "artist", "date", "day", "source", "src", "file", "filename", "url"}
_MOST_COMPARED = 200
"""How many headings are searched for one like a mistyped name. A table of pixels has thousands."""
_DATE = re.compile(r"[0-9]{4}[-/][0-9]{1,2}[-/][0-9]{1,2}|[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{2,4}")
_TRUTH = {"true": "1", "yes": "1", "false": "0", "no": "0"}

_FLAGS = {
    **dict.fromkeys(("isvalid", "isval", "isvalidation"), (TRAIN, VALIDATION)),
    "istest": (TRAIN, TEST),
    **dict.fromkeys(("istrain", "istraining"), (TEST, TRAIN)),
}
"""Columns of yes and no that give the split, with the side for no and the side for yes."""


def key_of(heading: str) -> str:
    """A heading without case, spaces or punctuation, as the lists in this module have it."""
    return re.sub(r"[\W_]+", "", heading.casefold())


@lru_cache(maxsize=256)
def truth(cell: str) -> str | None:
    """The digit 0 or 1, if the cell is one of them in some spelling. Some tables write -1 for absent."""
    try:
        return {1.0: "1", 0.0: "0", -1.0: "0"}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _TRUTH.get(cell.lower())


def names_subjects(key: str) -> bool:
    return key.removesuffix("id") in PEOPLE_WORDS


def may_hold_subjects(heading: str) -> bool:
    """Whether it names a subject, an id or an origin. Any other column describes the samples, as a colour does."""
    found = heading_words(heading)
    return bool(subject_noun(heading) or (found and found[-1] in ID_WORDS - {"name"} | _ORIGINS))


def holds_dates(values: Collection[str]) -> bool:
    return all(_DATE.match(value) for value in values if value)


def find_column(column: str | int, header: list[str], filled: Collection[int]) -> int | None:
    """A column by its heading, or by its position from 1."""
    keys = [key_of(heading) for heading in header]
    if isinstance(column, str) and column in header:
        return header.index(column)
    if isinstance(column, str) and key_of(column) in keys:
        return keys.index(key_of(column))
    if str(column).isdecimal() and int(column) - 1 in filled:
        return int(column) - 1
    return None


def no_column(table: str, column: str | int, header: list[str], option: str) -> InputError:
    """The error for an option that names a column which the table lacks."""
    mend = "It has no header: give a position, from 1."
    if header:
        mend = suggest(str(column), header[:_MOST_COMPARED])
    return InputError(f"{table} has no column {column!r}. {mend}", f"dataset.{option}")


def unknown_side(place: str, value: str) -> InputError:
    return InputError(f"{place}: the split is {value!r}. Write train, val or test, or rename the column.")


def sides_in(key: str, values: set[str]) -> dict[str, int] | None:
    """The side that each of a column's values stands for, if they all stand for one."""
    values = values - {""}
    if key in _FLAGS and all(map(truth, values)):
        side_of_truth = dict(zip("01", _FLAGS[key], strict=True))
        return {value: side_of_truth[digit] for value in values if (digit := truth(value))}
    # CelebA numbers its sides.
    if key == "partition" and values == {"0", "1", "2"}:
        return {value: int(value) for value in values}
    sides = {value: side for value in values if (side := side_of(value)) is not None}
    if values and len(sides) == len(values):
        return sides
    return None


def holds_split(key: str, values: set[str]) -> bool:
    return (key in SPLITS or key in _FLAGS or not key) and sides_in(key, values) is not None


def holds_folds(key: str, values: set[str]) -> bool:
    if key == "split":
        # Three numbers or fewer could be the sides.
        return len(values) > 3 and all(map(str.isdecimal, values))
    return key in FOLDS and all(side_of(value) is None for value in values)


def fold_name(cell: str) -> str:
    """2, 2.0 and 02 are one fold."""
    try:
        return f"{float(cell):g}"
    except ValueError:
        return cell.casefold()


def holds_tag(values: set[str]) -> bool:
    """Whether the values say yes and no. Some may be empty, or -1."""
    return bool(values - {""}) and all(map(truth, values - {""}))


def doubtful_mark(values: set[str]) -> str | None:
    """Where tags have a second way to say no, the one that may mean "not known": -1, or else an empty cell."""
    noes = {_way_to_say_no(value) for value in values if truth(value) != "1"}
    if len(noes) < 2:
        return None
    return "-1" if "-1" in noes else ""


def _way_to_say_no(cell: str) -> str:
    if cell.startswith("-"):
        return "-1"
    return "0" if cell else ""


def holds_truth(values: set[str]) -> bool:
    """Whether the values are 0 and 1 in some spelling. With 0, 1 and -1 together, one means something else."""
    absent = {value.startswith("-") for value in values if truth(value) == "0"}
    return all(map(truth, values)) and len(absent) < 2
