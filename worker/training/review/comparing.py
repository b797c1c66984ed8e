"""Compares two models on the same samples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnntune.spec.objectives import is_maximized
from cnntune.spec.wire.reports import Comparison, Difference
from cnntune.worker.training.judging import resample, rows_by_unit
from cnntune.worker.training.tasks.base import MISTAKES, Array, Task

_MOST_RESAMPLES = 1000
_FEWEST_RESAMPLES = 100
_RESAMPLED_VALUES = 20_000_000
"""Beyond the fewest resamples, the bootstrap reads at most this many of a model's scores, which bounds its time."""
_FEWEST_UNITS = 10
"""Fewer units are too few to resample, so single samples are drawn."""


class Answers(NamedTuple):
    """One model's scores, with the labels in its terms. Two models may differ in their classes or their scaling."""

    task: Task
    scores: Array
    labels: Array

    def at(self, places: Array) -> "Answers":
        return Answers(self.task, self.scores[places], self.labels[places])

    def measure(self, name: str) -> float:
        return self.task.reported(name, self.task.measure(name, self.scores, self.labels))


def compare(own: Answers, other: Answers, name: str, sources: Sequence[str | None], units: Array) -> Comparison:
    """Compares two models by the metric `name`, with a paired bootstrap's 95% interval of the difference.

    Samples with equal `units`, such as copies or one subject's, are drawn together.
    """
    groups = rows_by_unit(units)
    if len(groups) < _FEWEST_UNITS:
        groups = list(np.concatenate(groups)[:, None])
    random = np.random.default_rng(0)
    gaps = []
    for _ in range(min(_MOST_RESAMPLES, _FEWEST_RESAMPLES + _RESAMPLED_VALUES // own.scores.size)):
        drawn = resample(groups, random)
        gaps.append(own.at(drawn).measure(name) - other.at(drawn).measure(name))
    low, high = np.nanpercentile(gaps, [2.5, 97.5]).tolist()
    is_better = None
    if not low <= 0 <= high:
        is_better = (low > 0) == is_maximized(name)
    differences = _differences(own, other, sources)
    return Comparison(
        metric=name,
        samples=len(own.labels),
        score=own.measure(name),
        other_score=other.measure(name),
        interval=(low, high),
        is_better=is_better,
        differing=len(differences),
        differences=tuple(differences[:MISTAKES]),
    )


def _differences(own: Answers, other: Answers, sources: Sequence[str | None]) -> list[Difference]:
    """The samples that the two models answer differently."""
    answers, others = (each.task.written(each.task.likeliest(each.scores)) for each in (own, other))
    if own.task.rules.has_classes:
        # Two models may list the same tags in another order.
        is_same = [
            set(answer.split("|")) == set(another.split("|")) for answer, another in zip(answers, others, strict=True)
        ]
        places = np.flatnonzero(np.logical_not(is_same))
    else:
        # Numbers always differ a little. A gap counts if it is wider than the first model's mean error.
        numbers, other_numbers = (each.task.predictions(each.scores) for each in (own, other))
        mean_error = np.abs(numbers - own.task.predictions(own.labels)).mean(axis=0).clip(1e-12)
        gaps = (np.abs(numbers - other_numbers) / mean_error).max(axis=1)
        places = np.argsort(-gaps, kind="stable")[: np.count_nonzero(gaps > 1)]
    labels = own.task.written(own.labels)
    return [
        Difference(source=sources[place], label=labels[place], answer=answers[place], other_answer=others[place])
        for place in places.tolist()
    ]
