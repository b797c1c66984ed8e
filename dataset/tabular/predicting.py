"""Reads the samples of a new table as the import did."""

import math
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cnntune.dataset.context import Array
from cnntune.dataset.decoders.arrays import as_packed
from cnntune.dataset.files.names import some
from cnntune.dataset.files.sheets import Sheet
from cnntune.dataset.files.streams import file_opener
from cnntune.dataset.files.tables import Row
from cnntune.dataset.tabular.numbers import NumberTable
from cnntune.spec.errors import InputError
from cnntune.spec.limits import DEFAULT_LIMITS
from cnntune.spec.sections.dataset import DatasetInfo, TableInfo

_MOST_MISSING = 1000
"""A message counts no more missing columns than this."""


def open_table(path: Path, info: DatasetInfo, table_info: TableInfo) -> NumberTable:
    """Opens a table that a model of the data set `info` is to be given."""
    table = NumberTable.open(Sheet(str(path), file_opener(path), info.options.encoding, DEFAULT_LIMITS))
    if table is None:
        raise InputError(
            f"{path} is not a table of numbers. Give one with the columns {some(list(table_info.columns))}."
        )
    return table


def input_rows(table: NumberTable, table_info: TableInfo) -> Iterator[tuple[Row, Array]]:
    """Each row with the values that the model takes."""
    columns = _columns(table, table_info)
    size = len(columns)
    if table_info.shape:
        size = math.prod(table_info.shape)
    for row, values in table.values(table.rows(), columns, size):
        if isinstance(values, str):
            raise InputError(f"{table.sheet.place(row.line)} cannot be used: {values}.")
        yield row, values


def table_samples(path: Path, info: DatasetInfo, table_info: TableInfo) -> Iterator[tuple[str, Array]]:
    """Each row, or each window of a recording, with its place in the table."""
    table = open_table(path, info, table_info)
    rows = input_rows(table, table_info)
    if table_info.stride is not None:
        yield from _windows(table, rows, info.shape[0], table_info.stride)
        return
    for row, values in rows:
        batch = values.reshape(1, *table_info.shape)
        if info.dtype == "uint8":
            batch = batch.round().clip(0, 255).astype(np.uint8)
        yield table.sheet.place(row.line), as_packed(batch, info.options)[0].astype(np.float32)


def _windows(
    table: NumberTable, rows: Iterator[tuple[Row, Array]], length: int, stride: int
) -> Iterator[tuple[str, Array]]:
    lines: deque[int] = deque(maxlen=length)
    window: deque[Array] = deque(maxlen=length)
    count = 0
    for count, (row, values) in enumerate(rows, 1):
        lines.append(row.line)
        window.append(values)
        if count >= length and (count - length) % stride == 0:
            yield f"{table.name}, {table.sheet.unit}s {lines[0]}-{row.line}", np.stack(window)
    if count < length:
        raise InputError(f"{table.name} is too short: {count} rows, for a window of {length}.")


def _columns(table: NumberTable, table_info: TableInfo) -> list[int]:
    """Where the model's columns are. A table without a header has only those, or all that the training tables had."""
    if not table.is_headed and len(table.header) == len(table_info.columns):
        return list(range(len(table_info.columns)))
    found = table.positions(table_info.columns)
    if found is not None:
        return found
    missing = [column for column in table_info.columns if table.positions([column]) is None][:_MOST_MISSING]
    raise InputError(f"{table.name} lacks columns that the model takes: {some(missing or list(table_info.columns))}.")
