"""Slides a window along the rows of a table, or the steps of an array."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice, starmap
from pathlib import Path
from typing import Literal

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
"""One row of a recording: its time, its values, and whether the recording paused before it."""

_QUIET_SHARE = 0.25
"""A window is quiet if it moves less than this share of what the calmest training windows do."""
_STRIDES_IN_A_WINDOW = 4
"""More would place the changes of class more exactly, and take more predictions."""
_COUNTERS = ("step", "tick", "frame", "sample")
"""Headings of columns that count rows, and so tell no seconds."""
_UNIX_TIME_UNITS = ((1e17, 1e-9), (1e14, 1e-6), (1e11, 1e-3))
"""Pairs of a size and a unit in seconds. A time above the size counts nano-, micro- or milliseconds since 1970."""
_FIRST_ROWS = 100
"""How many rows the usual time step is taken from."""


def array_recording(path: Path, info: DatasetInfo) -> Recording:
    """The recording in an .npy file, with its times in steps."""
    try:
        steps = np.load(path, mmap_mode="r")
    except ValueError as error:
        raise SampleError("it is no .npy file of numbers") from error
    step_shape = steps.shape[1:] or (1,)
    if steps.dtype.kind not in "biuf" or not steps.ndim or step_shape != info.shape[1:]:
        raise SampleError(f"it holds {steps.dtype} of shape {steps.shape}, not steps of shape {info.shape[1:]}")
    return _recording(_counted(steps), "steps", 1.0, info)


def table_recording(path: Path, info: DatasetInfo, table_info: TableInfo) -> Recording:
    """The recording in a table. Times count from the first row: in seconds if a column tells them, else in steps."""
    table = open_table(path, info, table_info)
    rows = input_rows(table, table_info)
    found = _time_column(table)
    if found is None:
        return _recording(_counted(values for _, values in rows), "steps", 1.0, info)
    column, unit_seconds, first_cells = found
    gaps = GapDetector(first_cells)
    origin = seconds_in(first_cells[0])

    def timed(row: Row, values: Array) -> Step:
        cell = row.cell(column)
        time = seconds_in(cell)
        if not np.isfinite(time):
            raise InputError(f"{table.sheet.place(row.line)}: {cell!r} is not a time. Mend it, or remove the row.")
        return (time - origin) * unit_seconds, values, gaps.jumps(cell)

    return _recording(starmap(timed, rows), "seconds", gaps.step * unit_seconds, info)


def _counted(rows: Iterable[Array]) -> Iterator[Step]:
    """Steps whose time is their index."""
    return ((index, values, False) for index, values in enumerate(rows))


def _time_column(table: NumberTable) -> tuple[int, float, list[str]] | None:
    """The first column of rising times, its unit in seconds, and its first cells."""
    if not table.is_headed:
        return None
    first = list(islice(table.rows(), _FIRST_ROWS))
    for column, key in enumerate(map(headings.key_of, table.header)):
        cells = [row.cell(column) for row in first]
        if is_time(key) and key not in _COUNTERS and GapDetector(cells).step > 0:
            return column, _unit_seconds(key, seconds_in(cells[0])), cells
    return None


def _unit_seconds(key: str, first_time: float) -> float:
    """The unit of a column of times, from its heading or else from the size of its numbers."""
    if key.endswith(("ms", "millis", "milliseconds")):
        return 1e-3
    for least, unit in _UNIX_TIME_UNITS:
        if first_time > least:
            return unit
    return 1.0


def _recording(steps: Iterable[Step], unit: Literal["seconds", "steps"], tick: float, info: DatasetInfo) -> Recording:
    """A recording of the windows that are not quiet. `tick` is how long one step lasts."""

    def spans() -> Iterator[Span]:
        has_windows = False
        for window, start, end in _windows(steps, tick, info.shape[0]):
            values = np.asarray(window, np.float32).reshape(info.shape)
            if not np.isfinite(values).all():
                raise SampleError(NOT_FINITE)
            has_windows = True
            recording.length = max(recording.length, end)
            spread = values.std(axis=0, dtype=np.float64)
            if movement(spread[None], info.variance or 1.0) >= _QUIET_SHARE * info.least_movement:
                yield Span(start, end, values)
        if not has_windows:
            raise SampleError(f"it is too short for a window of {info.shape[0]} steps")

    recording = Recording(spans(), unit)
    return recording


def _windows(steps: Iterable[Step], tick: float, length: int) -> Iterator[tuple[list[Array], float, float]]:
    """Each window's rows, and the start and the end of the time that it stands for. No window spans a pause.

    A window stands for the time that lies nearer to its middle than to its neighbours' middles. One more window,
    which ends at the last row before a pause or the end, stands for the time that is left.
    """
    stride = max(length // _STRIDES_IN_A_WINDOW, 1)
    # The row of a window that lies halfway between its own middle and the next window's.
    boundary = min((length + stride) // 2, length - 1)
    times: deque[float] = deque(maxlen=length)
    rows: deque[Array] = deque(maxlen=length)
    start = 0.0
    count = 0  # The rows since the last pause.
    for time, values, has_paused in steps:
        if has_paused:
            if count >= length:
                yield list(rows), start, times[-1] + tick
            count = 0
        if count == 0:
            start = time
        count += 1
        times.append(time)
        rows.append(values)
        if count >= length and (count - length) % stride == 0:
            end = times[boundary]
            yield list(rows), start, end
            start = end
    if count >= length:
        yield list(rows), start, times[-1] + tick
