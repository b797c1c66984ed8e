"""Tells which columns of a table of numbers are the samples, and which say something about them."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from cnntune.dataset.context import ImportContext
from cnntune.dataset.files.names import natural_key, some, subject_noun
from cnntune.dataset.labelling.spelling import is_blank
from cnntune.dataset.readings import headings
from cnntune.dataset.tabular.numbers import NumberTable, is_list, number
from cnntune.dataset.tabular.survey import Survey
from cnntune.spec.errors import Answer, InputError

_LABELS = (
    *(key for key in headings.LABELS if key != "y"),
    *("activity", "activityname", "activitylabel", "gesture", "emotion", "digit", "tags", "activityid"),
)
_TIMES = re.compile(r"t|ts|step|tick|frame|sample|seconds?|millis|ms|date|(date|creation|arrival|elapsed)?time.*")
_IDS = re.compile(r"(series|sequence|seq|recording|session|trial|run|experiment|exp|segment|device|unit|sample)(id)?")
_SERIES = 8


@dataclass
class Roles:
    inputs: list[int] = field(default_factory=list)
    labels: list[int] = field(default_factory=list)
    split: int | None = None
    fold: int | None = None
    group: int | None = None
    """That of `group_by`."""
    subject: int | None = None
    time: int | None = None
    ids: list[int] = field(default_factory=list)
    """Where one of them changes, another recording starts."""
    series: list[list[int]] = field(default_factory=list)
    """Runs of numbered columns of equal length, such as x1 to x128 and y1 to y128."""


def is_time(key: str) -> bool:
    """Whether a heading, as `headings.key_of` gives it, is that of a recording's clock."""
    return bool(_TIMES.fullmatch(key)) and not re.search("[0-9]", key)


def find_roles(survey: Survey, context: ImportContext, *, has_labels: bool) -> Roles:
    options, keys, header = context.options, survey.keys, survey.table.header

    def asked(option: str) -> list[int]:
        given, found = getattr(options, option) or (), []
        for column in given if isinstance(given, tuple) else (given,):
            if (position := headings.find_column(column, header, range(len(header)))) is None:
                raise headings.no_column(survey.table.name, column, header if survey.table.is_headed else [], option)
            found.append(position)
        return found

    roles = Roles(asked("input_columns"), asked("label_column") if has_labels else [])
    roles.group = next(iter(asked("group_by") if has_labels else ()), None)
    roles.split = next(iter(asked("split_column") if has_labels else ()), None)
    free = [c for c in range(len(header)) if c not in {*roles.inputs, *roles.labels, roles.group, roles.split}]
    free = [column for column in free if not _describes(column, survey, roles)]
    roles.series = _series([c for c in roles.inputs or free if keys[c] != "-"], header)
    if has_labels and not roles.labels:
        in_series = {column for series in roles.series for column in series}
        # A table library numbers the label's column like the rest.
        roles.labels = _labels(survey, [c for c in free if c not in in_series] or [*free[:1], *free[-1:]], roles)
        roles.series = [[column for column in series if column not in roles.labels] for series in roles.series]
    if not roles.inputs:
        roles.inputs = _inputs(survey, [column for column in free if column not in roles.labels], roles, context)
        named = [header[c] for c in range(len(header)) if keys[c] in headings.PATHS[:-1] and c not in roles.inputs]
        if (
            named
            and not options.window
            and len(roles.inputs) < _SERIES
            and not is_list(survey.first[0].cell(next(iter(roles.inputs), 0)))
        ):
            raise InputError(
                f"The column {named[0]} of {survey.table.name} seems to name files, but none of them was found. "
                "Put them beside it. If its numbers are the samples, set input_columns."
            )
    if not roles.inputs:
        raise InputError(f"{survey.table.name} has no columns of numbers to learn from.", "dataset.input_columns")
    return roles


def states_labels(table: NumberTable) -> bool:
    return table.is_headed and any(headings.key_of(heading) in _LABELS for heading in table.header)


def _describes(column: int, survey: Survey, roles: Roles) -> bool:
    """Gives the column a role other than input or label, if its heading names one."""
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
        roles.time = column if roles.time is None else roles.time
        return True
    is_id = key in (*headings.ROW_NUMBERS, "id", "index", "rowid", "no") or _IDS.fullmatch(key) is not None
    return is_id or column in (roles.fold, roles.split, roles.subject, *roles.ids)


