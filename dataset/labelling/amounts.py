"""Asks whether whole numbers are classes or amounts, where they could be either."""

import numpy as np

from cnntune.dataset.context import Array, Listing
from cnntune.dataset.files.names import heading_words
from cnntune.dataset.labelling.spelling import NUMBER
from cnntune.spec.errors import Answer, InputError
from cnntune.spec.tasks import TaskName

_AMOUNTS = {"age", "ages", "count", "counts", "price", "score", "rating", "year", "weight", "angle", "amount", "total"}
_AMOUNTS |= {"boneage", "months", "days", "years", "height", "length", "speed", "temperature", "distance", "size"}
_FEW, _MANY = 5, 20
"""Up to `_FEW` distinct numbers are classes whatever they are."""


def ask_about_amounts(listing: Listing, task: TaskName | None) -> None:
    labels = listing.labels
    if task or listing.are_tags or listing.class_names or listing.class_order or labels.size != len(labels):
        return
    values, counts = np.unique(labels, return_counts=True)
    if values.dtype.kind not in "iuf" and not all(NUMBER.fullmatch(str(value)) for value in values.tolist()):
        return
    numbers = values.astype(np.float64)
    numbers, counts = numbers[np.isfinite(numbers)], counts[np.isfinite(numbers)]
    if len(numbers) <= _FEW or ((numbers % 1).any() and not listing.labels_are_names):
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
    has_gaps = span > (1.1 if len(numbers) > _MANY else 2) * len(numbers) or numbers[0] < -1
    is_smooth = len(numbers) > 10 and counts.max() > 3 * counts.min() and _next_is_alike(np.sqrt(counts))
    return bool(has_gaps or is_smooth or (numbers % 1).any() or counts.mean() < 2)


def _next_is_alike(sizes: Array) -> bool:
    centred = sizes - sizes.mean()
    return bool(centred[1:] @ centred[:-1] > 0.6 * (centred @ centred))
