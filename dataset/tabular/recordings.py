"""Cuts recordings into windows, and groups the windows so that no row is on two sides of a split."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np

from cnntune.dataset.context import ImportContext
from cnntune.dataset.labelling.spelling import spelling_key
from cnntune.dataset.packed.layout import SIDE_NAMES
from cnntune.dataset.readings.reading import Entry
from cnntune.dataset.tabular.numbers import number
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import TIME_BLOCKS

USUAL_WINDOW = 128
"""In rows. It is the window unless the spec gives one, or the segments are shorter."""
_PAUSE_STEPS = 10
"""A pause of more than this many usual steps starts another segment."""
_RESTART_STEPS = 1.5
"""So does a time that lies this many steps before the last. Less is taken for jitter."""
_FEWEST_PRECUT = 10
_LONGEST_PRECUT = 1024
"""So many segments of one length, and no longer than this, were cut into samples already."""
_MOST_CLASSES = 20
"""More distinct labels than this, and than half of the segments, are taken for amounts."""
_WANTED_BLOCKS = 10
_MOST_WINDOWS_IN_A_BLOCK = 16
"""A segment is divided into blocks of time. Small blocks give exacter shares, but no window spans two."""


@dataclass(slots=True)
class Segment:
    """Consecutive rows without a gap in time, which share their label, side and group."""

    entry: Entry
    """Their label, side and group. Its `path` is the table's."""
    subject: str
    ids: tuple[str, ...]
    start: int
    """The first row, in the spool."""
    length: int = 1


class GapDetector:
    """Notices where a recording pauses or starts again."""

    def __init__(self, first_cells: list[str]) -> None:
        steps = np.diff([seconds_in(cell) for cell in first_cells])
        steps = steps[np.isfinite(steps) & (steps != 0)]
        self.step = float("nan")
        """The usual time from one row to the next."""
        if len(steps):
            self.step = float(np.median(steps))
        self._last = float("nan")

    def jumps(self, cell: str) -> bool:
        """Takes the next row's time, and tells whether a gap lies before that row."""
        time = seconds_in(cell)
        steps = (time - self._last) / (self.step or 1)
        self._last = time
        return steps > _PAUSE_STEPS or steps < -_RESTART_STEPS


def seconds_in(cell: str) -> float:
    """The time in a cell: an ISO date and time as seconds since 1970, a number as it is, and anything else as NaN."""
    if ":" in cell:
        with suppress(ValueError):
            return datetime.fromisoformat(cell).replace(tzinfo=UTC).timestamp()
    return number(cell)


def choose_window(segments: list[Segment], context: ImportContext) -> tuple[int, int]:
    """Chooses the window and the stride, in rows, and records them in the context."""
    lengths = np.sort([segment.length for segment in segments])
    # Nine rows in ten lie in a segment of at least this length.
    usual = int(lengths[np.searchsorted(lengths.cumsum(), lengths.sum() / 10)])
    is_precut = len(lengths) >= _FEWEST_PRECUT and lengths[0] == lengths[-1] <= _LONGEST_PRECUT
    if context.options.window:
        window = context.options.window
    elif is_precut:
        window = usual
    else:
        window = min(USUAL_WINDOW, usual)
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
    segments: list[Segment], window: int, stride: int, subject_heading: str, context: ImportContext
) -> tuple[str, Iterator[tuple[Entry, int]]]:
    """What the windows are grouped by, and each window's entry and first row.

    Groups that the spec or the data gives are kept. Otherwise the coarsest grouping that allows a split is taken.
    """
    segments = [segment for segment in segments if segment.length >= window]
    if context.options.group_by or any(segment.entry.fold or segment.entry.group for segment in segments):
        return "", _windows(segments, window, stride)
    groupings: dict[str, Callable[[Segment], object]] = {
        subject_heading: lambda segment: segment.subject,
        "file": lambda segment: segment.entry.path,
        "recording": lambda segment: (segment.entry.path, segment.subject, segment.ids),
        "unbroken stretch": lambda segment: segment.start,
    }
    if context.finds_groups:
        for name, key in groupings.items():
            if _can_split(segments, key):
                grouped = (_in_group(segment, f"{segment.entry.side} {key(segment)}") for segment in segments)
                return name, _windows(grouped, window, stride)
    # Even with `group_by: none`, windows that share rows must stay together.
    blocks = (block for segment in segments for block in _time_blocks(segment, window))
    return TIME_BLOCKS, _windows(blocks, window, stride)


def _can_split(segments: list[Segment], key: Callable[[Segment], object]) -> bool:
    """Whether, in training, every class lies in two groups or more, and most classes in one for each side."""
    groups_by_label = defaultdict(set)
    for segment in segments:
        if not segment.entry.side:
            groups_by_label[tuple(map(spelling_key, segment.entry.labels))].add(key(segment))
    if len(groups_by_label) > max(_MOST_CLASSES, len(segments) / 2):
        return len(set().union(*groups_by_label.values())) >= len(SIDE_NAMES)
    counts = [len(groups) for groups in groups_by_label.values()]
    return min(counts, default=0) >= 2 and float(np.median(counts)) >= len(SIDE_NAMES)


def _in_group(segment: Segment, group: str) -> Segment:
    return replace(segment, entry=segment.entry._replace(group=group))


def _time_blocks(segment: Segment, window: int) -> Iterator[Segment]:
    """Cuts a segment into shorter ones, each of which is a group."""
    windows_in_a_block = min(_MOST_WINDOWS_IN_A_BLOCK, max(1, segment.length // (_WANTED_BLOCKS * window)))
    length = windows_in_a_block * window
    end = segment.start + segment.length
    for start in range(segment.start, end, length):
        yield replace(_in_group(segment, str(start)), start=start, length=min(length, end - start))


def _windows(segments: Iterable[Segment], window: int, stride: int) -> Iterator[tuple[Entry, int]]:
    for segment in segments:
        last_start = segment.start + segment.length - window
        for start in range(segment.start, last_start + 1, stride):
            yield segment.entry, start
