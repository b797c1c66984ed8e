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
    """The tags in each cell, or None if each cell is one class or one number. Asks the user if that is unclear."""
    task = context.options.task
    cells = sorted(set(cells) - {""})
    if cells and all(cell.startswith("[") and cell.endswith("]") for cell in cells):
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
    present = [separator for separator in _SEPARATORS if any(separator in cell for cell in cells)]
    for separator in present or _SEPARATORS[:1]:
        tags = {cell: [tag for part in cell.split(separator) if (tag := part.strip())] for cell in cells}
        if task == "multilabel" or _are_tags(tags, separator):
            return tags
        # Where several cells hold this separator, a weaker one, such as a space, only parts the words of a name.
        if sum(separator in cell for cell in cells) > 1:
            break
    return None


def _items(text: str) -> list[str]:
    """The items between the brackets of a list, as JSON, Python or NumPy writes it."""
    if re.fullmatch(r"[0-9. ]*", text):
        return text.split()
    return [item for match in _ITEM.findall(text) if (item := "".join(match).strip())]


def _are_tags(tags: Tags, separator: str) -> bool:
    """Whether the parts of the cells behave as tags. Raises a question if the signs are weak.

    Tags also stand alone, change their place in a cell, or meet in many combinations. The words of a class such as
    "golden retriever" do none of that. The shares here are judgements, and are lower for a plainer separator.
    """
    several = {cell: parts for cell, parts in tags.items() if len(parts) > 1}
    if not several:
        return False
    words = {word for parts in several.values() for word in parts}
    also_alone = words & {parts[0] for parts in tags.values() if len(parts) == 1}
    lengths = {len(parts) for parts in tags.values()}
    placed_words = {(word, place) for parts in several.values() for place, word in enumerate(parts)}
    changes_place = len(placed_words) > len(words)
    is_rare_in_names = separator in "|;"

    are_lists_of_ids = len(lengths) > 1 and all(map(str.isdecimal, words))
    if (is_rare_in_names and (also_alone or changes_place)) or are_lists_of_ids:
        return True
    share_alone = len(also_alone) / len(words)
    if share_alone >= 2 / 3 or (separator == "," and share_alone >= 1 / 2):
        # One cell such as "hot dog", beside "hot" and "dog", proves nothing.
        if len(several) == 1 and separator == " ":
            raise _question(several)
        return True
    has_combinations = len(tags) > len({word for parts in tags.values() for word in parts})
    if has_combinations and changes_place and (len(lengths) > 2 or separator != " "):
        return True
    some_stand_alone = len(also_alone) > 1 and share_alone >= 1 / 3
    if is_rare_in_names or (has_combinations and len(lengths) > 1) or some_stand_alone:
        raise _question(several)
    return False


def _question(several: Tags) -> InputError:
    return InputError(
        f"A label such as {some([repr(cell) for cell in several], 2)} could be several tags, or a class of its own. "
        "Say which.",
        "dataset.task",
        choices=[_TAGS, Answer(label="One class each", options={"task": "classification"})],
    )
