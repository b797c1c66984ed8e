"""Tells a manifest's header from its rows, and which column holds what."""

from collections.abc import Callable
from functools import cached_property

from cnntune.dataset.files.kinds import has_sample_suffix
from cnntune.dataset.files.names import PEOPLE_WORDS, subject_noun, table_stem, words
from cnntune.dataset.files.tables import Row
from cnntune.dataset.readings import headings
from cnntune.dataset.readings.headings import LABELS, PATHS, SPLITS, key_of
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import ImportOptions

_SAMPLED_ROWS = 200
"""How many rows are looked at to find the header and the files' column. Each cell costs a search among the files."""
_MOST_CHOICES = 10
"""How many single columns are offered as the labels."""
_FEWEST_IDS = 8
"""In a shorter table, every row may well have a class of its own."""

Columns = tuple[int, ...]
"""Positions in a row, from 0."""


def as_columns(asked: str | int | tuple[str | int, ...]) -> tuple[str | int, ...]:
    """The columns that an option names, whether it names one or several."""
    return asked if isinstance(asked, tuple) else (asked,)


class Table:
    """A manifest's rows, without what stands above them. With `headed`, the first row is known to be the header."""

    def __init__(
        self, name: str, rows: list[Row], is_file: Callable[[str], bool], options: ImportOptions, *, headed: bool
    ) -> None:
        self.name = name
        self._is_file = is_file
        self._options = options
        first = next((i for i, row in enumerate(rows[:_SAMPLED_ROWS]) if any(map(self._is_path, row.cells))), None)
        if first is None or all(map(self._is_remark, rows[first:])):
            raise InputError(
                f"{name} lists no images, audio or .npy files. Give each sample a line of its path and its label."
            )
        header_row = 0 if headed else _find_header(rows, first)
        if header_row is None:
            self.header = _implied_header(name, rows, first)
            below = rows[first:]
        else:
            self.header = rows[header_row].cells
            below = rows[header_row + 1 :]
        self._keys = [key_of(heading) for heading in self.header]
        self.rows = [row for row in below if not self._is_remark(row) and row.cells != self.header]

    def find(self, column: str | int | None) -> int | None:
        """The position of the column that an option names, if the table has it."""
        if column is None:
            return None
        return headings.find_column(column, self.header, self._filled)

    def heading(self, column: int) -> str:
        """A column without a heading goes by its position from 1."""
        return Row(0, self.header).cell(column) or str(column + 1)

    def key(self, column: int) -> str:
        """The column's heading, without case, spaces or punctuation."""
        return Row(0, self._keys).cell(column)

    def values(self, column: int) -> set[str]:
        return {row.cell(column) for row in self._body}

    @cached_property
    def path(self) -> int:
        """The column that names the files."""
        if (asked := self.find(self._options.path_column)) is not None:
            return asked
        sample = self.rows[:: max(1, len(self.rows) // _SAMPLED_ROWS)]

        def merit(column: int) -> tuple[int, int, bool]:
            cells = {row.cell(column) for row in sample}
            files = sum(map(self._is_file, cells - {""}))
            return sum(map(has_sample_suffix, cells)) + files, files, column == self._headed(PATHS)

        return max(self._filled, key=merit)

    @cached_property
    def group(self) -> int | None:
        """The column that `group_by` names."""
        return self.find(self._options.group_by)

    @cached_property
    def fold(self) -> int | None:
        """The column of cross-validation folds."""
        keyed = (column for column in self._filled if self.key(column) in headings.FOLDS)
        return next((column for column in keyed if headings.holds_folds(self.key(column), self.values(column))), None)

    @cached_property
    def split(self) -> int | None:
        """The column that gives each sample's side."""
        if self._options.split_column:
            return self.find(self._options.split_column)
        others = [column for column in self._filled if column not in (self.path, self.group, self.fold)]
        for column in others:
            key = self.key(column)
            # A lone column without a heading holds the labels, even if those read train and test.
            may_be_split = key or len(others) > 1
            if key == "split" or (may_be_split and headings.holds_split(key, self.values(column))):
                return column
        return None

    @cached_property
    def subject_columns(self) -> list[int]:
        """The columns that may tell which samples come from one subject."""
        others = (column for column in self._filled if column not in (self.path, self.split, self.fold))
        return [column for column in others if headings.may_hold_subjects(self.heading(column))]

    @cached_property
    def stated_labels(self) -> Columns | None:
        """The columns that the spec, a heading or one-hot values make the labels."""
        if self._options.label_column is not None:
            found = [self.find(column) for column in as_columns(self._options.label_column)]
            if None in found:
                return None
            return tuple(column for column in found if column is not None)
        if (headed := self._headed(LABELS)) is not None:
            return (headed,)
        is_one_hot = len(self._flags) > 2 and all(
            sum(headings.truth(row.cell(column)) == "1" for column in self._flags) == 1 for row in self._body
        )
        has_only_flags = self._flags and len(self._flags) == len(self._others)
        if is_one_hot or has_only_flags:
            return self._flags
        return None

    @cached_property
    def label_choices(self) -> list[Columns]:
        """Each set of columns that could be the labels."""
        if self.stated_labels:
            return [self.stated_labels]
        if self._options.label_column is not None:
            return []
        # Headings such as "Finding Labels".
        worded = [column for column in self._others if set(words(self.heading(column))) & {*LABELS, "tags"}]
        if len(worded) == 1 and worded[0] not in self._flags:
            return [(worded[0],)]
        choices = []
        singles = [column for column in self._others if column not in self._flags]
        if self._flags:
            choices.append(self._flags)
            singles = [column for column in singles if not self.looks_like_ids(column)]
        return choices + [(column,) for column in singles[:_MOST_CHOICES]]

    def looks_like_ids(self, column: int) -> bool:
        """Whether the column says which sample this is, or where it came from, and so is unlikely to be its label."""
        key = self.key(column)
        values = self.values(column)
        if key in headings.CREDITS or headings.holds_dates(values):
            return True
        if headings.names_subjects(key) or (subject_noun(self.heading(column)) and key.endswith("id")):
            return True
        is_amount = self._options.task == "regression" or any("." in value or "," in value for value in values)
        return len(values) == len(self.rows) >= _FEWEST_IDS and not is_amount

    def flaw(self) -> InputError | None:
        """Why labels cannot be taken from this table."""
        headed = self._headed(LABELS)
        if headed is not None and not self._options.label_column and self._keys.count(self.key(headed)) > 1:
            return InputError(f"{self.name} has two columns named {self.header[headed]}. Rename or remove one.")
        # A row with a cell too many has an unquoted delimiter in it, and its cells are in the wrong columns.
        widths = sorted(len(row.cells) for row in self.rows)
        usual = max(len(self.header), widths[len(widths) // 2], 2)
        for row in self.rows:
            if len(row.cells) > usual and any(map(self._is_path, row.cells)):
                return InputError(
                    f"{self.name}, line {row.line}: there are {len(row.cells)} cells, where other lines have {usual}. "
                    "Put quotation marks around a value that holds the delimiter."
                )
        return None

    @cached_property
    def _body(self) -> list[Row]:
        """The rows, without a row of units above the others, or of totals below."""
        start, end = 0, len(self.rows)
        if not self._is_path(self.rows[0].cell(self.path)):
            start += 1
        if not self._is_path(self.rows[-1].cell(self.path)):
            end -= 1
        return self.rows[start:end] or self.rows

    @cached_property
    def _others(self) -> list[int]:
        """The columns that are left to be labels. Row numbers and notes count only if there is nothing else."""
        others = [column for column in self._filled if column not in (self.path, self.group, self.split, self.fold)]
        # A column without a heading, before the others, is a table library's row number.
        others = [c for c in others if c >= len(self.header) or self.key(c) not in headings.ROW_NUMBERS] or others
        return [column for column in others if not self._holds_notes(column)] or others

    @cached_property
    def _flags(self) -> Columns:
        """The columns of 0 and 1, if there are several."""
        flags = tuple(column for column in self._others if headings.holds_tag(self.values(column)))
        return flags if len(flags) > 1 else ()

    @cached_property
    def _filled(self) -> list[int]:
        """The columns that are not empty."""
        return sorted({column for row in self.rows for column, cell in enumerate(row.cells) if cell})

    def _is_path(self, cell: str) -> bool:
        return has_sample_suffix(cell) or (bool(cell) and self._is_file(cell))

    def _is_remark(self, row: Row) -> bool:
        return row.cells[0].startswith(("#", "--", "==", "```")) and not self._is_file(row.cells[0])

    def _headed(self, keys: tuple[str, ...]) -> int | None:
        """The column that is headed by the first of `keys` that the table has."""
        return next((self._keys.index(key) for key in keys if key in self._keys), None)

    def _holds_notes(self, column: int) -> bool:
        is_sparse = sum(not row.cell(column) for row in self.rows) * 2 >= len(self.rows)
        return self.key(column) in headings.NOTES or (is_sparse and not headings.holds_tag(self.values(column)))


def _find_header(rows: list[Row], first: int) -> int | None:
    """The index of the header among the rows above `first`, the first row of data. Of equals, it is the lowest."""
    if first == 0:
        return None
    best = max(range(first), key=lambda index: (*_heading_merit(rows[index], rows[first]), index))
    return best if any(_heading_merit(rows[best], rows[first])) else None


def _implied_header(name: str, rows: list[Row], first: int) -> list[str]:
    """Headings that skip the files' column, as R and CelebA write them; or the heading that a list's name gives."""
    width = len(rows[first].cells)
    above = rows[first - 1].cells if first else []
    if width > 2 and len(above) == width - 1 and not above[0].startswith("#"):
        return ["file", *above]
    named = set(words(table_stem(name)))
    if width == 2 and not named & set(LABELS) and (roles := named & {"partition", *PEOPLE_WORDS}):
        return ["file", min(roles)]
    return []


def _heading_merit(row: Row, first_data: Row) -> tuple[int, bool]:
    """How like a header the row is: its number of well-known headings, and whether it is as wide as the data."""
    known = sum(key_of(cell) in (*PATHS, *LABELS, *SPLITS) for cell in row.cells)
    # A short row with one such word is a title.
    if known == 1 and len(row.cells) < len(first_data.cells):
        known = 0
    return known, len(row.cells) == len(first_data.cells)
