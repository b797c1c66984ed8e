"""`dataset.labels`: gives classes or tags other names, which merges those that get the same one."""

from collections.abc import Iterable, Mapping

import numpy as np

from cnntune.dataset.files.names import natural_key
from cnntune.dataset.files.texts import has_lost_character, lost_character
from cnntune.dataset.labelling.encoded import Labels, NumberLabels
from cnntune.dataset.labelling.spelling import NUMBER
from cnntune.spec.errors import InputError, suggest

_FIELD = "dataset.labels"


def renamed(labels: Labels, mapping: Mapping[str, str], *, as_numbers: bool, is_strict: bool) -> Labels:
    """The labels with the new names in `mapping`.

    With `as_numbers`, the new names are a regression's targets. `is_strict` refuses an old name that no sample has.
    """
    if not labels.classes:
        raise InputError("This renames classes or tags, but each sample has several numbers. Leave it out.", _FIELD)
    new_names = dict(zip(labels.classes, labels.classes, strict=True))
    for old, new in mapping.items():
        if has_lost_character(new):
            raise lost_character(_FIELD, new)
        meant = _meant(old, labels.classes)
        if is_strict and not meant:
            raise InputError(f"No sample has the label {old!r}. {suggest(old, labels.classes)}", _FIELD)
        new_names |= dict.fromkeys(meant, new)
    if as_numbers:
        if word := next((name for name in new_names.values() if not NUMBER.fullmatch(name)), None):
            raise InputError(f"A regression needs numbers, but a label is {word!r}. Give it one.", _FIELD)
        return NumberLabels(np.array(list(new_names.values()), np.float64)[labels.y, None], {})
    names = sorted(set(new_names.values()), key=natural_key)
    columns = np.array([names.index(name) for name in new_names.values()], np.int32)
    y, _ = labels.moved(columns, len(names))
    return labels.counted(y, names)


def _meant(old: str, names: Iterable[str]) -> list[str]:
    """The labels that a key of the mapping means.

    A number means the label that equals it. Failing that, 0.67 means one that rounds to it, such as 0.6666667.
    """
    if old in names:
        return [old]
    if not NUMBER.fullmatch(old):
        return []
    numbers = {name: float(name) for name in names if NUMBER.fullmatch(name)}
    if equal := [name for name, number in numbers.items() if np.isclose(number, float(old), rtol=1e-6, atol=0)]:
        return equal
    decimals = len(old.partition(".")[2].rstrip("0"))
    return [name for name, number in numbers.items() if decimals and round(number, decimals) == float(old)]
