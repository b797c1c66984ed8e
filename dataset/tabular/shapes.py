"""Tells whether a table's rows are steps in time or samples, and what shape a sample has."""

import json
import math
import re

import numpy as np

from cnntune.dataset.context import Array, ImportContext
from cnntune.dataset.tabular.numbers import is_list, items, number
from cnntune.dataset.tabular.recordings import USUAL_WINDOW
from cnntune.dataset.tabular.roles import Roles
from cnntune.dataset.tabular.survey import Survey
from cnntune.spec.base import Shape
from cnntune.spec.errors import Answer, InputError

_PIXELS = re.compile(r"(pixels?|pix|px|image|img)[0-9]*|[0-9]+x[0-9]+")
_LONG_RUN = 16
_MOST_CHANNELS = 64


def row_size(survey: Survey, roles: Roles) -> int:
    cells = [survey.first[0].cell(column) for column in roles.inputs]
    return sum(len(items(cell)) for cell in cells) if all(map(is_list, cells)) else len(cells)


def is_recording(survey: Survey, roles: Roles, context: ImportContext) -> bool:
    """A recording keeps its label for many rows, and has a clock or values that follow on from the row before."""
    options = context.options
    if options.row_shape or row_size(survey, roles) != len(roles.inputs):
        return False
    if options.window or options.stride or not roles.labels:
        return True
    if survey.mean_run(roles.labels) < _LONG_RUN or _PIXELS.fullmatch(survey.keys[roles.inputs[0]]):
        return False
    if roles.time is not None:
        return True
    if len(roles.inputs) > _MOST_CHANNELS:
        return False
    labels = [[row.cell(column) for column in roles.labels] for row in survey.first]
    run = next((index for index, own in enumerate(labels) if own != labels[0]), len(labels))
    if run > 30 and np.median([_follows_on(survey.steps(column)[:run]) for column in roles.inputs]) > 0.5:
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


def _follows_on(steps: Array) -> float:
    """The correlation of each value with the next."""
    centred = np.nan_to_num(steps - np.median(np.nan_to_num(steps)))
    return float(centred[1:] @ centred[:-1] / (centred @ centred or 1))


def row_shape(survey: Survey, roles: Roles, context: ImportContext) -> Shape:
    """Also settles `layout` and `channels`, where the columns tell them."""
    options, size, first = context.options, row_size(survey, roles), survey.first[0].cell(roles.inputs[0])
    if options.row_shape:
        if math.prod(options.row_shape) != size:
            raise InputError(f"A row has {size:,} values, which do not fill {options.row_shape}.", "dataset.row_shape")
        return options.row_shape
    if first.startswith("[[") and len(roles.inputs) == 1:
        return tuple(np.shape(json.loads(first)))
    is_listed = size != len(roles.inputs)
    channels = len(roles.inputs) if is_listed else len(roles.series)
    if channels > 1:
        context.choose(layout="signal", channels="first" if is_listed else "last")
        return (channels, size // channels) if is_listed else (size // channels, channels)
    if options.layout != "signal" and (shape := _image_shape(survey, roles, size, context)):
        context.choose(layout="image", channels=options.channels or ("first" if shape[0] < shape[1] else "last"))
        return shape
    if options.layout == "image" or options.image_size:
        raise InputError(f"A row's {size:,} values make no square image. Give its shape.", "dataset.row_shape")
    if is_listed or roles.series or (not survey.table.is_headed and size >= _LONG_RUN):
        context.choose(layout="signal")
    return (size,)


def _image_shape(survey: Survey, roles: Roles, size: int, context: ImportContext) -> Shape | None:
    bands = next((bands for bands in (1, 3) if math.isqrt(size // bands) ** 2 * bands == size), None)
    if bands is None or size < 16:
        return None
    side, options = math.isqrt(size // bands), context.options
    rows = ([item for column in roles.inputs for item in _items(row.cell(column))] for row in survey.first[:20])
    values = np.array([[number(cell) for cell in row] for row in rows if len(row) == size])
    if not (options.layout or options.image_size or _PIXELS.fullmatch(survey.keys[roles.inputs[0]])):
        if size < 64 or not ((values % 1 == 0) & (values >= 0) & (values <= 255)).all():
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
    # Neighbouring pixels are alike: three values apart if colours alternate, and side by side if they come in planes.
    in_planes = np.nanmean(abs(np.diff(values))) < 0.9 * np.nanmean(abs(values[:, 3:] - values[:, :-3]))
    return (3, side, side) if (options.channels or ("first" if in_planes else "last")) == "first" else (side, side, 3)


def _has_lines(values: Array, side: int) -> bool:
    """In a picture, a value is more like the one a line below than like those half a line away."""

    def difference(lag: int) -> float:
        return float(np.mean(abs(values[:, lag:] - values[:, :-lag])))

    return any(difference(line) < 0.9 * difference(line // 2) for line in (side, 3 * side))


def _items(cell: str) -> list[str]:
    return items(cell) if is_list(cell) else [cell]
