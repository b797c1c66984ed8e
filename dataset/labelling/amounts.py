"""Asks whether whole numbers are classes or amounts, where they could be either."""

import numpy as np

from cnntune.dataset.context import Array, Listing
from cnntune.dataset.files.names import heading_words
from cnntune.dataset.labelling.spelling import NUMBER
from cnntune.spec.errors import Answer, InputError
from cnntune.spec.tasks import TaskName

_AMOUNTS = {"age", "ages", "count", "counts", "price", "score", "rating", "year", "weight", "angle", "amount", "total"}
_AMOUNTS |= {"boneage", "months", "days", "years", "height", "length", "speed", "temperature", "distance", "size"}
"""Words in a heading that suggest amounts."""

# The numbers below are judgements, between asking needlessly and training a classifier on ages without a word.
_FEW = 5
"""Up to this many distinct numbers are classes, whatever they are."""
_MANY = 20
_WIDEST_SPAN_OF_FEW, _WIDEST_SPAN_OF_MANY = 2, 1.1
"""The range that the numbers of classes may cover, as a multiple of their count: up to `_MANY` of them, and beyond."""
_FEWEST_FOR_A_CURVE = 11
_UNEVEN = 3
_SMOOTH = 0.6
"""Counts form a curve if the largest is over `_UNEVEN` times the smallest, and their autocorrelation over `_SMOOTH`."""


def ask_about_amounts(listing: Listing, task: TaskName | None) -> None:
    """Raises a question for the user if the labels look like amounts and nothing says which task is meant."""
    labels = listing.labels
    if task or listing.are_tags or listing.class_names or listing.class_order or labels.size != len(labels):
        return
    values, counts = np.unique(labels, return_counts=True)
    if values.dtype.kind not in "iuf" and not all(NUMBER.fullmatch(str(value)) for value in values.tolist()):
        return
    numbers = values.astype(np.float64)
    finite = np.isfinite(numbers)
    numbers, counts = numbers[finite], counts[finite]
    is_plainly_regression = (numbers % 1).any() and not listing.labels_are_names
    if len(numbers) <= _FEW or is_plainly_regression:
        return
    is_headed = any(_AMOUNTS.intersection(heading_words(heading)) for heading in listing.headings)
    if is_headed or _look_like_amounts(np.sort(numbers), counts[np.argsort(numbers)]):
        raise InputError(
            f"The labels are {len(numbers):,} numbers from {numbers.min():.10g} to {numbers.max():.10g}. They could be "
            "amounts, or the numbers of classes. Say which.",
            "dataset.task",
            choices=[
                Answer(label="Amounts, such as ages or counts", options={"task": "regression"}),
                Answer(label="Classes", options={"task": "classification"}),
            ],
        )


def _look_like_amounts(numbers: Array, counts: Array) -> bool:
    """Classes count up from 0 or 1 without gaps, and one class's size says nothing about the next one's."""
    span = numbers[-1] - min(numbers[0], 1) + 1
    widest_span = _WIDEST_SPAN_OF_MANY if len(numbers) > _MANY else _WIDEST_SPAN_OF_FEW
    has_gaps = span > widest_span * len(numbers) or numbers[0] < -1
    is_curve = (
        len(numbers) >= _FEWEST_FOR_A_CURVE and counts.max() > _UNEVEN * counts.min() and _is_smooth(np.sqrt(counts))
    )
    has_fractions = (numbers % 1).any()
    seldom_repeat = counts.mean() < 2
    return bool(has_gaps or is_curve or has_fractions or seldom_repeat)


def _is_smooth(sizes: Array) -> bool:
    """Whether the autocorrelation at lag 1 is high."""
    centred = sizes - sizes.mean()
    return bool(centred[1:] @ centred[:-1] > _SMOOTH * (centred @ centred))
