"""Gives a manifest's labels one spelling, however people and spreadsheets wrote them."""

import re
import unicodedata
from collections import Counter

from cnntune.dataset.context import ImportContext
from cnntune.dataset.files.names import some
from cnntune.spec.errors import InputError
from cnntune.spec.tasks import TaskName

NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_NO_VALUE = {"na", "n/a", "nan", "null", "none", "-", "?", "inf", "-inf", "#n/a", "#div/0!", "#value!", "#ref!"}
_DECIMAL_COMMA = re.compile(r"[-+]?([0-9]+|[0-9]{1,3}(\.[0-9]{3})+),[0-9]+([eE][-+]?[0-9]+)?")
_THOUSANDS_COMMA = re.compile(r"[-+]?[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]+)?")
_AMOUNT = re.compile(r"[-+(]?[$€£]? ?-?[0-9][0-9.,]* ?[%$€£)-]?")


def missing_labels(labels: set[str]) -> set[str]:
    """The labels that stand for no label. Among words, `none` is a class like any other."""
    blanks = {label for label in labels if label.casefold() in _NO_VALUE}
    numbers = labels - blanks - {""}
    if len(numbers) > 1 and all(map(is_number, numbers)):
        return {"", *blanks}
    return {""}


def plain_numbers(places: dict[str, str], task: TaskName | None) -> dict[str, str]:
    """Python's spelling of each label, or nothing unless all are numbers. `places` tells where each label stands."""
    tidy = {label: _tidy(label) for label in places}
    if odd := [label for label in places if not _is_number(tidy[label])]:
        # If most labels are fractions, perhaps with units, a regression is meant and the odd label is a mistake.
        fractions = sum(
            bool(re.search(r"[0-9][.,][0-9]*[1-9]", text)) for text in tidy.values() if _AMOUNT.fullmatch(text)
        )
        if task == "regression" or (task is None and fractions * 2 > len(places)):
            raise InputError(
                f"{places[odd[0]]}: {odd[0]!r} is not a plain number. Write targets as 1234.5, without units, "
                "or set task to classification."
            )
        return {}
    commas = [label for label in places if "," in label]
    if not commas:
        return tidy
    if task == "classification":
        return {}
    may_mark_thousands = all(_THOUSANDS_COMMA.fullmatch(tidy[label]) for label in commas)
    may_mark_decimals = all(
        _DECIMAL_COMMA.fullmatch(text) or ("." not in text and "," not in text) for text in tidy.values()
    )
    if may_mark_thousands == may_mark_decimals:
        raise InputError(
            f"{places[commas[0]]}: the comma in {commas[0]!r} could mark decimals or thousands. Write it as 1234.5."
        )
    if may_mark_thousands:
        return {label: text.replace(",", "") for label, text in tidy.items()}
    return {label: text.replace(".", "").replace(",", ".") for label, text in tidy.items()}


def one_spelling(counts: Counter[str], context: ImportContext) -> dict[str, str]:
    """Maps each label to the most common spelling of its word, and warns if that merges any."""
    usual: dict[str, str] = {}
    spellings = {}
    for label in sorted(counts, key=lambda label: (-counts[label], label.swapcase())):
        spellings[label] = usual.setdefault(spelling_key(label), label)
    if merged := [f"{label!r} as {spelling!r}" for label, spelling in spellings.items() if label != spelling]:
        context.warnings.append(f"Labels that differ only in letter case or typing are taken as one: {some(merged)}.")
    return spellings


def spelling_key(label: str) -> str:
    """The same for two spellings of one word. Case matters in very short labels, such as letters and chords."""
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().removesuffix(".").split())
    return key if len(key) > 2 else label


def is_number(label: str) -> bool:
    return _is_number(_tidy(label))


def is_blank(cell: str) -> bool:
    """Whether the cell is empty, or says that there is no value, as N/A does."""
    return not cell or cell.casefold() in _NO_VALUE


def _tidy(label: str) -> str:
    """Without a typographic minus, or spaces and apostrophes between thousands."""
    label = unicodedata.normalize("NFKC", label)
    return re.sub(r"(?<=[0-9])[\s'\u2019](?=[0-9]{3}(?![0-9]))", "", label.replace("\u2212", "-"))


def _is_number(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in (NUMBER, _DECIMAL_COMMA, _THOUSANDS_COMMA))
