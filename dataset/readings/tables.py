"""Labels files by the columns of one manifest, or of several that together make one."""

from collections.abc import Sequence

from cnntune.dataset.files import arrow
from cnntune.dataset.files.names import clean, side_of, some, table_stem, without_side
from cnntune.dataset.packed.layout import TRAIN
from cnntune.dataset.readings import headings
from cnntune.dataset.readings.columns import Columns, Table
from cnntune.dataset.readings.manifests import Manifest, is_answer_form
from cnntune.dataset.readings.marks import NO_COLUMN, settle_marks
from cnntune.dataset.readings.reading import Certainty, Reading
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import ImportOptions

_USUAL_NAMES = ("train", "metadata", "labels", "manifest")
"""Of several tables, the one whose name comes last here is preferred."""

Family = list[Manifest]
"""Tables of one form about different files: one for each side, folder or part."""


def table_readings(manifests: list[Manifest], options: ImportOptions, in_class_folders: int) -> list[Reading]:
    """A reading for each set of columns that could be the labels. `in_class_folders` counts the files that lie so."""
    labelled = [m for m in manifests if m.table.label_choices and (options.manifest or not is_answer_form(m.name))]
    families = _families(labelled, options)
    readings = []
    for family in families:
        for columns in family[0].table.label_choices:
            reading = _reading(family, columns, options, is_alone=len(families) == 1)
            reading.certainty = _certainty(family, columns, options)
            labels_few = len(reading.entries) + len(reading.failures) <= in_class_folders / 2
            if labels_few and not options.label_column:
                reading.certainty = min(reading.certainty, Certainty.COLUMN)
            reading.preference = _preference(family, options)
            readings.append(reading)
    return readings


def _families(manifests: list[Manifest], options: ImportOptions) -> list[Family]:
    """Sorts the manifests into families. The tables that the spec names make one."""
    if options.manifest and manifests:
        return [manifests]
    families: list[tuple[Family, set[str]]] = []
    for manifest in sorted(manifests, key=lambda manifest: (_side(manifest) or TRAIN, manifest.name)):
        fitting = [(family, files) for family, files in families if _fits(manifest, family, files)]
        same_title = [(family, files) for family, files in fitting if _title(family[0]) == _title(manifest)]
        if fitting:
            family, files = (same_title or fitting)[0]
        else:
            family, files = [], set()
            families.append((family, files))
        family.append(manifest)
        files |= manifest.files
    return [family for family, _ in families]


def _fits(manifest: Manifest, family: Family, files: set[str]) -> bool:
    """Whether the manifest continues the family, which so far lists `files`."""
    first = family[0]
    side = _side(manifest)
    if len(manifest.files & files) * 2 > len(manifest.files):
        return False
    if side is not None and _side(first) is not None and side not in map(_side, family):
        return True
    # The lists train1, train2, test1 and test2 are two ways to split, not four parts of one.
    is_alternative = manifest.named_side is not None and bool(manifest.files & files)
    return (
        not is_alternative and manifest.table.header == first.table.header and (side is None) == (_side(first) is None)
    )


def _side(manifest: Manifest) -> int | None:
    """The side that the table's name gives, or else its folder's."""
    if manifest.named_side is not None:
        return manifest.named_side
    return side_of(manifest.name.rpartition("/")[0])


def _title(manifest: Manifest) -> list[str]:
    return without_side(table_stem(manifest.name))


def _certainty(family: Family, columns: Columns, options: ImportOptions) -> Certainty:
    first = family[0]
    table = first.table
    if table.stated_labels:
        return Certainty.STATED
    if len(columns) == 1 and table.looks_like_ids(columns[0]):
        return Certainty.HINT
    if options.manifest or options.labels_from == "table":
        return Certainty.STATED
    is_pairs = not table.header and all(len(row.cells) == 2 for row in table.rows)
    if is_pairs or table_stem(first.name).lower() in ("labels", "manifest"):
        return Certainty.STATED
    if not table.header and first.named_side is not None:
        return Certainty.FOLDERS
    return Certainty.COLUMN


