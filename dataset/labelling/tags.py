"""Tells several tags in one cell from one class with a long name."""

import re
from collections.abc import Collection

from cnntune.dataset.context import ImportContext
from cnntune.dataset.files.names import some
from cnntune.dataset.labelling.spelling import is_number
from cnntune.spec.errors import Answer, InputError

_SEPARATORS = ("|", ";", ",", " ")
_ITEM = re.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^,'"]+)""")

_TAGS = Answer(label="Several tags", options={"task": "multilabel"})

Tags = dict[str, list[str]]
"""The tags that each cell holds."""


def split_tags(cells: Collection[str], context: ImportContext) -> Tags | None:
    """None if each cell is one class or one number."""
    task, cells = context.options.task, sorted(set(cells) - {""})
    if cells and all(cell[0] + cell[-1] == "[]" for cell in cells):
        return {cell: _items(cell[1:-1]) for cell in cells}
    if task in ("classification", "regression"):
        return None
    if task is None and all(map(is_number, cells)):
        pairs = [cell for cell in cells if "," in cell]
        if len(pairs) > 1 and {part for cell in pairs for part in cell.split(",")} <= set(cells):
            raise InputError(
                f"The label {pairs[0]!r} could be two tags or a fraction. Say which.",
                "dataset.task",
                choices=[_TAGS, Answer(label="Fractions", options={"task": "regression"})],
            )
        return None
    for separator in [mark for mark in _SEPARATORS if any(mark in cell for cell in cells)] or _SEPARATORS[:1]:
        tags = {cell: [tag for part in cell.split(separator) if (tag := part.strip())] for cell in cells}
        if task == "multilabel" or _recombine(tags, separator):
            return tags
        # Spaces between the words of a list's items are not what parts them.
        if sum(separator in cell for cell in cells) > 1:
            break
    return None


def _items(text: str) -> list[str]:
    """Of a list as JSON, Python or NumPy writes it."""
    if re.fullmatch(r"[0-9. ]*", text):
        return text.split()
    return [item for match in _ITEM.findall(text) if (item := "".join(match).strip())]


def _recombine(tags: Tags, separator: str) -> bool:
    """Tags also stand alone, or meet in many combinations. The words of golden retriever do neither."""
    several = {cell: parts for cell, parts in tags.items() if len(parts) > 1}
    words = {word for parts in several.values() for word in parts}
    alone = words & {parts[0] for parts in tags.values() if len(parts) == 1}
    lengths = {len(parts) for parts in tags.values()}
    if not several:
        return False
    is_mark = separator in "|;"
    changes_place = len({(word, place) for parts in several.values() for place, word in enumerate(parts)}) > len(words)
    if (is_mark and (alone or changes_place)) or (len(lengths) > 1 and all(map(str.isdecimal, words))):
        return True
    if len(alone) * 3 >= len(words) * 2 or (separator == "," and len(alone) * 2 >= len(words)):
        if len(several) > 1 or separator != " ":
            return True
        raise _question(several)
    has_combinations = len(tags) > len({word for parts in tags.values() for word in parts})
    if has_combinations and changes_place and (len(lengths) > 2 or separator != " "):
        return True
    if is_mark or (has_combinations and len(lengths) > 1) or (len(alone) > 1 and len(alone) * 3 >= len(words)):
        raise _question(several)
    return False


def _question(several: Tags) -> InputError:
    return InputError(
        f"A label such as {some([repr(cell) for cell in several], 2)} could be several tags, or a class of its own. "
        "Say which.",
        "dataset.task",
        choices=[_TAGS, Answer(label="One class each", options={"task": "classification"})],
    )
