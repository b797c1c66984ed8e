"""Prints a model's answers as they come."""

import csv
import sys
from collections.abc import Iterable
from typing import Any

from cnntune.client.leaderboard import plain
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.text.spreadsheets import text_cell


def print_lines(answers: Iterable[dict[str, Any]], info: DatasetInfo) -> None:
    for answer in answers:
        cells = info.rules.in_words(answer, info.target_spread)
        print(plain("  ".join([_printable(answer["path"]), *cells])).plain)


def print_csv(answers: Iterable[dict[str, Any]], info: DatasetInfo) -> None:
    """`path`, then `label` and each class's probability, or else each predicted number."""
    digits = 15 if info.has_wide_targets else 9
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(text_cell, ["path", *_headings(info)]))
    for answer in answers:
        if info.rules.has_classes:
            texts, numbers = [answer["path"], answer["label"]], answer["probabilities"].values()
        else:
            texts, numbers = [answer["path"]], answer["values"]
        writer.writerow([*map(text_cell, texts), *(f"{number:.{digits}g}" for number in numbers)])


def print_events(events: Iterable[dict[str, Any]], *, as_csv: bool) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    if as_csv:
        writer.writerow(["path", "start", "end", "unit", "label", "confidence"])
    for event in events:
        start, end, confidence = f"{event['start']:.10g}", f"{event['end']:.10g}", f"{event['confidence']:.3f}"
        if as_csv:
            writer.writerow(
                [text_cell(event["path"]), start, end, event["unit"], text_cell(event["label"]), confidence]
            )
        else:
            cells = [_printable(event["path"]), f"{start} to {end} {event['unit']}", event["label"], confidence]
            print(plain("  ".join(cells)).plain)


def _headings(info: DatasetInfo) -> list[str]:
    if info.rules.has_classes:
        return ["label", *(f"probability.{name}" if name in ("path", "label") else name for name in info.classes)]
    return ["value"] if info.outputs == 1 else [f"value_{number + 1}" for number in range(info.outputs)]


def _printable(text: str) -> str:
    """A file's name need not be valid UTF-8."""
    return text.encode(errors="backslashreplace").decode()
