"""Tells whether a table's rows are steps in time or samples, and what shape a sample has."""

import json
import math
import re
from contextlib import suppress

import numpy as np

from cnntune.dataset.context import Array, ImportContext
from cnntune.dataset.decoders.arrays import MOST_AXES
from cnntune.dataset.files.tables import Row
from cnntune.dataset.tabular.numbers import is_list, items, number
from cnntune.dataset.tabular.recordings import USUAL_WINDOW
from cnntune.dataset.tabular.roles import LONG_RUN, MOST_CHANNELS, Roles
from cnntune.dataset.tabular.survey import Survey
from cnntune.spec.base import Shape
from cnntune.spec.errors import Answer, InputError

_PIXELS = re.compile(r"(pixels?|pix|px|image|img)[0-9]*|[0-9]+x[0-9]+")

_EVIDENT_ROWS = 30
_SMOOTH = 0.5
"""Over more than so many rows, a greater correlation of each value with the next shows a recording."""
_SHORTEST_SIGNAL = 16
"""A shorter row without a header is taken for separate features."""
_FEWEST_PIXELS = 16
_FEWEST_GUESSED_PIXELS = 64
"""The values in a row that can be a picture, and in one that is taken for a picture though nothing says so."""
_ROWS_LOOKED_AT = 20
_CLEARLY_LESS = 0.9
"""One mean difference between values is less than another only if it is below this share of it."""


def row_size(survey: Survey, roles: Roles) -> int:
    """How many input values a row has. A cell may hold a list of them."""
    cells = [survey.first[0].cell(column) for column in roles.inputs]
    if all(map(is_list, cells)):
        return sum(len(items(cell)) for cell in cells)
    return len(cells)


def is_recording(survey: Survey, roles: Roles, context: ImportContext) -> bool:
    """Whether the rows are steps in time, and not samples. Where both are plausible, the user is asked.

    A recording keeps its label for many rows, and has a column of times or values that change smoothly.
    """
    options = context.options
    if options.row_shape or row_size(survey, roles) != len(roles.inputs):
        return False
    if options.window or options.stride or not roles.labels:
        return True
    if survey.mean_run(roles.labels) < LONG_RUN or _PIXELS.fullmatch(survey.keys[roles.inputs[0]]):
        return False
    if roles.time is not None:
        return True
    if len(roles.inputs) > MOST_CHANNELS:
        return False
    if _starts_smoothly(survey, roles):
        return True
    if not roles.series:
        raise InputError(
            f"The label in {survey.table.name} holds for many rows. Each row could be a sample, or a step in time. "
            "Say which.",
            "dataset.window",
            choices=[
                Answer(label="Each row is a sample", options={"row_shape": [len(roles.inputs)]}),
                Answer(
                    label="The rows are steps in time",
                    options={"window": min(int(survey.mean_run(roles.labels)), USUAL_WINDOW)},
                ),
            ],
        )
    return False


def _starts_smoothly(survey: Survey, roles: Roles) -> bool:
    """Whether most inputs change smoothly from row to row, for as long as the first label holds."""
    labels = [[row.cell(column) for column in roles.labels] for row in survey.first]
    run = next((index for index, label in enumerate(labels) if label != labels[0]), len(labels))
    if run <= _EVIDENT_ROWS:
        return False
    correlations = [_autocorrelation(survey.steps(column)[:run]) for column in roles.inputs]
    return bool(np.median(correlations) > _SMOOTH)


def _autocorrelation(steps: Array) -> float:
    """The correlation of each value with the next."""
    centred = np.nan_to_num(steps - np.median(np.nan_to_num(steps)))
    return float(centred[1:] @ centred[:-1] / (centred @ centred or 1))


