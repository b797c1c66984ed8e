"""Tells which columns of a table of numbers are the samples, and which say something about them."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from cnntune.dataset.context import ImportContext
from cnntune.dataset.files.names import some, subject_noun
from cnntune.dataset.labelling.spelling import is_blank
from cnntune.dataset.readings import headings
from cnntune.dataset.tabular.numbers import NumberTable, is_list, number
from cnntune.dataset.tabular.series import SHORTEST_SERIES, find_series
from cnntune.dataset.tabular.survey import NO_HEADING, Survey
from cnntune.spec.errors import Answer, InputError
from cnntune.spec.sections.dataset import ImportOptions

_LABELS = (
    *(key for key in headings.LABELS if key != "y"),
    *("activity", "activityname", "activitylabel", "gesture", "emotion", "digit", "tags", "activityid"),
)
_TIMES = re.compile(r"t|ts|step|tick|frame|sample|seconds?|millis|ms|date|(date|creation|arrival|elapsed)?time.*")
_IDS = re.compile(r"(series|sequence|seq|recording|session|trial|run|experiment|exp|segment|device|unit|sample)(id)?")
_FILE_HEADINGS = tuple(key for key in headings.PATHS if key != "id")

MOST_CHANNELS = 64
"""A table with more columns of numbers and no column of times is taken to have a sample in each row."""
LONG_RUN = 16
"""In a recording, the label holds for at least this many rows on average."""

# What a column without a telling heading must be like to be taken for the labels.
_MOST_WORDED_CLASSES = 200
_MOST_NUMBERED_CLASSES = 100
_FEWEST_ROWS_FOR_A_CLASS = 3
"""On average."""
_LARGEST_CLASS_SHARE = 0.95
"""A column of numbers that has one value more often is taken for an input, such as a pixel in a corner."""
_MOST_CHOICES = 10

# How the times and the ids are told in a recording without a header.
_LEADING_COLUMNS = 3
"""Only the first few columns are looked at."""
_EVIDENT_ROWS = 30
"""A time rises for more than this many rows, and an id holds for this many."""
_RISING_SHARE = 0.95
"""Of a time's steps. The others may be where a recording starts again."""


@dataclass
class Roles:
    """What the columns of a table are for, by their positions from 0."""

    inputs: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    split: int | None = None
    fold: int | None = None
    group: int | None = None
    """The column that `group_by` names."""
    subject: int | None = None
    time: int | None = None
    ids: list[int] = field(default_factory=list)
    """Where one of them changes, another recording starts."""
    series: list[list[int]] = field(default_factory=list)
    """Runs of numbered columns of equal length, such as x1 to x128 and y1 to y128."""


def is_time(key: str) -> bool:
    """Whether a heading, as `headings.key_of` gives it, is that of a recording's column of times."""
    return bool(_TIMES.fullmatch(key)) and not re.search("[0-9]", key)


def find_roles(survey: Survey, context: ImportContext, *, has_labels: bool) -> Roles:
    """Takes the roles that the options give, and guesses the rest. Without `has_labels`, the labels are elsewhere."""
    roles = _asked_roles(survey.table, context.options, has_labels=has_labels)
    asked = {*roles.inputs, *roles.labels, roles.group, roles.split}
    free = []
    for column in range(len(survey.keys)):
        if column not in asked and not _assign_by_heading(column, survey, roles):
            free.append(column)

    headed = [column for column in roles.inputs or free if survey.keys[column] != NO_HEADING]
    roles.series = find_series(headed, survey.table.header)
    if has_labels and not roles.labels:
        in_series = {column for series in roles.series for column in series}
        candidates = [column for column in free if column not in in_series]
        if not candidates:
            # pandas numbers the label's column like the rest, so it is at one end of the series.
            candidates = [*free[:1], *free[-1:]]
        roles.labels = _guess_labels(survey, candidates, roles)
        roles.series = [[column for column in series if column not in roles.labels] for series in roles.series]
    if not roles.inputs:
        roles.inputs = _guess_inputs(survey, [column for column in free if column not in roles.labels], roles, context)
        if not context.options.window:
            _refuse_manifest(survey, roles.inputs)
    if not roles.inputs:
        raise InputError(f"{survey.table.name} has no columns of numbers to learn from.", "dataset.input_columns")
    return roles


