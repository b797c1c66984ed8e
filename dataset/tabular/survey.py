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

NO_HEADING = "-"
"""The key of each column of a table without a header."""

_SURVEYED_VALUES = 200_000
_FEWEST_ROWS = 100
_MOST_ROWS = 2000
"""Of one table, so many rows are kept as hold `_SURVEYED_VALUES`, within these bounds."""
_SURVEYED_TABLES = 12
_CELLS_TESTED = 40
"""About how many of a column's cells tell whether it is numeric."""
_HASH_FACTOR = 2654435761
"""That of Knuth's multiplicative hash: about 2**32 over the golden ratio."""


@dataclass
class Survey:
    """Some rows of a data set's tables."""

    table: NumberTable
    """The first table."""
    first: list[Row]
    """Its first rows, in order."""
    spread: list[Row]
    """Rows from all over it, and over other tables with its header."""

    @cached_property
    def keys(self) -> list[str]:
        """Each column's heading, as `headings.key_of` spells it."""
        if not self.table.is_headed:
            return [NO_HEADING] * len(self.table.header)
        return [headings.key_of(heading) for heading in self.table.header]

    def cells(self, column: int) -> list[str]:
        """The column's cells in the rows from all over."""
        return [row.cell(column) for row in self.spread]

    def steps(self, column: int) -> Array:
        """The column's numbers in the first rows, in order."""
        return np.array([number(row.cell(column)) for row in self.first])

    def is_numeric(self, column: int) -> bool:
        cells = self.cells(column)[:: max(1, len(self.spread) // _CELLS_TESTED)]
        return sum(map(is_value, cells)) * 2 > len(cells)

    def mean_run(self, columns: list[int]) -> float:
        """For how many consecutive rows the columns keep their values, on average."""
        values = [[row.cell(column) for column in columns] for row in self.first]
        return len(values) / (1 + sum(before != after for before, after in pairwise(values)))


def survey(tables: list[NumberTable], *, spread: bool) -> Survey:
    """Reads the first rows and, with `spread`, rows from all over, since a table is often sorted by its labels."""
    count = min(_MOST_ROWS, max(_FEWEST_ROWS, _SURVEYED_VALUES // len(tables[0].header)))
    first = list(islice(tables[0].rows(), count))
    if not first:
        raise InputError(f"{tables[0].name} has no rows.")
    from_all_over = []
    if spread:
        alike = [table for table in tables if table.header == tables[0].header]
        for table in alike[:: max(1, len(alike) // _SURVEYED_TABLES)]:
            from_all_over += _thinned(table.rows(), count)
    return Survey(tables[0], first, from_all_over or first)


def _thinned(rows: Iterator[Row], most: int) -> list[Row]:
    """Up to about `most` of the rows, in one pass. Each one's `line` is replaced by its index."""
    kept: list[Row] = []
    one_in = 1
    for index, row in enumerate(rows):
        if _is_drawn(index, one_in):
            kept.append(row._replace(line=index))
        if len(kept) > most:
            one_in *= 2
            kept = [row for row in kept if _is_drawn(row.line, one_in)]
    return kept


def _is_drawn(index: int, one_in: int) -> bool:
    # A hash of the index decides, since every second row could be of one class.
    return index * _HASH_FACTOR % 2**32 < 2**32 // one_in
