"""A look at some rows of the tables, from which their columns' roles are told."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

import numpy as np

from cnntune.dataset.context import Array
from cnntune.dataset.files.tables import Row
from cnntune.dataset.readings import headings
from cnntune.dataset.tabular.numbers import NumberTable, is_value, number
from cnntune.spec.errors import InputError

_SURVEYED_VALUES = 200_000
_SURVEYED_TABLES = 12


@dataclass
class Survey:
    """A table's first rows, and rows from all over it and its fellows."""

    table: NumberTable
    first: list[Row]
    spread: list[Row]

    @cached_property
    def keys(self) -> list[str]:
        return [headings.key_of(heading) if self.table.is_headed else "-" for heading in self.table.header]

    def cells(self, column: int) -> list[str]:
        return [row.cell(column) for row in self.spread]

    def steps(self, column: int) -> Array:
        return np.array([number(row.cell(column)) for row in self.first])

    def is_numeric(self, column: int) -> bool:
        cells = self.cells(column)[:: max(1, len(self.spread) // 40)]
        return sum(map(is_value, cells)) * 2 > len(cells)

    def mean_run(self, columns: list[int]) -> float:
        """For how many rows the columns keep their values."""
        values = [[row.cell(column) for column in columns] for row in self.first]
        return len(values) / (1 + sum(before != after for before, after in pairwise(values)))


def survey(tables: list[NumberTable], *, spread: bool) -> Survey:
    """A table is often sorted by its labels, so they can only be told from rows from all over it."""
    count = min(2000, max(100, _SURVEYED_VALUES // len(tables[0].header)))
    first = list(islice(tables[0].rows(), count))
    if not first:
        raise InputError(f"{tables[0].name} has no rows.")
    alike = [table for table in tables if table.header == tables[0].header]
    looked_at = alike[:: max(1, len(alike) // _SURVEYED_TABLES)] if spread else []
    return Survey(tables[0], first, [row for table in looked_at for row in _thinned(table.rows(), count)] or first)


def _thinned(rows: Iterator[Row], most: int) -> list[Row]:
    kept: list[Row] = []
    step = 1
    for index, row in enumerate(rows):
        # A hash of the index, since every second row could be of one class.
        if index * 2654435761 % 2**32 < 2**32 // step:
            kept.append(row._replace(line=index))
        if len(kept) > most:
            step *= 2
            kept = [row for row in kept if row.line * 2654435761 % 2**32 < 2**32 // step]
    return kept