def states_labels(table: NumberTable) -> bool:
    """Whether a heading says that its column holds the labels."""
    return table.is_headed and any(headings.key_of(heading) in _LABELS for heading in table.header)


def _asked_roles(table: NumberTable, options: ImportOptions, *, has_labels: bool) -> Roles:
    def columns(option: str) -> list[int]:
        given = getattr(options, option) or ()
        if not isinstance(given, tuple):
            given = (given,)
        return [_position(table, column, option) for column in given]

    roles = Roles(inputs=columns("input_columns"))
    if has_labels:
        roles.labels = columns("label_column")
        roles.group = next(iter(columns("group_by")), None)
        roles.split = next(iter(columns("split_column")), None)
    return roles


def _position(table: NumberTable, column: str | int, option: str) -> int:
    position = headings.find_column(column, table.header, range(len(table.header)))
    if position is None:
        known = table.header if table.is_headed else []
        raise headings.no_column(table.name, column, known, option)
    return position


def _refuse_manifest(survey: Survey, inputs: list[int]) -> None:
    """Refuses a table with file names and only a few numbers. It is a manifest whose files are missing."""
    named = [column for column, key in enumerate(survey.keys) if key in _FILE_HEADINGS and column not in inputs]
    if not named or len(inputs) >= SHORTEST_SERIES:
        return
    first_input = inputs[0] if inputs else 0
    if not is_list(survey.first[0].cell(first_input)):
        raise InputError(
            f"The column {survey.table.header[named[0]]} of {survey.table.name} seems to name files, but none of them "
            "was found. Put them beside it. If its numbers are the samples, set input_columns."
        )


def _assign_by_heading(column: int, survey: Survey, roles: Roles) -> bool:
    """Gives the column the role that its heading names, if any. Returns whether it is neither an input nor a label."""
    key = survey.keys[column]
    if key in (*headings.SPLITS, *headings.FOLDS, "isvalid", "istest", "istrain"):
        values = set(survey.cells(column))
        if headings.holds_folds(key, values):
            roles.fold = column
        elif roles.split is None and (key == "split" or headings.holds_split(key, values)):
            roles.split = column
    elif headings.names_subjects(key) and roles.subject is None:
        roles.subject = column
    elif _holds_ids(column, survey):
        roles.ids.append(column)
    elif is_time(key):
        if roles.time is None:
            roles.time = column
        return True
    is_id = key in (*headings.ROW_NUMBERS, "id", "index", "rowid", "no") or _IDS.fullmatch(key) is not None
    return is_id or column in (roles.fold, roles.split, roles.subject, *roles.ids)


def _holds_ids(column: int, survey: Survey) -> bool:
    """Whether the column has the ids of recordings, or of other things that several rows come from."""
    key = survey.keys[column]
    if key.endswith("id") and subject_noun(survey.table.header[column]):
        return True
    is_id = _IDS.fullmatch(key) is not None or key == "id" or headings.names_subjects(key)
    return is_id and survey.mean_run([column]) > 2


def _guess_labels(survey: Survey, columns: list[int], roles: Roles) -> list[int]:
    """Which of the `columns` hold the labels: by a heading, as flags for tags, or as the only column of classes."""
    keys = [survey.keys[column] for column in columns]
    label_keys = list(_LABELS)
    if "x" not in keys:
        label_keys.append("y")  # Beside x, y is an axis.
    for key in label_keys:
        if key in keys:
            return [columns[keys.index(key)]]

    is_headed = survey.table.is_headed
    are_flags = is_headed and all(headings.holds_truth(set(survey.cells(column))) for column in columns)
    if are_flags and len(columns) > 1 and (roles.series or roles.inputs):
        return columns

    choices = [column for column in columns if not survey.is_numeric(column) and _are_classes(survey.cells(column))]
    if not choices:
        # Without a header, only the first and the last column can be the label.
        ends = (0, len(survey.keys) - 1)
        numeric = [column for column in columns if (is_headed or column in ends) and survey.is_numeric(column)]
        choices = [column for column in numeric if _are_numbered_classes(survey.cells(column))]
    if len(choices) == 1:
        return choices
    names = [survey.table.header[column] for column in choices or columns]
    raise InputError(
        f"The label in {survey.table.name} could be in any of these columns: {some(names, _MOST_CHOICES)}. "
        "Name one in label_column.",
        "dataset.label_column",
        choices=[Answer(label=f"The column {name}", options={"label_column": name}) for name in names[:_MOST_CHOICES]],
    )


