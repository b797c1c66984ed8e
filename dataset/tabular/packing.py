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
from cnntune.dataset.tabular.roles import MOST_CHANNELS, find_roles, states_labels
from cnntune.dataset.tabular.spool import Spool, SpooledSamples
from cnntune.dataset.tabular.survey import survey
from cnntune.spec.base import Shape
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import TableInfo

_MOST_CACHED_ENTRIES = 10_000
"""Rows with the same labels share one entry. A regression's rows all differ, so the cache of entries is bounded."""


def pack_tables(tables: list[NumberTable], files: Reading | None, context: ImportContext) -> tuple[Listing, Packed]:
    """Lists and packs the samples in the tables. `files` gives a label to each whole table, if no column does."""
    with TemporaryFile(dir=context.folder) as scratch:
        packer = _Packer(main_tables(tables, context), files, context)
        return packer.pack(Spool(scratch, packer.size, context.limits))


class _Packer:
    """Reads each row once into a spool, lists the samples as entries, and packs them from the spool as arrays.

    An entry's `line` is its sample's first row in the spool.
    """

    def __init__(self, tables: list[NumberTable], files: Reading | None, context: ImportContext) -> None:
        self._tables = tables
        self._context = context
        # Reading all of a wide table is slow, and only needed where its labels have to be guessed.
        knows_labels = files or context.options.label_column or states_labels(tables[0])
        self._survey = survey(tables, spread=not knows_labels or len(tables[0].header) <= MOST_CHANNELS)
        self._roles = find_roles(self._survey, context, has_labels=files is None)
        self._is_recording = shapes.is_recording(self._survey, self._roles, context)
        self._table_entries: dict[str, Entry] = {}
        if files:
            self._table_entries = {entry.path: entry for entry in files.entries}
            self._reading = replace(files, entries=[])
        else:
            self._reading = self._own_reading()
        self._has_targets = bool(self._roles.labels) and context.options.task == "regression"
        self._flags = self._flag_spellings()
        self.size = shapes.row_size(self._survey, self._roles)

    def pack(self, spool: Spool) -> tuple[Listing, Packed]:
        context, reading = self._context, self._reading
        columns = self._names(self._roles.inputs)
        shape: Shape
        if self._is_recording:
            window, stride = self._list_windows(spool)
            shape = (window, self.size)
            table = TableInfo(columns=columns, shape=(), stride=stride)
            context.choose(layout="signal", channels="last")
        else:
            window = 1
            shape = shapes.row_shape(self._survey, self._roles, context)
            table = TableInfo(columns=columns, shape=shape)
            self._list_rows(spool)
        reading.entries.sort(key=lambda entry: entry.side or TRAIN)
        listing = list_entries(reading, context)
        parts: Parts = []
        for side, entries in groupby(reading.entries, key=lambda entry: entry.side or TRAIN):
            starts = [entry.line for entry in entries]
            samples = SpooledSamples("rows", (len(starts), *shape), np.dtype(np.float32), spool, starts, window)
            parts.append((samples, side))
        if not parts:
            raise InputError(f"{self._tables[0].name} holds no samples with labels.")
        return listing, replace(pack_arrays(parts, listing, context), table=table)

    def _flag_spellings(self) -> dict[str, str]:
        """One spelling for each yes or no in the label columns, if there is a column for each tag."""
        columns = self._roles.labels
        cells = {cell for column in columns for cell in self._survey.cells(column)}
        if len(columns) > 1 and not self._has_targets and headings.holds_truth(cells):
            return {cell: headings.truth(cell) or cell for cell in cells}
        return {}

    def _own_reading(self) -> Reading:
        """A reading, still without entries, of labels that are in the tables' own columns."""
        roles, header = self._roles, self._tables[0].header
        names = some([table.name for table in self._tables], 3)
        labels = list(self._names(roles.labels))
        which = f"the column {labels[0]}"
        if len(labels) > 1:
            which = f"{len(labels)} columns"
        reading = Reading(f"{which} of {names}", {}, Certainty.STATED, [], headings=labels, split_origin=names)
        if roles.split is not None:
            reading.split_origin = f"the column {header[roles.split]}"
        if roles.fold is not None:
            reading.group_origin = f"the column {header[roles.fold]}"
        if self._tables[0].sheet.is_arrow:
            reading.class_order = arrow.class_order(self._tables[0].sheet.opener).get(labels[0], [])
        return reading

    def _names(self, columns: list[int]) -> tuple[str, ...]:
        return tuple(self._tables[0].header[column] for column in columns)

    def _read(self, spool: Spool) -> Iterator[tuple[NumberTable, Row, Entry | str]]:
        """Spools each usable row. It yields every row with its table, and its entry or else what is wrong with it."""
        roles = self._roles
        optional = [column for column in (roles.split, roles.group, roles.fold) if column is not None]
        entry_columns = [*roles.labels, *optional]
        for table in self._tables:
            self._context.warnings += table.sheet.warnings
            table_entry = self._table_entries.get(table.name) or Entry(table.name, (), path_side(table.name))
            entries: dict[tuple[str, ...], Entry] = {}
            for row, values in table.values(self._rows_in_order(table), roles.inputs, self.size):
                if isinstance(values, str):
                    yield table, row, values
                    continue
                spool.add(row.line, values)
                key = tuple(map(row.cell, entry_columns))
                if key not in entries:
                    if len(entries) > _MOST_CACHED_ENTRIES:
                        entries.clear()
                    entries[key] = self._entry(table_entry, table, row)
                yield table, row, entries[key]
            table.sheet.forget_head()

    def _rows_in_order(self, table: NumberTable) -> Iterator[Row]:
        """The table's rows, with their cells in the order of the first table's columns."""
        if table.header == self._tables[0].header:
            return table.rows()
        order = table.positions(self._tables[0].header) or []
        return (Row(row.line, [row.cell(column) for column in order]) for row in table.rows())

    def _entry(self, table_entry: Entry, table: NumberTable, row: Row) -> Entry:
        """The whole table's entry, with the label, side, group and fold that the row gives."""
        roles = self._roles
        entry = table_entry._replace(table="")
        if roles.labels:
            cells = tuple(clean(row.cell(column)).removesuffix(";") for column in roles.labels)
            entry = entry._replace(labels=tuple(self._flags.get(cell, cell) for cell in cells))
        if roles.split is not None and row.cell(roles.split):
            value = row.cell(roles.split)
            sides = headings.sides_in(self._survey.keys[roles.split], {value})
            if not sides:
                raise headings.unknown_side(table.sheet.place(row.line), value)
            entry = entry._replace(side=sides[value])
        if roles.group is not None:
            if not row.cell(roles.group):
                raise InputError(f"{table.sheet.place(row.line)}: the group is empty. Fill it in.", "dataset.group_by")
            entry = entry._replace(group=group_name(row.cell(roles.group)))
        if roles.fold is not None:
            entry = entry._replace(fold=headings.fold_name(row.cell(roles.fold)))
        return entry

    def _list_rows(self, spool: Spool) -> None:
        """Lists each usable row as a sample, and notes the columns that may tell its subject."""
        columns = self._roles.ids
        if self._roles.subject is not None:
            columns = [self._roles.subject, *columns]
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
        """Lists each window of the recordings as a sample, and returns the window and the stride."""
        subject_heading = ""
        if self._roles.subject is not None:
            subject_heading = self._tables[0].header[self._roles.subject]
        with TemporaryFile(dir=self._context.folder) as scratch:
            targets = Spool(scratch, len(self._roles.labels), self._context.limits)
            segments = self._segments(spool, targets)
            window, stride = recordings.choose_window(segments, self._context)
            grouped_by, windows = recordings.cut(segments, window, stride, subject_heading, self._context)
            row_nouns = {table.name: table.sheet.unit for table in self._tables}
            for entry, start in windows:
                last = start + window - 1
                first_line, last_line = (int(spool.take(row, 1)["line"][0]) for row in (start, last))
                if self._has_targets:
                    # A window's targets are those of its last row.
                    entry = entry._replace(labels=tuple(map(str, targets.take(last, 1)["values"][0])))
                name = f"{entry.path}, {row_nouns[entry.path]}s {first_line}-{last_line}"
                self._reading.entries.append(entry._replace(path=name, line=start))
                self._context.limits.check("files", len(self._reading.entries), "The number of windows")
        self._reading.group_origin = grouped_by or self._reading.group_origin
        return window, stride

    def _segments(self, spool: Spool, targets: Spool) -> list[Segment]:
        """Reads all rows, and finds the segments that they make.

        A regression's labels change with every row, so they go to `targets` and start no new segment.
        """
        roles = self._roles
        first_times = []
        if roles.time is not None:
            first_times = [row.cell(roles.time) for row in self._survey.first]
        gaps = GapDetector(first_times)
        segments: list[Segment] = []
        current: Segment | None = None
        bad_count = 0
        first_bad = ""
        for table, row, entry in self._read(spool):
            if roles.time is not None and gaps.jumps(row.cell(roles.time)):
                current = None
            if isinstance(entry, str):
                current = None
                bad_count += 1
                first_bad = first_bad or f"{table.sheet.place(row.line)}: {entry}"
                continue
            if self._has_targets:
                targets.add(row.line, np.array([number(label) for label in entry.labels], np.float32))
                entry = entry._replace(labels=())
            subject = ""
            if roles.subject is not None:
                subject = group_name(row.cell(roles.subject))
            ids = tuple(map(row.cell, roles.ids))
            if current and (current.subject, current.ids) == (subject, ids) and _alike(current.entry, entry):
                current.length += 1
            else:
                current = Segment(entry, subject, ids, spool.rows - 1)
                segments.append(current)
                self._context.limits.check("files", len(segments), "The number of recordings")
        if bad_count:
            self._report_bad_rows(bad_count, spool.rows, first_bad)
        return segments

    def _report_bad_rows(self, bad: int, usable: int, first: str) -> None:
        if bad > usable:
            raise InputError(f"Most rows cannot be used ({bad:,} of {bad + usable:,}). The first is {first}.")
        self._context.warnings.append(f"{bad:,} rows cannot be used, and no window spans one. The first is {first}.")


def _alike(one: Entry, other: Entry) -> bool:
    """Whether two entries are equal but for the spelling of their labels."""
    if one is other:
        return True
    first, second = (entry._replace(labels=tuple(map(spelling_key, entry.labels))) for entry in (one, other))
    return first == second
