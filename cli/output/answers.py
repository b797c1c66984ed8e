"""Prints a model's answers as they come."""

import csv
import re
import sys
from collections.abc import Iterable
from typing import Any

from cnntune.client.leaderboard import plain
from cnntune.spec.sections.dataset import DatasetInfo

# A label such as -1 is a number to a spreadsheet too, and stays as it is.
_FORMULA = re.compile(r" *(?![-+]\d+(\.\d+)?\Z)[-+=@\t\r]")


def print_lines(answers: Iterable[dict[str, Any]], info: DatasetInfo) -> None:
    for answer in answers:
        if info.task == "regression":
            cells = [f"{value:.6g}" for value in answer["values"]]
        elif info.task == "multilabel":
            cells = [f"{tag} {answer['probabilities'][tag]:.3f}" for tag in answer["labels"]] or ["(no tags)"]
        else:
            cells = [answer["label"], f"{answer['confidence']:.3f}"]
        print(plain("  ".join([_printable(answer["path"]), *cells])).plain)


def print_csv(answers: Iterable[dict[str, Any]], info: DatasetInfo) -> None:
    """`path`, then `label` and each class's probability, or else each predicted number."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_text_cell, ["path", *_headings(info)]))
    for answer in answers:
        if info.task == "regression":
            texts, numbers = [answer["path"]], answer["values"]
        else:
            texts, numbers = [answer["path"], answer["label"]], answer["probabilities"].values()
        writer.writerow([*map(_text_cell, texts), *(f"{number:.9g}" for number in numbers)])


def _headings(info: DatasetInfo) -> list[str]:
    if info.task != "regression":
        return ["label", *(f"probability.{name}" if name in ("path", "label") else name for name in info.classes)]
    return ["value"] if info.outputs == 1 else [f"value_{number + 1}" for number in range(info.outputs)]


def _text_cell(text: str) -> str:
    return _printable(f"'{text}" if _FORMULA.match(text) else text)


def _printable(text: str) -> str:
    """A file's name need not be valid UTF-8."""
    return text.encode(errors="backslashreplace").decode()
