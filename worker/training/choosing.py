"""Chooses an ensemble's members and the thresholds, on validation data alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnntune.spec.noise import near_tie
from cnntune.spec.plan import SearchPlan
from cnntune.worker.contract import Selection
from cnntune.worker.training.tasks.base import Array, Task


@dataclass(frozen=True)
class HeldOut:
    """What a trial predicts for samples that it did not train on."""

    rows: Array
    predictions: Array

    @classmethod
    def pooled(cls, fits: Sequence["HeldOut"]) -> "HeldOut":
        """Puts a trial's folds together, in the order of their samples."""
        rows = np.concatenate([fit.rows for fit in fits])
        order = np.argsort(rows)
        return cls(rows[order], np.concatenate([fit.predictions for fit in fits])[order])


class _Ensemble(NamedTuple):
    """Some candidates, with the metrics of their mean. Ensembles sort by their loss."""

    loss: float
    gain: float
    """The objective, with the sign that makes higher better."""
    members: list[int]


def choose(
    candidates: dict[int, Array], labels: Array, task: Task, plan: SearchPlan, allowed: Callable[[Sequence[int]], bool]
) -> Selection:
    """Builds an ensemble by greedy forward selection, and chooses any thresholds on its mean.

    `candidates` has each trial's held-out predictions, the winner's first. Each round adds the one that lowers the loss
    most, unless the objective would fall clearly below the winner's. The loss decides because on a few hundred samples,
    a choice by the objective itself would mostly fit their noise.
    """
    objective = plan.objective.removeprefix("val_")
    can_measure_objective = objective in task.metrics and plan.objective.startswith("val_")
    sign = 1 if plan.maximize else -1

    def scores(members: Sequence[int]) -> Array:
        return task.scores(np.mean([candidates[member] for member in members], axis=0))

    def measured(members: list[int]) -> _Ensemble:
        mean = scores(members)
        gain = 0.0
        if can_measure_objective:
            gain = sign * task.measure(objective, mean, labels)
        return _Ensemble(task.measure("loss", mean, labels), gain, members)

    best = measured([next(iter(candidates))])
    least_gain = best.gain - near_tie(plan.objective, len(labels))
    while True:
        larger = [[*best.members, new] for new in candidates if new not in best.members]
        offers = map(measured, filter(allowed, larger))
        better = [offer for offer in offers if offer.loss < best.loss and offer.gain >= least_gain]
        if not better:
            break
        best = min(better)

    thresholds: dict[str, float] = {}
    if rule := plan.spec.search.threshold_rule:
        thresholds = task.choose_thresholds(scores(best.members), labels, rule)
    score = None
    if can_measure_objective:
        score = task.reported(objective, sign * best.gain)
    return Selection(tuple(best.members), thresholds, score)
