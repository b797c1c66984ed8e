"""Puts a data set's labels into the terms of a model that may have other classes, or the same in another order."""

from typing import NamedTuple

import numpy as np

from cnntune.dataset.labelling.encoded import LABELS
from cnntune.dataset.labelling.spelling import spelling_key
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.text.counting import counted
from cnntune.worker.training.tasks.base import Array


class Translated(NamedTuple):
    """A data set's labels in one model's terms."""

    y: Array
    """The labels as the model's own data set would have them."""
    is_known: Array
    """False for a sample of a class that the model does not know. Its `y` means nothing."""
    unknown: dict[str, int]
    """The classes or tags that the model does not know, with their numbers of samples."""


def translated(y: Array, data: DatasetInfo, model: DatasetInfo) -> Translated:
    """Matches the classes, tags or targets of `data` with the model's by name."""
    if not model.rules.has_classes:
        return Translated(_in_order_of_targets(y, data, model), np.ones(len(y), bool), {})
    # An exact match goes before a name that is only spelled alike, as in another letter case.
    exact = {name: place for place, name in enumerate(model.classes)}
    alike = {spelling_key(name): place for place, name in enumerate(model.classes)}
    places = np.array([exact.get(name, alike.get(spelling_key(name), -1)) for name in data.classes])
    unknown = {
        name: count for (name, count), place in zip(data.classes.items(), places, strict=True) if place < 0 and count
    }
    moved, is_known = LABELS[data.task](y, data.classes).moved(places, len(model.classes))
    return Translated(moved, is_known, unknown)


def _in_order_of_targets(y: Array, data: DatasetInfo, model: DatasetInfo) -> Array:
    if data.outputs != model.outputs:
        raise InputError(
            f"The model predicts {counted(model.outputs, 'number')}, but a sample has {data.outputs}. Name them.",
            "dataset.label_column",
        )
    if model.targets and set(data.targets) == set(model.targets):
        return y[:, [data.targets.index(name) for name in model.targets]]
    return y
