"""Turns labels, however they are written, into class indices or regression targets."""

import re

import numpy as np

from cnntune.dataset.context import Array, Listing
from cnntune.dataset.files.names import natural_key
from cnntune.dataset.labelling.encoded import ClassLabels, Labels, NumberLabels, TagLabels
from cnntune.dataset.labelling.spelling import NUMBER
from cnntune.spec.errors import Answer, InputError
from cnntune.spec.tasks import TaskName


def encode(listing: Listing, kept: Array, task: TaskName | None) -> Labels:
    labels = listing.labels[kept]
    if listing.are_tags:
        return _multilabel(labels, listing.class_names)
    if labels.ndim == 2 and labels.shape[1] == 1 and (task != "multilabel" or listing.labels_are_names):
        labels = labels[:, 0]
    numbers = _as_numbers(labels)
    if task == "regression":
        return _regression(labels, numbers)
    if labels.ndim == 2:
        return _from_columns(labels, numbers, task, listing.class_names)
    if task == "multilabel":
        single = _classification(labels, numbers, listing.class_names, listing.labels_are_names)
        return _multilabel(single.y[:, None] == np.arange(len(single.classes)), list(single.classes))
    if numbers is not None and task is None and not listing.labels_are_names and (numbers % 1).any():
        return _regression(labels, numbers)
    targets = _classification(labels, numbers, listing.class_names, listing.labels_are_names)
    return _reordered(targets, listing.class_order) if targets.classes.keys() <= set(listing.class_order) else targets


def with_class_count(targets: Labels, count: int) -> Labels:
    """Makes each label the number of its own output, also where some numbers have no sample."""
    odd = next((name for name in targets.classes if not name.isdecimal() or int(name) >= count), None)
    if not targets.rules.is_exclusive or odd is not None:
        found = f"one is {odd!r}" if odd is not None else f"these are for {targets.task}"
        raise InputError(f"This needs labels from 0 to {count - 1}, but {found}.", "dataset.class_count")
    y = np.array(list(map(int, targets.classes)), np.int32)[targets.y]
    return ClassLabels(y, {str(number): int(n) for number, n in enumerate(np.bincount(y, minlength=count))})


def _reordered(targets: Labels, order: list[str]) -> Labels:
    classes = {name: targets.classes[name] for name in order if name in targets.classes}
    rank = {name: index for index, name in enumerate(classes)}
    return ClassLabels(np.array([rank[name] for name in targets.classes], np.int32)[targets.y], classes)


def _as_numbers(labels: Array) -> Array | None:
    if labels.dtype.kind in "biuf" or all(map(NUMBER.fullmatch, set(labels.ravel().tolist()))):
        return labels.astype(np.float64)
    return None


def _regression(labels: Array, numbers: Array | None) -> Labels:
    if numbers is None:
        word = next(label for label in labels.ravel().tolist() if not NUMBER.fullmatch(label))
        raise InputError(f"Regression needs numbers as targets, but one is {word!r}. Mend it.", "dataset.task")
    if np.abs(numbers).max() > np.finfo(np.float32).max:
        raise InputError("Some targets are too large for 32-bit floats. Scale them down.")
    return NumberLabels(numbers.reshape(len(numbers), -1), {})


def _from_columns(labels: Array, numbers: Array | None, task: TaskName | None, names: list[str] | None) -> Labels:
    if numbers is not None:
        whole = not (numbers % 1).any()
        shares = (numbers >= 0).all() and np.allclose(numbers.sum(axis=1), 1, atol=1e-3)
        if task != "classification" and ((numbers == 0) | (numbers == 1)).all() and (task or not shares):
            return _multilabel(numbers, names)
        if task == "multilabel":
            odd = numbers[(numbers != 0) & (numbers != 1)][0]
            raise InputError(f"A tag is either 0 or 1, but one is {odd:g}. Mend it.", "dataset.task")
        if shares and (whole or task == "classification"):
            indices = numbers.argmax(axis=1)
            return _classification(indices, indices, names, False)
        if not whole and task is None:
            return _regression(labels, numbers)
    raise InputError(
        f"Each sample has {labels.shape[1]} labels that are not one-hot. Give each sample one class, "
        "or 0 or 1 for each tag with task multilabel, or set task to regression if they are numeric targets.",
        "dataset.task",
        choices=[Answer(label="They are amounts", options={"task": "regression"})] if numbers is not None else [],
    )


def _multilabel(present: Array, names: list[str] | None) -> Labels:
    y = present.astype(np.uint8)
    if not y.any():
        raise InputError("No sample has any tag. Mark each sample's tags with 1.")
    if not names or not len(names) == len(set(names)) == y.shape[1]:
        names = [str(column) for column in range(y.shape[1])]
    return TagLabels(y, dict(zip(names, y.sum(axis=0).tolist(), strict=True)))


def _classification(labels: Array, numbers: Array | None, given: list[str] | None, are_names: bool) -> Labels:
    values, first, indices = np.unique(labels, return_index=True, return_inverse=True)
    names = [str(value) if are_names else _class_name(value) for value in values.tolist()]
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
        return str(int(value)) if value.is_integer() else f"{value:.7g}"
    return re.sub(r"^(-?[0-9]+)\.0+$", r"\1", str(value).strip())
