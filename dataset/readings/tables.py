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

Family = list[Manifest]
"""Tables of one form about different files: one for each side, folder or part."""


def table_readings(manifests: list[Manifest], options: ImportOptions, in_class_folders: int) -> list[Reading]:
    labelled = [m for m in manifests if m.table.label_choices and (options.manifest or not is_answer_form(m.name))]
    families = [labelled] if options.manifest and labelled else _families(labelled)
    readings = []
    for family in families:
        for columns in family[0].table.label_choices:
            reading = _reading(family, columns, options, is_alone=len(families) == 1)
            reading.evidence = _evidence(family, columns, options)
            if len(reading.entries) + len(reading.failures) <= in_class_folders / 2 and not options.label_column:
                reading.evidence = min(reading.evidence, Certainty.COLUMN)
            reading.preference = _preference(family, options)
            readings.append(reading)
    return readings


def _families(manifests: list[Manifest]) -> list[Family]:
    families: list[tuple[Family, set[str]]] = []
    for manifest in sorted(manifests, key=lambda manifest: (_side(manifest) or TRAIN, manifest.name)):
        fitting = [(family, files) for family, files in families if _fits(manifest, family, files)]
        alike = [pair for pair in fitting if _title(pair[0][0]) == _title(manifest)]
        if not fitting:
            families.append(([], set()))
        family, files = (alike or fitting or families[-1:])[0]
        family.append(manifest)
        files |= manifest.files
    return [family for family, _ in families]


def _fits(manifest: Manifest, family: Family, files: set[str]) -> bool:
    first, side = family[0], _side(manifest)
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
    return manifest.named_side if manifest.named_side is not None else side_of(manifest.name.rpartition("/")[0])


def _title(manifest: Manifest) -> list[str]:
    return without_side(table_stem(manifest.name))


def _evidence(family: Family, columns: Columns, options: ImportOptions) -> Certainty:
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
    return Certainty.FOLDERS if not table.header and first.named_side is not None else Certainty.COLUMN


def _preference(family: Family, options: ImportOptions) -> tuple[int, ...]:
    table, name = family[0].table, table_stem(family[0].name).lower()
    asked = sum(table.find(column) is not None for column in (options.group_by, options.split_column))
    sides = {_side(manifest) for manifest in family} - {None}
    return asked, len(sides) > 1 and TRAIN in sides, _USUAL_NAMES.index(name) + 1 if name in _USUAL_NAMES else 0


def _reading(family: Family, columns: Columns, options: ImportOptions, *, is_alone: bool) -> Reading:
    first = family[0].table
    names = [first.heading(column) for column in columns]
    are_flags = len(columns) > 1 and options.task != "regression"
    are_flags = are_flags and all(headings.holds_tag(first.values(column)) for column in columns)
    members = [(manifest, own) for manifest in family if (own := _like(manifest.table, first, columns))]
    if are_flags:
        names = list(dict.fromkeys(m.table.heading(column) for m, own in members for column in own))
    tables = [manifest.name for manifest, _ in members]
    which = f"{len(names)} columns" if len(names) > 1 else f"the column {names[0]}"
    selects: dict[str, object] = {} if is_alone else {"manifest": _written(tables)}
    if len(first.label_choices) > 1 or is_alone or not first.stated_labels:
        selects["label_column"] = _written(names if first.header else [column + 1 for column in columns])
    reading = Reading(f"{which} of {some(tables, 3)}", selects, Certainty.COLUMN, [], tables=tables)
    reading.headings = names
    if family[0].sheet.is_arrow:
        reading.class_order = arrow.class_order(family[0].sheet.opener).get(names[0], [])
    by_name = len({manifest.named_side for manifest, _ in members} - {None}) > 1
    for manifest, own in members:
        by_heading = {manifest.table.heading(column): column for column in own}
        _add(reading, manifest, [by_heading.get(name) for name in names] if are_flags else list(own), by_name)
    if are_flags:
        settle_marks(reading, options)
    return reading


def _like(table: Table, first: Table, columns: Columns) -> Columns | None:
    """The columns of another table of the family that hold the same labels."""
    if table is first:
        return columns
    found = tuple(column for c in columns if (column := table.find(first.heading(c))) not in (None, table.path))
    own = table.label_choices[0]
    if len(columns) > 1 and len(own) > 1 and set(found) <= set(own) and found and table.stated_labels:
        return own
    if len(found) == len(columns) and bool(table.header) == bool(first.header):
        return tuple(column for column in found if column is not None)
    return own if table.stated_labels and first.stated_labels and len(own) == len(columns) == 1 else None


def _add(reading: Reading, manifest: Manifest, columns: list[int | None], by_name: bool) -> None:
    located, failures = manifest.located
    table = manifest.table
    shared: dict[tuple[str, ...], tuple[str, ...]] = {}
    for entry, row in located:
        labels = tuple(NO_COLUMN if column is None else clean(row.cell(column)) for column in columns)
        side = manifest.named_side if by_name and entry.side in (None, TRAIN) else entry.side
        side = entry.side if side is None else side
        reading.entries.append(entry._replace(labels=shared.setdefault(labels, labels), side=side))
        if "\n" in "".join(labels):
            reading.error = reading.error or InputError(
                f"{entry.place}: the label runs over several lines. Look for a stray quotation mark."
            )
    reading.failures += failures
    reading.warnings += manifest.sheet.warnings
    reading.error = reading.error or table.flaw() or manifest.error
    if by_name:
        reading.split_origin = some(reading.tables, 3)
    elif table.split is not None:
        reading.split_origin = f"the column {table.heading(table.split)}"
    if table.fold is not None:
        reading.group_origin = f"the column {table.heading(table.fold)}"


def _written(names: Sequence[object]) -> object:
    return names[0] if len(names) == 1 else list(names)
