"""Prints a model's answers as they come."""

import csv
import sys
from collections.abc import Iterable
from typing import Any

from cnntune.client.leaderboard import plain
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.text.spreadsheets import text_cell


def print_lines(answers: Iterable[dict[str, Any]], info: DatasetInfo) -> None:
    """Prints a line for each answer: its path, and the answer in words."""
    for answer in answers:
        cells = info.rules.in_words(answer, info.target_spread)
        print(plain("  ".join([_printable(answer["path"]), *cells])).plain)


def print_csv(answers: Iterable[dict[str, Any]], info: DatasetInfo) -> None:
    """Prints `path`, then `label` and each class's probability, or else each predicted number."""
    # Nine digits tell any two 32-bit floats apart, and fifteen are as many as a 64-bit float always keeps.
    digits = 15 if info.has_wide_targets else 9
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(text_cell, ["path", *_headings(info)]))
    for answer in answers:
        if info.rules.has_classes:
            texts = [answer["path"], answer["label"]]
            numbers = answer["probabilities"].values()
        else:
            texts = [answer["path"]]
            numbers = answer["values"]
        writer.writerow([*map(text_cell, texts), *(f"{number:.{digits}g}" for number in numbers)])


def print_events(events: Iterable[dict[str, Any]], *, as_csv: bool) -> None:
    """Prints a line or a CSV row for each event of a timeline."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    if as_csv:
        writer.writerow(["path", "start", "end", "unit", "label", "confidence"])
    for event in events:
        start = f"{event['start']:.10g}"
        end = f"{event['end']:.10g}"
        confidence = f"{event['confidence']:.3f}"
        if as_csv:
            writer.writerow(
                [text_cell(event["path"]), start, end, event["unit"], text_cell(event["label"]), confidence]
            )
        else:
            cells = [_printable(event["path"]), f"{start} to {end} {event['unit']}", event["label"], confidence]
            print(plain("  ".join(cells)).plain)


def _headings(info: DatasetInfo) -> list[str]:
    if info.rules.has_classes:
        return ["label", *map(_class_heading, info.classes)]
    if info.outputs == 1:
        return ["value"]
    return [f"value_{number + 1}" for number in range(info.outputs)]


def _class_heading(name: str) -> str:
    """The class's name, unless another column already has it."""
    if name in ("path", "label"):
        return f"probability.{name}"
    return name


def _printable(text: str) -> str:
    """Escapes the bytes of a file's name that are not valid UTF-8."""
    return text.encode(errors="backslashreplace").decode()
