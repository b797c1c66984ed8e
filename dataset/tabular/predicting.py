"""Reads the samples of a new table as the import did."""

import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cnntune.dataset.context import Array
from cnntune.dataset.decoders.arrays import arrange
from cnntune.dataset.files.names import some
from cnntune.dataset.files.sheets import Sheet
from cnntune.dataset.files.streams import file_opener
from cnntune.dataset.files.tables import Row
from cnntune.dataset.tabular.numbers import NumberTable
from cnntune.spec.errors import InputError
from cnntune.spec.limits import DEFAULT_LIMITS
from cnntune.spec.sections.dataset import DatasetInfo, TableInfo


def open_table(path: Path, info: DatasetInfo, form: TableInfo) -> NumberTable:
    table = NumberTable.open(Sheet(str(path), file_opener(path), info.options.encoding, DEFAULT_LIMITS))
    if table is None:
        raise InputError(f"{path} is not a table of numbers. Give one with the columns {some(list(form.columns))}.")
    return table


def input_rows(table: NumberTable, form: TableInfo) -> Iterator[tuple[Row, Array]]:
    """Each row with the values that the model takes."""
    columns = _columns(table, form)
    for row, values in table.values(table.rows(), columns, math.prod(form.shape) if form.shape else len(columns)):
        if isinstance(values, str):
            raise InputError(f"{table.sheet.place(row.line)} cannot be used: {values}.")
        yield row, values


def table_samples(path: Path, info: DatasetInfo, form: TableInfo) -> Iterator[tuple[str, Array]]:
    """Each row, or each window of a recording, with its place."""
    table = open_table(path, info, form)
    window: deque[tuple[int, Array]] = deque(maxlen=info.shape[0])
    steps = 0
    for row, values in input_rows(table, form):
        if form.stride is None:
            sample = values.reshape(1, *form.shape)
            sample = sample.round().clip(0, 255).astype(np.uint8) if info.dtype == "uint8" else sample
            yield table.sheet.place(row.line), arrange(sample, info.options)[0].astype(np.float32)
            continue
        window.append((row.line, values))
        steps += 1
        if steps >= info.shape[0] and (steps - info.shape[0]) % form.stride == 0:
            yield f"{path}, {table.sheet.unit}s {window[0][0]}-{row.line}", np.stack([step for _, step in window])
    if form.stride and steps < info.shape[0]:
        raise InputError(f"{path} is too short: {steps} rows, for a window of {info.shape[0]}.")


def _columns(table: NumberTable, form: TableInfo) -> list[int]:
    """A table without a header holds either the inputs alone, or every column that the training tables had."""
    if not table.is_headed and len(table.header) == len(form.columns):
        return list(range(len(form.columns)))
    if (found := table.positions(form.columns)) is not None:
        return found
    missing = [column for column in form.columns if table.positions([column]) is None][:1000]
    raise InputError(f"{table.name} lacks columns that the model takes: {some(missing or list(form.columns))}.")
