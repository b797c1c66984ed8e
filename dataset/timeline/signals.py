"""Slides a window along the rows of a table, or the steps of an array."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice, starmap
from pathlib import Path

import numpy as np

from cnntune.dataset.context import NOT_FINITE, Array, SampleError
from cnntune.dataset.files.tables import Row
from cnntune.dataset.packed.statistics import movement
from cnntune.dataset.readings import headings
from cnntune.dataset.tabular.numbers import NumberTable
from cnntune.dataset.tabular.predicting import input_rows, open_table
from cnntune.dataset.tabular.recordings import GapDetector, seconds_in
from cnntune.dataset.tabular.roles import is_time
from cnntune.dataset.timeline.spans import Recording, Span
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import DatasetInfo, TableInfo

Step = tuple[float, Array, bool]
"""Its time, its values, and whether the recording paused before it."""

_QUIET_SHARE = 0.25
"""A window is quiet if it moves less than this share of what the calmest training windows do."""
_COUNTERS = ("step", "tick", "frame", "sample")
_EPOCH_UNITS = ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3))
"""A time since 1970 above the first number is in the unit of the second."""
_FIRST_ROWS = 100


def array_recording(path: Path, info: DatasetInfo) -> Recording:
    try:
        steps = np.load(path, mmap_mode="r")
    except ValueError as error:
        raise SampleError("it is no .npy file of numbers") from error
    if steps.dtype.kind not in "biuf" or not steps.ndim or (steps.shape[1:] or (1,)) != info.shape[1:]:
        raise SampleError(f"it holds {steps.dtype} of shape {steps.shape}, not steps of shape {info.shape[1:]}")
    recording = Recording(iter(()), "steps")
    recording.spans = _spans(((at, row, False) for at, row in enumerate(steps)), 1.0, info, recording)
    return recording


def table_recording(path: Path, info: DatasetInfo, form: TableInfo) -> Recording:
    """Its times count from the first row: in seconds where a column tells them, and else in steps."""
    table = open_table(path, info, form)
    rows, recording = input_rows(table, form), Recording(iter(()), "steps")
    if (found := _time_column(table)) is None:
        recording.spans = _spans(((at, row[1], False) for at, row in enumerate(rows)), 1.0, info, recording)
        return recording
    column, unit, first_cells = found
    clock, origin = GapDetector(first_cells), seconds_in(first_cells[0])

    def timed(row: Row, values: Array) -> Step:
        if not np.isfinite(time := seconds_in(cell := row.cell(column))):
            raise InputError(f"{table.sheet.place(row.line)}: {cell!r} is not a time. Mend it, or remove the row.")
        return (time - origin) * unit, values, clock.jumps(cell)

    steps = starmap(timed, rows)
    recording.unit, recording.spans = "seconds", _spans(steps, clock.step * unit, info, recording)
    return recording


def _time_column(table: NumberTable) -> tuple[int, float, list[str]] | None:
    """With its unit in seconds, and its first cells."""
    first = list(islice(table.rows(), _FIRST_ROWS))
    for column, key in enumerate(map(headings.key_of, table.header if table.is_headed else ())):
        cells = [row.cell(column) for row in first]
        if is_time(key) and key not in _COUNTERS and GapDetector(cells).step > 0:
            by_size = (unit for least, unit in _EPOCH_UNITS if seconds_in(cells[0]) > least)
            return column, 1e-3 if key.endswith(("ms", "millis", "milliseconds")) else next(by_size, 1.0), cells
    return None


def _spans(steps: Iterable[Step], tick: float, info: DatasetInfo, recording: Recording) -> Iterator[Span]:
    """Each window speaks for the time that lies nearer to its middle than to its neighbours'. None spans a pause."""
    count = 0
    for window, start, end in _windows(steps, tick, info.shape[0]):
        values = np.asarray(window, np.float32).reshape(info.shape)
        if not np.isfinite(values).all():
            raise SampleError(NOT_FINITE)
        count, recording.length = count + 1, max(recording.length, end)
        if (
            movement(values.std(axis=0, dtype=np.float64)[None], info.variance or 1.0)
            >= _QUIET_SHARE * info.least_movement
        ):
            yield Span(start, end, values)
    if not count:
        raise SampleError(f"it is too short for a window of {info.shape[0]} steps")


def _windows(steps: Iterable[Step], tick: float, length: int) -> Iterator[tuple[list[Array], float, float]]:
    stride = max(length // 4, 1)
    times, rows = deque[float](maxlen=length), deque[Array](maxlen=length)
    start, count = 0.0, 0
    for time, values, has_paused in steps:
        if has_paused:
            yield from [(list(rows), start, times[-1] + tick)] if count >= length else []
            count = 0
        start, count = start if count else time, count + 1
        times.append(time)
        rows.append(values)
        if count >= length and (count - length) % stride == 0:
            end = times[min((length + stride) // 2, length - 1)]
            yield list(rows), start, end
            start = end
    if count >= length:
        yield list(rows), start, times[-1] + tick
