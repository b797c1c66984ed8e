"""Finds the tables of numbers that make a data set, and pairs those whose labels lie in another file."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from cnntune.dataset.context import ImportContext
from cnntune.dataset.files.names import PEOPLE_WORDS, path_side, some, suffix, table_stem, without_side, words
from cnntune.dataset.files.sheets import Sheet, is_table
from cnntune.dataset.files.tables import Row
from cnntune.dataset.files.trees import Tree
from cnntune.dataset.readings.headings import LABELS, key_of
from cnntune.dataset.readings.manifests import is_answer_form
from cnntune.dataset.tabular.numbers import NumberTable
from cnntune.dataset.tabular.roles import states_labels
from cnntune.spec.errors import InputError

_SAMPLES = ("x", "data", "features", "images", "signals")
_LABELS = ("y", "labels", "label", "targets")


def find_tables(tree: Tree, context: ImportContext, asked: list[str]) -> list[NumberTable]:
    """Among the `asked` files or, without any, among all."""
    names = asked or [
        name for name in sorted(tree.files) if is_table(name) and suffix(name) != "json" and not is_answer_form(name)
    ]
    sheets = {name: Sheet(name, tree.files[name], context.options.encoding, context.limits) for name in names}
    tables: list[NumberTable] = []
    for sheet in sheets.values():
        tables += filter(None, [NumberTable.open(sheet)])
        sheet.forget_head()
    by_title = {(name.rpartition("/")[0], path_side(name), *without_side(table_stem(name))): name for name in names}

    def beside(table: NumberTable, titles: tuple[str, ...]) -> list[Sheet]:
        keys = ((table.name.rpartition("/")[0], path_side(table.name), *words(title)) for title in titles)
        return [sheets[by_title[key]] for key in keys if key in by_title][:1]

    group_titles = (str(context.options.group_by),) if context.options.group_by else tuple(sorted(PEOPLE_WORDS))
    paired: list[NumberTable] = [
        _Paired.of(table, labels[0], beside(table, group_titles))
        for table in tables
        if " ".join(without_side(table_stem(table.name))) in _SAMPLES and (labels := beside(table, _LABELS))
    ]
    return paired or tables


def main_tables(tables: list[NumberTable], context: ImportContext) -> list[NumberTable]:
    """Those with the columns of the main training table, which comes first. The others are reported."""
    forms = defaultdict(list)
    for table in tables:
        forms[tuple(sorted(heading.casefold() for heading in table.header))].append(table)
    asked = context.options.label_column

    def merit(form: list[NumberTable]) -> tuple[bool, bool, int]:
        is_labelled = bool(form[0].positions([asked])) if isinstance(asked, str) else states_labels(form[0])
        return is_labelled, any(not path_side(table.name) for table in form), len(form[0].header) * len(form)

    main, *others = sorted(forms.values(), key=merit, reverse=True)
    if rivals := [form[0].name for form in others if merit(form)[:2] == (True, True) and len(form[0].header) > 3]:
        raise InputError(
            f"There are several tables with labels and different columns: {some([main[0].name, *rivals])}. Name one.",
            "dataset.manifest",
        )
    for table in (table for form in others for table in form):
        lacks_label = len(table.header) == len(main[0].header) - 1
        context.skip(table.name, "it has no labels" if lacks_label else f"its columns are not those of {main[0].name}")
    return sorted(main, key=lambda table: path_side(table.name) or 0)


@dataclass
class _Paired(NumberTable):
    """A table such as X_train.txt, with the rows of y_train.txt and subject_train.txt beside its own."""

    samples: NumberTable
    others: list[Sheet]

    @classmethod
    def of(cls, table: NumberTable, labels: Sheet, groups: list[Sheet]) -> "_Paired":
        header = [*table.header, "label", *(" ".join(without_side(table_stem(sheet.name))) for sheet in groups)]
        return cls(table.sheet, header, True, table.first_line, table, [labels, *groups])

    def rows(self) -> Iterator[Row]:
        width = len(self.samples.header)
        for row, *others in zip_longest(self.samples.rows(), *map(self._column, self.others)):
            if row is None or None in others:
                names = some([sheet.name for sheet in (self.sheet, *self.others)])
                raise InputError(f"{names} differ in their number of rows. Give one label for each sample.")
            for sheet, other in zip(self.others, others, strict=True):
                if len(other.cells) > 2 or (len(other.cells) == 2 and other.cells[0] != row.cells[0]):
                    raise InputError(
                        f"{sheet.place(other.line)} does not match {self.sheet.place(row.line)}. Give one label a "
                        "line, in the same order, or add them to the samples as a column."
                    )
            padding = [""] * (width - len(row.cells))
            yield Row(row.line, [*row.cells, *padding, *(other.cells[-1] for other in others)])

    def _column(self, sheet: Sheet) -> Iterator[Row]:
        for index, row in enumerate(sheet.rows()):
            if index or not (self.samples.is_headed or key_of(row.cells[-1]) in LABELS):
                yield row