def _preference(family: Family, options: ImportOptions) -> tuple[int, ...]:
    """Ranks a family: by the spec's columns that it has, then by having a table for each side, then by its name."""
    asked_columns = sum(family[0].table.find(column) is not None for column in (options.group_by, options.split_column))
    sides = {_side(manifest) for manifest in family} - {None}
    name = table_stem(family[0].name).lower()
    name_rank = _USUAL_NAMES.index(name) + 1 if name in _USUAL_NAMES else 0
    return asked_columns, len(sides) > 1 and TRAIN in sides, name_rank


def _reading(family: Family, columns: Columns, options: ImportOptions, *, is_alone: bool) -> Reading:
    """Labels files by `columns` of the family's first table, and by the matching columns of the others."""
    first = family[0].table
    names = [first.heading(column) for column in columns]
    are_flags = (
        len(columns) > 1
        and options.task != "regression"
        and all(headings.holds_tag(first.values(column)) for column in columns)
    )
    members = [(manifest, own) for manifest in family if (own := _matching_columns(manifest.table, first, columns))]
    if are_flags:
        names = list(dict.fromkeys(manifest.table.heading(column) for manifest, own in members for column in own))
    tables = [manifest.name for manifest, _ in members]

    selection: dict[str, object] = {}
    if not is_alone:
        selection["manifest"] = _as_option(tables)
    if len(first.label_choices) > 1 or is_alone or not first.stated_labels:
        positions = [column + 1 for column in columns]
        selection["label_column"] = _as_option(names) if first.header else _as_option(positions)
    which = f"{len(names)} columns" if len(names) > 1 else f"the column {names[0]}"
    reading = Reading(f"{which} of {some(tables, 3)}", selection, Certainty.COLUMN, [], headings=names, tables=tables)
    if family[0].sheet.is_arrow:
        reading.class_order = arrow.class_order(family[0].sheet.opener).get(names[0], [])

    names_give_sides = len({manifest.named_side for manifest, _ in members} - {None}) > 1
    for manifest, own in members:
        label_columns: Sequence[int | None] = own
        if are_flags:
            by_heading = {manifest.table.heading(column): column for column in own}
            label_columns = [by_heading.get(name) for name in names]
        _add_rows(reading, manifest, label_columns, names_give_sides)
    if are_flags:
        settle_marks(reading, options)
    return reading


def _matching_columns(table: Table, first: Table, columns: Columns) -> Columns | None:
    """The columns of `table` that hold the same labels as `columns` of the family's `first` table."""
    if table is first:
        return columns
    namesakes = (table.find(first.heading(column)) for column in columns)
    found = tuple(column for column in namesakes if column is not None and column != table.path)
    own = table.label_choices[0]
    # Each side's table may have columns only for the tags that its own files have.
    if len(columns) > 1 and len(own) > 1 and found and set(found) <= set(own) and table.stated_labels:
        return own
    if len(found) == len(columns) and bool(table.header) == bool(first.header):
        return found
    # One table may say `label` where the other says `class`.
    if table.stated_labels and first.stated_labels and len(own) == len(columns) == 1:
        return own
    return None


def _add_rows(reading: Reading, manifest: Manifest, columns: Sequence[int | None], names_give_sides: bool) -> None:
    """Adds an entry for each of the manifest's rows. A column is None for a tag that this table lacks."""
    table = manifest.table
    # Rows with equal labels share one tuple, which saves memory.
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}
    for entry, row in manifest.located:
        labels = tuple(NO_COLUMN if column is None else clean(row.cell(column)) for column in columns)
        side = entry.side
        if names_give_sides and side in (None, TRAIN) and manifest.named_side is not None:
            side = manifest.named_side
        reading.entries.append(entry._replace(labels=shared.setdefault(labels, labels), side=side))
        if "\n" in "".join(labels):
            reading.error = reading.error or InputError(
                f"{entry.place}: the label runs over several lines. Look for a stray quotation mark."
            )
    reading.failures += manifest.failures
    reading.warnings += manifest.sheet.warnings
    reading.error = reading.error or table.flaw() or manifest.error
    if names_give_sides:
        reading.split_origin = some(reading.tables, 3)
    elif table.split is not None:
        reading.split_origin = f"the column {table.heading(table.split)}"
    if table.fold is not None:
        reading.group_origin = f"the column {table.heading(table.fold)}"


def _as_option(names: Sequence[object]) -> object:
    """One name as itself and several as a list, as a user would write them in the spec."""
    return names[0] if len(names) == 1 else list(names)
