"""Compares two models on the same samples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnntune.spec.objectives import is_maximized
from cnntune.spec.wire.reports import Comparison, Difference
from cnntune.worker.training.tasks.base import MISTAKES, Array, Task

_RESAMPLES, _RESAMPLED_VALUES = 1000, 20_000_000
_FEWEST_RESAMPLES = 100
_FEWEST_UNITS = 10


class Answers(NamedTuple):
    """One model's, in its own terms: two models may have different classes, or standardise targets differently."""

    task: Task
    scores: Array
    labels: Array

    def at(self, places: Array) -> "Answers":
        return Answers(self.task, self.scores[places], self.labels[places])

    def measure(self, name: str) -> float:
        return self.task.reported(name, self.task.measure(name, self.scores, self.labels))


def compare(own: Answers, other: Answers, name: str, sources: Sequence[str | None], units: Array) -> Comparison:
    """`name` is a metric. Samples with equal `units`, such as copies or one subject's, are drawn together."""
    order = np.argsort(units, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(units[order])) + 1)
    if len(groups) < _FEWEST_UNITS:
        groups = list(order[:, None])
    random, gaps = np.random.default_rng(0), []
    for _ in range(min(_RESAMPLES, _FEWEST_RESAMPLES + _RESAMPLED_VALUES // own.scores.size)):
        drawn = np.concatenate([groups[group] for group in random.integers(len(groups), size=len(groups)).tolist()])
        gaps.append(own.at(drawn).measure(name) - other.at(drawn).measure(name))
    low, high = np.nanpercentile(gaps, [2.5, 97.5]).tolist()
    differences = _differences(own, other, sources)
    return Comparison(
        metric=name,
        samples=len(own.labels),
        score=own.measure(name),
        other_score=other.measure(name),
        interval=(low, high),
        is_better=None if low <= 0 <= high else (low > 0) == is_maximized(name),
        differing=len(differences),
        differences=tuple(differences[:MISTAKES]),
    )


def _differences(own: Answers, other: Answers, sources: Sequence[str | None]) -> list[Difference]:
    answers, others = (each.task.written(each.task.likeliest(each.scores)) for each in (own, other))
    if own.task.rules.has_classes:
        is_same = [
            set(answer.split("|")) == set(another.split("|")) for answer, another in zip(answers, others, strict=True)
        ]
        places = np.flatnonzero(np.logical_not(is_same))
    else:
        # Numbers always differ a little. Those count that are further apart than the model is usually off.
        numbers, other_numbers = (each.task.predictions(each.scores) for each in (own, other))
        usual = np.abs(numbers - own.task.predictions(own.labels)).mean(axis=0).clip(1e-12)
        gaps = (np.abs(numbers - other_numbers) / usual).max(axis=1)
        places = np.argsort(-gaps, kind="stable")[: np.count_nonzero(gaps > 1)]
    labels = own.task.written(own.labels)
    return [
        Difference(source=sources[place], label=labels[place], answer=answers[place], other_answer=others[place])
        for place in places.tolist()
    ]
