"""Gives labelled files the sides, folds and groups that folders, lists and other tables hold for them."""

import re

from cnntune.dataset.context import ImportContext
from cnntune.dataset.files.names import natural_key, some, subject_noun, table_stem
from cnntune.dataset.labelling.spelling import is_blank
from cnntune.dataset.packed.layout import TEST, TRAIN, VALIDATION
from cnntune.dataset.readings import filenames
from cnntune.dataset.readings.headings import key_of
from cnntune.dataset.readings.manifests import Manifest, group_name, is_answer_form
from cnntune.dataset.readings.places import Places
from cnntune.dataset.readings.reading import Fact, Reading
from cnntune.spec.errors import InputError


def add_sides(reading: Reading, manifests: list[Manifest], places: Places, context: ImportContext) -> None:
    """Adds sides, folds and groups to the reading's entries.

    Sides come from the labels' own table, or else from another table's column, or else from the folders. Lists such as
    val.txt then add the sides that are still missing.
    """
    others = [m for m in manifests if m.name not in reading.tables and not is_answer_form(m.name)]
    if not _has_sides(reading):
        _from_columns(reading, others, context)
    if not _has_sides(reading):
        reading.entries = [entry._replace(side=places.of(entry.path).side) for entry in reading.entries]
        reading.split_origin = places.split_origin
    _from_lists(reading, others, context)
    _add_groups(reading, manifests, context)


def _has_sides(reading: Reading) -> bool:
    return any(entry.side for entry in reading.entries)


def _from_columns(reading: Reading, others: list[Manifest], context: ImportContext) -> None:
    # Beside the chosen table, another with labels of its own is another version of the data set.
    usable = [m for m in others if context.options.split_column or not (reading.tables and m.table.stated_labels)]
    for manifest in usable:
        if manifest.table.split is not None and _covers(manifest, reading):
            if manifest.error:
                raise manifest.error
            sides = {entry.path: entry.side for entry, _ in manifest.located}
            reading.entries = [entry._replace(side=sides.get(entry.path)) for entry in reading.entries]
            reading.split_origin = f"the column {manifest.table.heading(manifest.table.split)} of {manifest.name}"
            reading.label_files.add(manifest.name)
            return


def _from_lists(reading: Reading, others: list[Manifest], context: ImportContext) -> None:
    """Moves training files to the side of the list that names them, such as test.txt."""
    training = {entry.path for entry in reading.entries if not entry.side}
    taken = {entry.side for entry in reading.entries} - {None, TRAIN}
    lists = {
        side: [m for m in others if m.named_side == side and m.files & training] for side in (TRAIN, VALIDATION, TEST)
    }
    used = {side: _first_way(found) for side, found in lists.items() if found and side not in taken}
    files = {side: {path for manifest in found for path in manifest.files} for side, found in used.items()}
    # Where the data already calls these files training files, a test list of bare ids means others with the same ids.
    has_training_table = any("train" in name.lower() for name in reading.tables)
    is_called_training = has_training_table or any(entry.side == TRAIN for entry in reading.entries)
    if TEST in files and is_called_training and not all(map(_gives_folders, used[TEST])):
        context.warnings.append(f"{used[TEST][0].name} is not used: its ids match only training files.")
        del files[TEST], used[TEST]
    if not files.keys() - {TRAIN}:
        return
    sides = {path: side for side in sorted(files) for path in files[side]}
    entries = [entry._replace(side=entry.side or sides.get(entry.path)) for entry in reading.entries]
    names = [manifest.name for found in used.values() for manifest in found]
    reading.entries = [entry for entry in entries if entry.side is not None or TRAIN not in files]
    reading.label_files.update(names)
    if taken:
        reading.split_origin += f", and {some(names, 3)}"
    else:
        reading.split_origin = some(names, 3)
    if unused := [m.name for side in used for m in lists[side] if m.name not in names]:
        context.warnings.append(f"The split comes from {some(names)}, and not from {some(unused)}.")


def _gives_folders(manifest: Manifest) -> bool:
    return all("/" in row.cell(manifest.table.path) for row in manifest.table.rows)


def _first_way(lists: list[Manifest]) -> list[Manifest]:
    """The lists with the lowest number in their names: test1 and test2 belong to different ways to split."""
    ways = [tuple(re.findall("[0-9]+", table_stem(manifest.name))) for manifest in lists]
    first = min(ways, key=lambda way: natural_key(" ".join(way)))
    return [manifest for manifest, way in zip(lists, ways, strict=True) if way == first]


def _add_groups(reading: Reading, manifests: list[Manifest], context: ImportContext) -> None:
    asked = context.options.group_by
    entries = reading.entries
    covering = [manifest for manifest in manifests if manifest.name in reading.tables or _covers(manifest, reading)]
    folded = [manifest for manifest in covering if manifest.table.fold is not None]
    if folded and not any(entry.fold for entry in entries):
        folds = {entry.path: entry.fold for entry, _ in folded[0].located}
        entries = [entry._replace(fold=folds.get(entry.path, "")) for entry in entries]
        reading.group_origin = f"the folds of {folded[0].name}"
    if asked and not all(entry.group for entry in entries):
        groups = _asked_groups(asked, [entry.path for entry in entries], manifests, reading)
        entries = [entry._replace(group=entry.group or groups.get(entry.path, "")) for entry in entries]
        if lacking := next((entry for entry in entries if not entry.group), None):
            raise InputError(f"{lacking.path} has no {asked}. Give every sample one.", "dataset.group_by")
    elif not asked:
        reading.facts = _facts(reading, covering)
    reading.entries = entries


def _facts(reading: Reading, manifests: list[Manifest]) -> list[Fact]:
    """The columns that may name subjects. One column may run through several tables, such as those of the sides."""
    facts: dict[str, Fact] = {}
    for manifest in manifests:
        for column in manifest.table.subject_columns:
            heading = manifest.table.heading(column)
            if manifest.name in reading.tables and heading in reading.headings:
                continue
            fact = facts.setdefault(key_of(heading), Fact(f"the column {heading}", subject_noun(heading), {}))
            cells = ((entry.path, row.cell(column)) for entry, row in manifest.located)
            fact.values.update((path, group_name(cell)) for path, cell in cells if not is_blank(cell))
    return list(facts.values())


def _asked_groups(asked: str | int, paths: list[str], manifests: list[Manifest], reading: Reading) -> dict[str, str]:
    """Each file's group, from the column or the field of its name that `group_by` gives."""
    if isinstance(asked, int) and not reading.tables:
        reading.group_origin = f"field {asked} of the files' names"
        return {path: group_name(filenames.field(path, asked)) for path in paths}
    if not manifests:
        raise InputError(
            "Groups come from a manifest's column, and this data set has no manifest. "
            "For a field of the files' names, give its position.",
            "dataset.group_by",
        )
    return {entry.path: entry.group for manifest in manifests for entry, _ in manifest.located if entry.group}


def _covers(manifest: Manifest, reading: Reading) -> bool:
    """Whether the manifest lists more than half as many files as the reading labels."""
    return len(manifest.files) * 2 > len(reading.entries)
