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
_MOST_CHOICES = 10

Columns = tuple[int, ...]


class Table:
    """A manifest's rows, without what stands above them. With `headed`, the first row is known to be the header."""

    def __init__(
        self, name: str, rows: list[Row], is_file: Callable[[str], bool], options: ImportOptions, *, headed: bool
    ) -> None:
        self.name, self._is_file, self._options = name, is_file, options
        first = next((i for i, row in enumerate(rows[:_SAMPLED_ROWS]) if any(map(self._is_path, row.cells))), None)
        if first is None or all(map(self._is_remark, rows[first:])):
            raise InputError(
                f"{name} lists no images, audio or .npy files. Give each sample a line of its path and its label."
            )
        header = max(range(first), key=lambda index: (*_heading_merit(rows[index], rows[first]), index), default=None)
        if headed:
            header = 0
        elif header is not None and not any(_heading_merit(rows[header], rows[first])):
            header = None
        self.header = [] if header is None else rows[header].cells
        self.header = self.header or _implied_header(name, rows, first)
        self._keys = [key_of(heading) for heading in self.header]
        below = rows[first if header is None else header + 1 :]
        self.rows = [row for row in below if not self._is_remark(row) and row.cells != self.header]

    def find(self, column: str | int | None) -> int | None:
        return None if column is None else headings.find_column(column, self.header, self._filled)

    def heading(self, column: int) -> str:
        """A column without one goes by its position from 1."""
        return Row(0, self.header).cell(column) or str(column + 1)

    def key(self, column: int) -> str:
        return Row(0, self._keys).cell(column)

    def values(self, column: int) -> set[str]:
        return {row.cell(column) for row in self._body}

    @cached_property
    def path(self) -> int:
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
        return self.find(self._options.group_by)

    @cached_property
    def fold(self) -> int | None:
        keyed = (column for column in self._filled if self.key(column) in headings.FOLDS)
        return next((column for column in keyed if headings.holds_folds(self.key(column), self.values(column))), None)

    @cached_property
    def split(self) -> int | None:
        if self._options.split_column:
            return self.find(self._options.split_column)
        others = [column for column in self._filled if column not in (self.path, self.group, self.fold)]
        for column in others:
            key = self.key(column)
            if key == "split" or ((key or len(others) > 1) and headings.holds_split(key, self.values(column))):
                return column
        return None

    @cached_property
    def subject_columns(self) -> list[int]:
        """Those that may tell which samples come from one subject."""
        others = (column for column in self._filled if column not in (self.path, self.split, self.fold))
        return [column for column in others if headings.may_hold_subjects(self.heading(column))]

    @cached_property
    def stated_labels(self) -> Columns | None:
        """The columns that the spec, a heading or one-hot values make the labels."""
        if (asked := self._options.label_column) is not None:
            found = [self.find(column) for column in (asked if isinstance(asked, tuple) else (asked,))]
            return None if None in found else tuple(column for column in found if column is not None)
        if (headed := self._headed(LABELS)) is not None:
            return (headed,)
        is_one_hot = len(self._flags) > 2 and all(
            sum(headings.truth(row.cell(column)) == "1" for column in self._flags) == 1 for row in self._body
        )
        return self._flags if is_one_hot or (self._flags and len(self._flags) == len(self._others)) else None

    @cached_property
    def label_choices(self) -> list[Columns]:
        """Each set of columns that could be the labels."""
        if self.stated_labels or self._options.label_column is not None:
            return [self.stated_labels] if self.stated_labels else []
        worded = [column for column in self._others if set(words(self.heading(column))) & {*LABELS, "tags"}]
        if len(worded) == 1 and worded[0] not in self._flags:
            return [(worded[0],)]
        singles = [column for column in self._others if column not in self._flags]
        if self._flags:
            singles = [column for column in singles if not self.looks_like_ids(column)]
        return ([self._flags] if self._flags else []) + [(column,) for column in singles[:_MOST_CHOICES]]

    def looks_like_ids(self, column: int) -> bool:
        key, values = self.key(column), self.values(column)
        if key in headings.CREDITS or headings.holds_dates(values):
            return True
        if headings.names_subjects(key) or (subject_noun(self.heading(column)) and key.endswith("id")):
            return True
        is_amount = self._options.task == "regression" or any("." in value or "," in value for value in values)
        return len(values) == len(self.rows) >= 8 and not is_amount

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
        """Without a row of units above the others, or of totals below."""
        first, last = (not self._is_path(self.rows[end].cell(self.path)) for end in (0, -1))
        return self.rows[first : len(self.rows) - last] or self.rows

    @cached_property
    def _others(self) -> list[int]:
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
        return sorted({column for row in self.rows for column, cell in enumerate(row.cells) if cell})

    def _is_path(self, cell: str) -> bool:
        return has_sample_suffix(cell) or (bool(cell) and self._is_file(cell))

    def _is_remark(self, row: Row) -> bool:
        return row.cells[0].startswith(("#", "--", "==", "```")) and not self._is_file(row.cells[0])

    def _headed(self, keys: tuple[str, ...]) -> int | None:
        return next((self._keys.index(key) for key in keys if key in self._keys), None)

    def _holds_notes(self, column: int) -> bool:
        is_sparse = sum(not row.cell(column) for row in self.rows) * 2 >= len(self.rows)
        return self.key(column) in headings.NOTES or (is_sparse and not headings.holds_tag(self.values(column)))


def _implied_header(name: str, rows: list[Row], first: int) -> list[str]:
    """Headings that skip the files' column, as R and CelebA write them; or the heading that a list's name gives."""
    width, above = len(rows[first].cells), rows[first - 1].cells if first else []
    if width > 2 and len(above) == width - 1 and not above[0].startswith("#"):
        return ["file", *above]
    named = set(words(table_stem(name)))
    if width == 2 and not named & set(LABELS) and (roles := named & {"partition", *PEOPLE_WORDS}):
        return ["file", min(roles)]
    return []


def _heading_merit(row: Row, first_data: Row) -> tuple[int, bool]:
    cells = row.cells
    known = sum(key_of(cell) in (*PATHS, *LABELS, *SPLITS) for cell in cells)
    return known if len(cells) >= len(first_data.cells) or known > 1 else 0, len(cells) == len(first_data.cells)
