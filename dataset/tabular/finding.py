"""Finds the tables of numbers that make a data set, and pairs those whose labels lie in another file."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from cnntune.dataset.context import ImportContext
from cnntune.dataset.files.names import PEOPLE_WORDS, path_side, some, suffix, table_stem, without_side, words
from cnntune.dataset.files.sheets import Sheet, is_table
from cnntune.dataset.files.tables import Row
from cnntune.dataset.files.trees import Tree
from cnntune.dataset.packed.layout import TRAIN
from cnntune.dataset.readings.headings import LABELS, key_of
from cnntune.dataset.readings.manifests import is_answer_form
from cnntune.dataset.tabular.numbers import NumberTable
from cnntune.dataset.tabular.roles import states_labels
from cnntune.spec.errors import InputError

_SAMPLE_TITLES = ("x", "data", "features", "images", "signals")
_LABEL_TITLES = ("y", "labels", "label", "targets")
"""A file's title is its name without the side and the suffix, as "x" is of X_train.txt."""
_FEWEST_RIVAL_COLUMNS = 4
"""A narrower table with labels is taken for a legend or a summary, and not for another data set."""


def find_tables(tree: Tree, context: ImportContext, asked: list[str]) -> list[NumberTable]:
    """The tables of numbers among the `asked` files or, if none is asked for, among all files."""
    names = asked or [
        name for name in sorted(tree.files) if is_table(name) and suffix(name) != "json" and not is_answer_form(name)
    ]
    sheets = {name: Sheet(name, tree.files[name], context.options.encoding, context.limits) for name in names}
    tables: list[NumberTable] = []
    for sheet in sheets.values():
        if table := NumberTable.open(sheet):
            tables.append(table)
        sheet.forget_head()
    by_title = {(_folder(name), path_side(name), *without_side(table_stem(name))): sheets[name] for name in names}

    def beside(table: NumberTable, titles: tuple[str, ...]) -> Sheet | None:
        """The first sheet with one of the `titles` that has the table's folder and side."""
        for title in titles:
            key = (_folder(table.name), path_side(table.name), *words(title))
            if key in by_title:
                return by_title[key]
        return None

    group_titles = tuple(sorted(PEOPLE_WORDS))
    if context.options.group_by:
        group_titles = (str(context.options.group_by),)
    paired: list[NumberTable] = []
    for table in tables:
        labels = beside(table, _LABEL_TITLES)
        if labels and _title(table.name) in _SAMPLE_TITLES:
            paired.append(_Paired.of(table, labels, beside(table, group_titles)))
    return paired or tables


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _title(path: str) -> str:
    return " ".join(without_side(table_stem(path)))


class _Merit(NamedTuple):
    """How likely some tables with the same columns are to be the data set. The first field counts most."""

    is_labelled: bool
    has_training: bool
    columns: int
    """Summed over the tables."""


def main_tables(tables: list[NumberTable], context: ImportContext) -> list[NumberTable]:
    """The tables that have the columns of the main training table, training first. The others are reported."""
    by_columns = defaultdict(list)
    for table in tables:
        by_columns[tuple(sorted(heading.casefold() for heading in table.header))].append(table)
    asked = context.options.label_column

    def merit(family: list[NumberTable]) -> _Merit:
        is_labelled = states_labels(family[0])
        if isinstance(asked, str):
            is_labelled = bool(family[0].positions([asked]))
        has_training = any(not path_side(table.name) for table in family)
        return _Merit(is_labelled, has_training, len(family[0].header) * len(family))

    def is_rival(family: list[NumberTable]) -> bool:
        is_labelled, has_training, _ = merit(family)
        return is_labelled and has_training and len(family[0].header) >= _FEWEST_RIVAL_COLUMNS

    main, *others = sorted(by_columns.values(), key=merit, reverse=True)
    if rivals := [family[0].name for family in others if is_rival(family)]:
        raise InputError(
            f"There are several tables with labels and different columns: {some([main[0].name, *rivals])}. Name one.",
            "dataset.manifest",
        )
    for family in others:
        for table in family:
            if len(table.header) == len(main[0].header) - 1:
                context.skip(table.name, "it has no labels")
            else:
                context.skip(table.name, f"its columns are not those of {main[0].name}")
    return sorted(main, key=lambda table: path_side(table.name) or TRAIN)


@dataclass
class _Paired(NumberTable):
    """A table such as X_train.txt, with the rows of y_train.txt and subject_train.txt beside its own."""

    samples: NumberTable
    others: list[Sheet]

    @classmethod
    def of(cls, table: NumberTable, labels: Sheet, groups: Sheet | None) -> "_Paired":
        header = [*table.header, "label"]
        others = [labels]
        if groups:
            header.append(_title(groups.name))
            others.append(groups)
        return cls(table.sheet, header, is_headed=True, first_line=table.first_line, samples=table, others=others)

    def rows(self) -> Iterator[Row]:
        width = len(self.samples.header)
        for row, *others in zip_longest(self.samples.rows(), *map(self._column, self.others)):
            if row is None or None in others:
                names = some([sheet.name for sheet in (self.sheet, *self.others)])
                raise InputError(f"{names} differ in their number of rows. Give one label for each sample.")
            for sheet, other in zip(self.others, others, strict=True):
                # A line holds the value alone, or after the id that the sample's row starts with.
                if len(other.cells) > 2 or (len(other.cells) == 2 and other.cells[0] != row.cells[0]):
                    raise InputError(
                        f"{sheet.place(other.line)} does not match {self.sheet.place(row.line)}. Give one label a "
                        "line, in the same order, or add them to the samples as a column."
                    )
            padding = [""] * (width - len(row.cells))
            yield Row(row.line, [*row.cells, *padding, *(other.cells[-1] for other in others)])

    def _column(self, sheet: Sheet) -> Iterator[Row]:
        """The sheet's rows, without its heading."""
        for index, row in enumerate(sheet.rows()):
            is_heading = index == 0 and (self.samples.is_headed or key_of(row.cells[-1]) in LABELS)
            if not is_heading:
                yield row