def row_shape(survey: Survey, roles: Roles, context: ImportContext) -> Shape:
    """The shape of the sample in one row. It also settles `layout` and `channels`, where the columns tell them."""
    options = context.options
    size = row_size(survey, roles)
    first_cell = survey.first[0].cell(roles.inputs[0])
    if options.row_shape:
        if math.prod(options.row_shape) != size:
            raise InputError(f"A row has {size:,} values, which do not fill {options.row_shape}.", "dataset.row_shape")
        return options.row_shape
    if first_cell.startswith("[[") and len(roles.inputs) == 1:
        return _nested_shape(first_cell, survey.table.name)

    # Each of several lists, or of several series of columns, is a channel of a signal.
    has_lists = size != len(roles.inputs)
    if has_lists and len(roles.inputs) > 1:
        context.choose(layout="signal", channels="first")
        return len(roles.inputs), size // len(roles.inputs)
    if not has_lists and len(roles.series) > 1:
        context.choose(layout="signal", channels="last")
        return size // len(roles.series), len(roles.series)

    if options.layout != "signal":
        shape = _image_shape(survey, roles, size, context)
        if shape:
            channels = "first" if shape[0] < shape[1] else "last"
            context.choose(layout="image", channels=options.channels or channels)
            return shape
    if options.layout == "image" or options.image_size:
        raise InputError(f"A row's {size:,} values make no square image. Give its shape.", "dataset.row_shape")
    if has_lists or roles.series or (not survey.table.is_headed and size >= _SHORTEST_SIGNAL):
        context.choose(layout="signal")
    return (size,)


def _nested_shape(cell: str, table_name: str) -> Shape:
    """The shape of the nested JSON lists in a cell."""
    with suppress(ValueError):
        shape: Shape = np.shape(json.loads(cell))
        if len(shape) <= MOST_AXES:
            return shape
    raise InputError(
        f"The nested lists in {table_name} are not JSON lists of equal lengths, at most {MOST_AXES} deep. "
        "Give a sample's shape.",
        "dataset.row_shape",
    )


def _image_shape(survey: Survey, roles: Roles, size: int, context: ImportContext) -> Shape | None:
    """The shape of the square picture, grey or in colour, that a row holds. None if it holds no picture."""
    bands = next((bands for bands in (1, 3) if math.isqrt(size // bands) ** 2 * bands == size), None)
    if bands is None or size < _FEWEST_PIXELS:
        return None
    side = math.isqrt(size // bands)
    options = context.options
    rows = [_numbers_in(row, roles.inputs) for row in survey.first[:_ROWS_LOOKED_AT]]
    values = np.array([row for row in rows if len(row) == size])
    is_stated = options.layout or options.image_size or _PIXELS.fullmatch(survey.keys[roles.inputs[0]])
    if not is_stated:
        are_bytes = ((values % 1 == 0) & (values >= 0) & (values <= 255)).all()
        if size < _FEWEST_GUESSED_PIXELS or not are_bytes:
            return None
        if not _has_lines(values, side):
            raise InputError(
                f"A row of {survey.table.name} could be a picture of {side}x{side}, or a series. Say which.",
                "dataset.layout",
                choices=[
                    Answer(label=f"A picture of {side}x{side}", options={"layout": "image"}),
                    Answer(label=f"A series of {size:,} steps", options={"layout": "signal"}),
                ],
            )
    if bands == 1:
        return side, side
    if options.channels == "first" or (not options.channels and _has_color_planes(values)):
        return 3, side, side
    return side, side, 3


def _numbers_in(row: Row, columns: list[int]) -> list[float]:
    numbers: list[float] = []
    for cell in map(row.cell, columns):
        if is_list(cell):
            numbers += map(number, items(cell))
        else:
            numbers.append(number(cell))
    return numbers


def _differences(values: Array, lag: int) -> Array:
    """How much each value differs from the one `lag` places on in its row."""
    return np.asarray(abs(values[:, lag:] - values[:, :-lag]))


def _has_color_planes(values: Array) -> bool:
    """Whether each colour comes whole, one after another. Neighbouring pixels are then 1 value apart, and not 3."""
    return bool(np.nanmean(_differences(values, 1)) < _CLEARLY_LESS * np.nanmean(_differences(values, 3)))


def _has_lines(values: Array, side: int) -> bool:
    """Whether a value is more like the one a line below than like the one half a line away, as in a picture."""
    line_lengths = (side, 3 * side)
    return any(
        _differences(values, line).mean() < _CLEARLY_LESS * _differences(values, line // 2).mean()
        for line in line_lengths
    )
