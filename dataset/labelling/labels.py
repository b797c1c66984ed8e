"""Turns labels, however they are written, into class indices or regression targets."""

import re

import numpy as np

from cnntune.dataset.context import Array, Listing
from cnntune.dataset.files.names import natural_key
from cnntune.dataset.labelling.encoded import ClassLabels, Labels, NumberLabels, TagLabels
from cnntune.dataset.labelling.spelling import NUMBER
from cnntune.spec.errors import Answer, InputError
from cnntune.spec.tasks import TaskName

_SUM_TOLERANCE = 1e-3
"""How far from 1 a row of class probabilities may sum, since files hold them rounded."""


def encode(listing: Listing, kept: Array, task: TaskName | None) -> Labels:
    """The labels of the `kept` samples. Unless `task` is given, their form decides the task."""
    written = listing.labels[kept]
    if listing.are_tags:
        return _multilabel(written, listing.class_names)
    if written.ndim == 2 and written.shape[1] == 1 and (task != "multilabel" or listing.labels_are_names):
        written = written[:, 0]
    numbers = _as_numbers(written)
    if task == "regression":
        return _regression(written, numbers)
    if written.ndim == 2:
        return _from_columns(written, numbers, task, listing.class_names)
    if numbers is not None and task is None and not listing.labels_are_names and (numbers % 1).any():
        return _regression(written, numbers)
    labels = _classification(written, numbers, listing.class_names, are_names=listing.labels_are_names)
    if task == "multilabel":
        one_hot = labels.y[:, None] == np.arange(len(labels.classes))
        return _multilabel(one_hot, labels.names)
    if labels.classes.keys() <= set(listing.class_order):
        return _reordered(labels, listing.class_order)
    return labels


def with_class_count(labels: Labels, count: int) -> Labels:
    """Makes each label the number of its own output, also where some numbers have no sample."""
    needed = f"This needs labels from 0 to {count - 1}"
    for name in labels.classes:
        if not name.isdecimal() or int(name) >= count:
            raise InputError(f"{needed}, but one is {name!r}.", "dataset.class_count")
    if not labels.rules.is_exclusive:
        raise InputError(f"{needed}, but these are for {labels.task}.", "dataset.class_count")
    y = np.array(list(map(int, labels.classes)), np.int32)[labels.y]
    return ClassLabels.counted(y, [str(number) for number in range(count)])


def _reordered(labels: Labels, order: list[str]) -> Labels:
    classes = {name: labels.classes[name] for name in order if name in labels.classes}
    rank = {name: index for index, name in enumerate(classes)}
    return ClassLabels(np.array([rank[name] for name in labels.classes], np.int32)[labels.y], classes)


def _as_numbers(written: Array) -> Array | None:
    """None unless every label is a number."""
    if written.dtype.kind in "biuf" or all(map(NUMBER.fullmatch, set(written.ravel().tolist()))):
        return written.astype(np.float64)
    return None


def _regression(written: Array, numbers: Array | None) -> Labels:
    if numbers is None:
        word = next(label for label in written.ravel().tolist() if not NUMBER.fullmatch(label))
        raise InputError(f"Regression needs numbers as targets, but one is {word!r}. Mend it.", "dataset.task")
    if np.abs(numbers).max() > np.finfo(np.float32).max:
        raise InputError("Some targets are too large for 32-bit floats. Scale them down.")
    return NumberLabels(numbers.reshape(len(numbers), -1), {})


def _from_columns(written: Array, numbers: Array | None, task: TaskName | None, names: list[str] | None) -> Labels:
    """Several labels for each sample can be tags, one-hot classes or their probabilities, or a regression's targets."""
    choices = []
    if numbers is not None:
        are_whole = not (numbers % 1).any()
        is_flag = (numbers == 0) | (numbers == 1)
        sum_to_one = (numbers >= 0).all() and np.allclose(numbers.sum(axis=1), 1, atol=_SUM_TOLERANCE)
        if task != "classification" and is_flag.all() and (task or not sum_to_one):
            return _multilabel(numbers, names)
        if task == "multilabel":
            raise InputError(f"A tag is either 0 or 1, but one is {numbers[~is_flag][0]:g}. Mend it.", "dataset.task")
        if sum_to_one and (are_whole or task == "classification"):
            indices = numbers.argmax(axis=1)
            return _classification(indices, indices, names, are_names=False)
        if not are_whole and task is None:
            return _regression(written, numbers)
        choices.append(Answer(label="They are amounts", options={"task": "regression"}))
    raise InputError(
        f"Each sample has {written.shape[1]} labels that are not one-hot. Give each sample one class, "
        "or 0 or 1 for each tag with task multilabel, or set task to regression if they are numeric targets.",
        "dataset.task",
        choices=choices,
    )


def _multilabel(present: Array, names: list[str] | None) -> Labels:
    y = present.astype(np.uint8)
    if not y.any():
        raise InputError("No sample has any tag. Mark each sample's tags with 1.")
    if not names or not len(names) == len(set(names)) == y.shape[1]:
        names = [str(column) for column in range(y.shape[1])]
    return TagLabels(y, dict(zip(names, y.sum(axis=0).tolist(), strict=True)))


def _classification(written: Array, numbers: Array | None, given: list[str] | None, *, are_names: bool) -> Labels:
    """Classes in the order of their numbers or names. Labels that are indices take their names from `given`."""
    values, first, indices = np.unique(written, return_index=True, return_inverse=True)
    name_of = str if are_names else _class_name
    names = [name_of(value) for value in values.tolist()]
    if numbers is None:
        ordered = sorted(set(names), key=natural_key)
    else:
        ordered = list(dict.fromkeys(names[index] for index in np.argsort(numbers[first], kind="stable")))
    rank = {name: index for index, name in enumerate(ordered)}
    y = np.array([rank[name] for name in names], np.int32)[indices]
    if given and len(set(given)) == len(given) and all(name.isdecimal() and int(name) < len(given) for name in ordered):
        ordered = [given[int(name)] for name in ordered]
    return ClassLabels(y, dict(zip(ordered, np.bincount(y).tolist(), strict=True)))


def _class_name(value: object) -> str:
    """3, 3.0 and "3.0" name one class."""
    if isinstance(value, float):
        if value.is_integer():
            return str(int(value))
        return f"{value:.7g}"
    return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", str(value).strip())