def _holds_ids(column: int, survey: Survey) -> bool:
    """Those of recordings or other things that several rows come from."""
    key = survey.keys[column]
    if key.endswith("id") and subject_noun(survey.table.header[column]):
        return True
    is_id = _IDS.fullmatch(key) is not None or key == "id" or headings.names_subjects(key)
    return is_id and survey.mean_run([column]) > 2


def _series(columns: list[int], header: list[str]) -> list[list[int]]:
    families = defaultdict(list)
    for column in columns:
        if re.search("[0-9]", header[column]):
            families[re.sub(r"[0-9]+([.,][0-9]+)?", "0", header[column].casefold())].append(column)
    for form, family in families.items():
        # A tool that sorts columns by name puts t10 before t2.
        if form != "0" and not any("." in header[column] or "-" in header[column] for column in family):
            family.sort(key=lambda column: natural_key(header[column]))
    longest = max(map(len, families.values()), default=0)
    return [family for family in families.values() if len(family) == longest >= _SERIES]


def _labels(survey: Survey, columns: list[int], roles: Roles) -> list[int]:
    keys = [survey.keys[column] for column in columns]
    # Beside x, y is an axis.
    for key in _LABELS if "x" in keys else (*_LABELS, "y"):
        if key in keys:
            return [columns[keys.index(key)]]
    is_headed, last = survey.table.is_headed, len(survey.keys) - 1
    flags = [c for c in columns if is_headed and headings.holds_truth(set(survey.cells(c)))]
    if len(flags) > 1 and len(flags) == len(columns) and (roles.series or roles.inputs):
        return flags
    worded = [c for c in columns if not survey.is_numeric(c) and _are_classes(survey.cells(c))]
    ends = [c for c in columns if (is_headed or c in (0, last)) and survey.is_numeric(c)]
    choices = worded or [column for column in ends if _are_classes(survey.cells(column), whole=True)]
    if len(choices) == 1:
        return choices
    names = some([survey.table.header[column] for column in choices or columns], 10)
    raise InputError(
        f"The label in {survey.table.name} could be in any of these columns: {names}. Name one in label_column.",
        "dataset.label_column",
        choices=[
            Answer(label=f"The column {heading}", options={"label_column": heading})
            for heading in [survey.table.header[column] for column in choices or columns][:10]
        ],
    )


def _are_classes(cells: list[str], *, whole: bool = False) -> bool:
    counts = Counter(cell for cell in cells if not is_blank(cell))
    if not 2 <= len(counts) <= min(200, len(cells) / 3) or counts.total() * 2 < len(cells):
        return False
    is_spread = counts.most_common(1)[0][1] < 0.95 * len(cells) and len(counts) <= 100
    return not whole or (is_spread and all(number(cell).is_integer() for cell in counts))


def _inputs(survey: Survey, columns: list[int], roles: Roles, context: ImportContext) -> list[int]:
    header = survey.table.header
    if lists := [column for column in columns if is_list(survey.first[0].cell(column))]:
        return lists
    numeric = [column for column in columns if survey.is_numeric(column)]
    if roles.series and roles.time is None and not context.options.window:
        return [column for step in zip(*roles.series, strict=True) for column in step]
    if not survey.table.is_headed and len(numeric) <= 64 and survey.mean_run(roles.labels) >= 16:
        numeric = [column for column in numeric if not _describes_unheaded(column, survey, roles)]
    if unused := [header[column] for column in columns if not survey.is_numeric(column)]:
        context.warnings.append(f"These columns hold text or are mostly empty, and are not used: {some(unused)}.")
    if roles.labels and survey.table.is_headed:
        labels = survey.cells(roles.labels[0])
        pairs = {column: set(zip(survey.cells(column), labels, strict=True)) for column in numeric}
        copies = [c for c in numeric if 1 < len(pairs[c]) == len(set(labels)) == len(dict(pairs[c])) <= len(labels) / 3]
        if copies and len(copies) < len(numeric):
            context.warnings.append(
                f"These columns repeat the label, and are not used: {some([header[c] for c in copies])}."
            )
            return [column for column in numeric if column not in copies]
    return numeric


def _describes_unheaded(column: int, survey: Survey, roles: Roles) -> bool:
    """In a recording without a header, time keeps rising and an id keeps its value."""
    steps = survey.steps(column)
    if roles.time is None and len(steps) > 30 and (np.diff(steps) > 0).mean() > 0.95 and column < 3:
        roles.time = column
    elif (
        column < 3 and survey.mean_run([column]) >= 30 and (steps % 1 == 0).all() and len(set(survey.cells(column))) > 1
    ):
        roles.ids.append(column)
    return column in (roles.time, *roles.ids)
