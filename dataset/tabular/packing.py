"""Packs the rows of tables, or windows of them, as samples."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby
from tempfile import TemporaryFile

import numpy as np

from cnntune.dataset.context import ImportContext, Listing, Packed
from cnntune.dataset.decoders.arrays import pack_arrays
from cnntune.dataset.files import arrow
from cnntune.dataset.files.names import clean, path_side, some, subject_noun
from cnntune.dataset.files.tables import Row
from cnntune.dataset.labelling.arraysets import Parts
from cnntune.dataset.labelling.listing import list_entries
from cnntune.dataset.labelling.spelling import spelling_key
from cnntune.dataset.packed.layout import TRAIN
from cnntune.dataset.readings import headings
from cnntune.dataset.readings.manifests import group_name
from cnntune.dataset.readings.reading import Certainty, Entry, Fact, Reading
from cnntune.dataset.tabular import recordings, shapes
from cnntune.dataset.tabular.finding import main_tables
from cnntune.dataset.tabular.numbers import NumberTable, number
from cnntune.dataset.tabular.recordings import GapDetector, Segment
from cnntune.dataset.tabular.roles import find_roles, states_labels
from cnntune.dataset.tabular.spool import Spool, SpooledSamples
from cnntune.dataset.tabular.survey import survey
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import TableInfo


def pack_tables(tables: list[NumberTable], files: Reading | None, context: ImportContext) -> tuple[Listing, Packed]:
    """`files` labels each table as a whole. Without it, the labels are in the tables."""
    with TemporaryFile(dir=context.folder) as scratch:
        packer = _Packer(main_tables(tables, context), files, context)
        return packer.pack(Spool(scratch, packer.size, context.limits))


class _Packer:
    def __init__(self, tables: list[NumberTable], files: Reading | None, context: ImportContext) -> None:
        self._tables, self._context = tables, context
        self._files = {entry.path: entry for entry in files.entries} if files else {}
        is_stated = files or context.options.label_column or states_labels(tables[0])
        self._survey = survey(tables, spread=not is_stated or len(tables[0].header) <= 64)
        self._roles = find_roles(self._survey, context, has_labels=files is None)
        self._is_recording = shapes.is_recording(self._survey, self._roles, context)
        self._reading = replace(files, entries=[]) if files else self._own_reading()
        self._is_measured = bool(self._roles.labels) and context.options.task == "regression"
        cells = {cell for column in self._roles.labels for cell in self._survey.cells(column)}
        are_flags = len(self._roles.labels) > 1 and not self._is_measured and headings.holds_truth(cells)
        self._flags = {cell: headings.truth(cell) or cell for cell in cells} if are_flags else {}
        self.size = shapes.row_size(self._survey, self._roles)

    def pack(self, spool: Spool) -> tuple[Listing, Packed]:
        context, reading = self._context, self._reading
        if self._is_recording:
            window, stride = self._list_windows(spool)
            shape, table = (
                (window, self.size),
                TableInfo(columns=self._names(self._roles.inputs), shape=(), stride=stride),
            )
            context.choose(layout="signal", channels="last")
        else:
            window, shape = 1, shapes.row_shape(self._survey, self._roles, context)  # type: ignore[assignment]
            table = TableInfo(columns=self._names(self._roles.inputs), shape=shape)
            self._list_rows(spool)
        reading.entries.sort(key=lambda entry: entry.side or TRAIN)
        listing = list_entries(reading, context)
        parts: Parts = []
        for side, entries in groupby(reading.entries, key=lambda entry: entry.side or TRAIN):
            starts = [entry.line for entry in entries]
            parts.append(
                (SpooledSamples("rows", (len(starts), *shape), np.dtype(np.float32), spool, starts, window), side)
            )
        if not parts:
            raise InputError(f"{self._tables[0].name} holds no samples with labels.")
        return listing, replace(pack_arrays(parts, listing, context), table=table)

    def _own_reading(self) -> Reading:
        roles, names = self._roles, some([table.name for table in self._tables], 3)
        labels = list(self._names(roles.labels))
        which = f"{len(labels)} columns" if len(labels) > 1 else f"the column {labels[0]}"
        reading = Reading(f"{which} of {names}", {}, Certainty.STATED, [], headings=labels, split_origin=names)
        if roles.split is not None:
            reading.split_origin = f"the column {self._names([roles.split])[0]}"
        if roles.fold is not None:
            reading.group_origin = f"the column {self._names([roles.fold])[0]}"
        if self._tables[0].sheet.is_arrow:
            reading.class_order = arrow.class_order(self._tables[0].sheet.opener).get(labels[0], [])
        return reading

    def _names(self, columns: list[int]) -> tuple[str, ...]:
        return tuple(self._tables[0].header[column] for column in columns)

    def _read(self, spool: Spool) -> Iterator[tuple[NumberTable, Row, Entry | str]]:
        """Spools each usable row, and gives its entry or else what is wrong. Cells are in the first table's order."""
        roles, context = self._roles, self._context
        for table in self._tables:
            context.warnings += table.sheet.warnings
            rows = table.rows()
            if table.header != self._tables[0].header:
                order = table.positions(self._tables[0].header) or []
                rows = (Row(row.line, [row.cell(column) for column in order]) for row in rows)
            whole = self._files.get(table.name) or Entry(table.name, (), path_side(table.name))
            known: dict[tuple[str, ...], Entry] = {}
            about = [*roles.labels, *(c for c in (roles.split, roles.group, roles.fold) if c is not None)]
            for row, values in table.values(rows, roles.inputs, self.size):
                if isinstance(values, str):
                    yield table, row, values
                    continue
                spool.add(row.line, values)
                if (key := tuple(map(row.cell, about))) not in known:
                    if len(known) > 10_000:
                        known.clear()
                    known[key] = self._entry(whole, table, row)
                yield table, row, known[key]
            table.sheet.forget_head()

    def _entry(self, whole: Entry, table: NumberTable, row: Row) -> Entry:
        roles, entry = self._roles, whole._replace(table="")
        if roles.labels:
            cells = tuple(clean(row.cell(column)).removesuffix(";") for column in roles.labels)
            entry = entry._replace(labels=tuple(self._flags.get(cell, cell) for cell in cells))
        if roles.split is not None and (value := row.cell(roles.split)):
            if not (sides := headings.sides_in(self._survey.keys[roles.split], {value})):
                raise headings.unknown_side(table.sheet.place(row.line), value)
            entry = entry._replace(side=sides[value])
        if roles.group is not None:
            if not (value := row.cell(roles.group)):
                raise InputError(f"{table.sheet.place(row.line)}: the group is empty. Fill it in.", "dataset.group_by")
            entry = entry._replace(group=group_name(value))
        return entry if roles.fold is None else entry._replace(fold=headings.fold_name(row.cell(roles.fold)))

    def _list_rows(self, spool: Spool) -> None:
        """An entry's `line` is its row in the spool."""
        roles = self._roles
        columns = roles.ids if roles.subject is None else [roles.subject, *roles.ids]
        facts = [Fact(f"the column {name}", subject_noun(name), {}) for name in self._names(columns)]
        self._reading.facts = facts
        for table, row, entry in self._read(spool):
            place = table.sheet.place(row.line)
            if isinstance(entry, str):
                self._context.fail(place, entry)
                continue
            self._reading.entries.append(entry._replace(path=place, line=spool.rows - 1))
            for fact, column in zip(facts, columns, strict=True):
                fact.values[place] = group_name(row.cell(column))

    def _list_windows(self, spool: Spool) -> tuple[int, int]:
        targets = TemporaryFile(dir=self._context.folder)  # noqa: SIM115
        with targets:
            measured = Spool(targets, len(self._roles.labels), self._context.limits)
            segments = self._segments(spool, measured)
            window, stride = recordings.choose_window(segments, self._context)
            subjects = "" if self._roles.subject is None else self._names([self._roles.subject])[0]
            grouped_by, windows = recordings.cut(segments, window, stride, subjects, self._context)
            units = {table.name: table.sheet.unit for table in self._tables}
            for entry, start in windows:
                first, last = (int(spool.take(row, 1)["line"][0]) for row in (start, start + window - 1))
                if self._is_measured:
                    entry = entry._replace(labels=tuple(map(str, measured.take(start + window - 1, 1)["values"][0])))
                name = f"{entry.path}, {units[entry.path]}s {first}-{last}"
                self._reading.entries.append(entry._replace(path=name, line=start))
                self._context.limits.check("files", len(self._reading.entries), "The number of windows")
        self._reading.group_origin = grouped_by or self._reading.group_origin
        return window, stride

    def _segments(self, spool: Spool, measured: Spool) -> list[Segment]:
        """A regression's target changes with every row, so it goes to `measured` and starts no new stretch."""
        roles = self._roles
        clock = GapDetector([] if roles.time is None else [row.cell(roles.time) for row in self._survey.first])
        found: list[Segment] = []
        last, bad, first_bad = None, 0, ""
        for table, row, entry in self._read(spool):
            jumps = roles.time is not None and clock.jumps(row.cell(roles.time))
            if isinstance(entry, str):
                last, bad, first_bad = None, bad + 1, first_bad or f"{table.sheet.place(row.line)}: {entry}"
                continue
            if self._is_measured:
                measured.add(row.line, np.array([number(label) for label in entry.labels], np.float32))
                entry = entry._replace(labels=())
            subject = "" if roles.subject is None else group_name(row.cell(roles.subject))
            ids = tuple(map(row.cell, roles.ids))
            if last and not jumps and (last.subject, last.ids) == (subject, ids) and _alike(last.about, entry):
                last.length += 1
            else:
                found.append(last := Segment(entry, subject, ids, spool.rows - 1))
                self._context.limits.check("files", len(found), "The number of recordings")
        if bad > spool.rows:
            raise InputError(f"Most rows cannot be used ({bad:,} of {bad + spool.rows:,}). The first is {first_bad}.")
        if bad:
            self._context.warnings.append(
                f"{bad:,} rows cannot be used, and no window spans one. The first is {first_bad}."
            )
        return found


def _alike(one: Entry, other: Entry) -> bool:
    if one is other:
        return True
    first, second = (entry._replace(labels=tuple(map(spelling_key, entry.labels))) for entry in (one, other))
    return first == second
