"""Answers "would more labels help?", by solving a head on more and more of the training samples."""

import numpy as np

from cnntune.spec.noise import paired_deviation
from cnntune.spec.objectives import is_maximized
from cnntune.spec.wire.reports import LearningCurve
from cnntune.worker.training.backbones.shares import stratified_share
from cnntune.worker.training.backbones.solving import MEASURED_SAMPLES, Read, Standardiser, blocks, solve
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.review.suspects import SHRINKAGE
from cnntune.worker.training.tasks.base import Array

_SHARES = (1 / 8, 1 / 4, 1 / 2, 1)
_DEVIATIONS = 2
"""The curve is rising if going from a quarter of the samples to all gains more than so many standard errors."""


def learning_curve(read: Read, widths: list[int], train: Array, feed: Feed, objective: str) -> LearningCurve | None:
    """The validation score of a head that is solved on each of `_SHARES`. None if the samples are too few to divide.

    `read` must give features that have learned nothing from the labels.
    """
    task = feed.task
    validation = feed.split.validation
    name = task.known_metric(objective)
    parts = [stratified_share(train, feed.labels(train), share, task.rules) for share in _SHARES]
    if len({len(part) for part in parts}) < len(parts):
        return None
    standardise = Standardiser.fit(read(parts[-1][:MEASURED_SAMPLES]), widths)

    def score(rows: Array) -> float:
        weights = np.ones(task.info.outputs)
        head = solve(task.rules, lambda some: standardise(read(some)), rows, feed.labels(rows), weights, SHRINKAGE)
        scores = np.concatenate([standardise(read(some)) @ head.kernel + head.bias for some in blocks(validation)])
        return task.reported(name, task.measure(name, scores, feed.labels(validation)))

    scores = tuple(map(score, parts))
    _, of_quarter, _, of_all = scores
    gain = of_all - of_quarter
    if not is_maximized(name):
        gain = -gain
    chance = _DEVIATIONS * paired_deviation(f"val_{name}", of_all, len(validation))
    return LearningCurve(metric=name, samples=tuple(map(len, parts)), scores=scores, is_rising=gain > chance)
