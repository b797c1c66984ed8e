"""Searches as the server sends them. A confusion matrix travels as its cells that are not 0, and is filled in here."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cnntune.spec.wire.payloads import Detail, SearchStatus

_MOST_INDENTED_CLASSES = 300
"""Indented JSON has a line for each number, so a matrix of 5,000 classes would take 25 million lines."""


def detail_for(*, brief: bool) -> Detail:
    """The `detail` to ask for. It is never `full`, since `status_from` makes the dense matrix."""
    if brief:
        return "brief"
    return "sparse"


def status_from(answer: dict[str, Any]) -> SearchStatus:
    """Parses a search, and fills in its test split's dense confusion matrix."""
    status = SearchStatus.model_validate(answer)
    if status.test is None or not status.test.confusion_cells:
        return status
    matrix = tuple(map(tuple, dense_matrix(status.test.confusion_cells, len(status.classes))))
    return status.model_copy(update={"test": status.test.model_copy(update={"confusion_matrix": matrix})})


def dense_matrix(cells: Iterable[Sequence[int]], size: int) -> Iterator[list[int]]:
    """The rows of a confusion matrix, from the true class, predicted class and count of some cells."""
    counts: list[dict[int, int]] = [{} for _ in range(size)]
    for true, predicted, count in cells:
        counts[true][predicted] = count
    for given in counts:
        row = [0] * size
        for predicted, count in given.items():
            row[predicted] = count
        yield row


def record_text(record: dict[str, Any]) -> str:
    """The text of `search.json`."""
    if len(record["classes"]) > _MOST_INDENTED_CLASSES:
        return json.dumps(record, separators=(",", ":"))
    return json.dumps(record, indent=1)