def _value_counts(cells: list[str]) -> Counter[str]:
    return Counter(cell for cell in cells if not is_blank(cell))


def _are_classes(cells: list[str]) -> bool:
    """Whether at least half of the cells are filled, with a few values that repeat."""
    counts = _value_counts(cells)
    most_classes = min(_MOST_WORDED_CLASSES, len(cells) / _FEWEST_ROWS_FOR_A_CLASS)
    return 2 <= len(counts) <= most_classes and counts.total() * 2 >= len(cells)


def _are_numbered_classes(cells: list[str]) -> bool:
    counts = _value_counts(cells)
    if not _are_classes(cells) or len(counts) > _MOST_NUMBERED_CLASSES:
        return False
    is_varied = max(counts.values()) < _LARGEST_CLASS_SHARE * len(cells)
    return is_varied and all(number(cell).is_integer() for cell in counts)


def _guess_inputs(survey: Survey, columns: list[int], roles: Roles, context: ImportContext) -> list[int]:
    """Which of the `columns` the model sees: those that hold lists, the series, or else all that are numeric."""
    header = survey.table.header
    if lists := [column for column in columns if is_list(survey.first[0].cell(column))]:
        return lists
    if roles.series and roles.time is None and not context.options.window:
        # Step by step, so that a row can be reshaped to (steps, channels).
        return [column for step in zip(*roles.series, strict=True) for column in step]

    numeric = [column for column in columns if survey.is_numeric(column)]
    if not survey.table.is_headed and len(numeric) <= MOST_CHANNELS and survey.mean_run(roles.labels) >= LONG_RUN:
        _assign_by_values(numeric, survey, roles)
        numeric = [column for column in numeric if column not in (roles.time, *roles.ids)]
    if unused := [header[column] for column in columns if not survey.is_numeric(column)]:
        context.warnings.append(f"These columns hold text or are mostly empty, and are not used: {some(unused)}.")
    if roles.labels and survey.table.is_headed:
        labels = survey.cells(roles.labels[0])
        copies = [column for column in numeric if _repeats_labels(survey.cells(column), labels)]
        if copies and len(copies) < len(numeric):
            names = [header[column] for column in copies]
            context.warnings.append(f"These columns repeat the label, and are not used: {some(names)}.")
            return [column for column in numeric if column not in copies]
    return numeric


def _repeats_labels(cells: list[str], labels: list[str]) -> bool:
    """Whether the cells are the classes under other names: one value for each class, and one class for each value."""
    class_count = len(set(labels))
    pairs = set(zip(cells, labels, strict=True))
    is_one_to_one = len(pairs) == class_count == len(set(cells))
    return is_one_to_one and 1 < class_count <= len(labels) / _FEWEST_ROWS_FOR_A_CLASS


def _assign_by_values(columns: list[int], survey: Survey, roles: Roles) -> None:
    """Finds the time and the ids in a recording without a header. A time keeps rising, and an id keeps its value."""
    for column in columns:
        if column >= _LEADING_COLUMNS:
            continue
        steps = survey.steps(column)
        if roles.time is None and len(steps) > _EVIDENT_ROWS and (np.diff(steps) > 0).mean() > _RISING_SHARE:
            roles.time = column
        elif survey.mean_run([column]) >= _EVIDENT_ROWS:
            are_whole = (steps % 1 == 0).all()
            if are_whole and len(set(survey.cells(column))) > 1:
                roles.ids.append(column)
