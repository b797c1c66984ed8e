"""Chooses an ensemble's members and the thresholds, on validation data alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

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


def choose(
    candidates: dict[int, Array], labels: Array, task: Task, plan: SearchPlan, allowed: Callable[[Sequence[int]], bool]
) -> Selection:
    """From the first candidate on, adds the one that lowers the loss most, while the objective holds.

    On a few hundred samples, a choice by the objective itself would mostly fit their noise.
    """
    objective, sign = plan.objective.removeprefix("val_"), 1 if plan.maximize else -1
    is_known = objective in task.metrics and objective != plan.objective

    def scores(members: Sequence[int]) -> Array:
        return task.scores(np.mean([candidates[member] for member in members], axis=0))

    def judge(members: Sequence[int]) -> tuple[float, float]:
        mean = scores(members)
        return task.measure("loss", mean, labels), sign * task.measure(objective, mean, labels) if is_known else 0.0

    members = [next(iter(candidates))]
    loss, gain = judge(members)
    least_gain = gain - near_tie(plan.objective, len(labels))
    while True:
        offers = [
            (*judge([*members, new]), new) for new in candidates if new not in members and allowed([*members, new])
        ]
        if not (better := [offer for offer in offers if offer[0] < loss and offer[1] >= least_gain]):
            break
        loss, gain, new = min(better)
        members.append(new)
    rule = plan.spec.search.threshold_rule
    thresholds = task.choose_thresholds(scores(members), labels, rule) if rule else {}
    return Selection(tuple(members), thresholds, task.reported(objective, sign * gain) if is_known else None)
