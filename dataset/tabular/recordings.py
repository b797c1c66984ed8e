"""Cuts recordings into windows, and groups the windows so that no row is on two sides of a split."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from cnntune.dataset.context import ImportContext
from cnntune.dataset.labelling.spelling import spelling_key
from cnntune.dataset.readings.reading import Entry
from cnntune.dataset.tabular.numbers import number
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import TIME_BLOCKS

USUAL_WINDOW = 128
_GAP = 10
"""A pause of this many steps starts another stretch."""


@dataclass(slots=True)
class Segment:
    """Rows that follow on without a gap, and share their label, side and group."""

    about: Entry
    """Its `path` is the table's."""
    subject: str
    ids: tuple[str, ...]
    start: int
    length: int = 1


class GapDetector:
    """Notices where a recording pauses or starts again."""

    def __init__(self, first_cells: list[str]) -> None:
        steps = np.diff([seconds_in(cell) for cell in first_cells])
        steps = steps[np.isfinite(steps) & (steps != 0)]
        self.step = float(np.median(steps)) if len(steps) else float("nan")
        self._last = float("nan")

    def jumps(self, cell: str) -> bool:
        before, self._last = self._last, seconds_in(cell)
        steps = (self._last - before) / (self.step or 1)
        return steps > _GAP or steps < -1.5


def seconds_in(cell: str) -> float:
    if ":" in cell:
        with suppress(ValueError):
            return datetime.fromisoformat(cell).replace(tzinfo=UTC).timestamp()
    return number(cell)


def choose_window(segments: list[Segment], context: ImportContext) -> tuple[int, int]:
    """The window and the stride."""
    lengths = np.sort([segment.length for segment in segments])
    # Nine rows in ten lie in a stretch of at least this length.
    usual = int(lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 10)])
    is_precut = len(lengths) >= 10 and lengths[0] == lengths[-1] <= 1024
    window = context.options.window or (usual if is_precut else min(USUAL_WINDOW, usual))
    unused = int(lengths[lengths < window].sum())
    if unused * 2 > lengths.sum() or window < 2:
        raise InputError(
            f"Most rows cannot fill a window of {max(window, 2)} steps: the label, the subject or the clock changes "
            f"after a median of {int(np.median(lengths))} rows. Choose a shorter window, or sort the rows by subject "
            "and time. If each row is a sample, leave window out or give row_shape.",
            "dataset.window",
        )
    if unused:
        context.warnings.append(
            f"{unused:,} rows lie in stretches shorter than the window of {window}, and are not used."
        )
    if not context.options.window and not is_precut:
        context.warnings.append(f"The recordings are cut into windows of {window} rows. Set window to change that.")
    stride = context.options.stride or max(1, window // 2)
    context.choose(window=window, stride=stride)
    return window, stride


def cut(
    segments: list[Segment], window: int, stride: int, subjects: str, context: ImportContext
) -> tuple[str, Iterator[tuple[Entry, int]]]:
    """What the windows are grouped by, and each window's entry and first row."""
    segments = [segment for segment in segments if segment.length >= window]
    if context.options.group_by or any(segment.about.fold or segment.about.group for segment in segments):
        return "", ((own.about, start) for own in segments for start in _starts(own.start, own.length, window, stride))
    ways: dict[str, Callable[[Segment], object]] = {
        subjects: lambda segment: segment.subject,
        "file": lambda segment: segment.about.path,
        "recording": lambda segment: (segment.about.path, segment.subject, segment.ids),
        "unbroken stretch": lambda segment: segment.start,
    }
    # Even with `group_by: none`, windows that share rows stay together, in blocks of time.
    for name, key in ways.items() if context.finds_groups else ():
        if _can_split(segments, key):
            return name, (
                (own.about._replace(group=f"{own.about.side} {key(own)}"), start)
                for own in segments
                for start in _starts(own.start, own.length, window, stride)
            )
    return TIME_BLOCKS, (found for segment in segments for found in _in_blocks(segment, window, stride))


def _can_split(segments: list[Segment], key: Callable[[Segment], object]) -> bool:
    """Whether nearly every class lies in three groups or more."""
    groups = defaultdict(set)
    for segment in segments:
        if not segment.about.side:
            groups[tuple(map(spelling_key, segment.about.labels))].add(key(segment))
    counts = [len(own) for own in groups.values()] or [0]
    if len(groups) > max(20, len(segments) / 2):
        return len(set().union(*groups.values())) >= 3
    return min(counts) >= 2 and float(np.median(counts)) >= 3


def _starts(start: int, length: int, window: int, stride: int) -> range:
    return range(start, start + length - window + 1, stride)


def _in_blocks(segment: Segment, window: int, stride: int) -> Iterator[tuple[Entry, int]]:
    block, end = window * min(16, max(1, segment.length // (10 * window))), segment.start + segment.length
    for first in range(segment.start, end, block):
        entry = segment.about._replace(group=str(first))
        yield from ((entry, start) for start in _starts(first, min(block, end - first), window, stride))
