"""The trade-off between a trial's score and its cost."""

from collections.abc import Iterable
from typing import Literal

from cnntune.spec.wire.payloads import Trial

Cost = Literal["parameter_count", "flops", "inference_ms", "file_megabytes", "file_milliseconds"]


def cost_of(trial: Trial, cost: Cost) -> float | None:
    """None where the trial has no such measure."""
    return getattr(trial if cost in Trial.model_fields else trial.profile, cost, None)


def pareto_front(trials: Iterable[Trial], cost: Cost, *, maximize: bool) -> list[Trial]:
    """Cheapest first."""
    candidates = [
        (spent, -trial.score if maximize else trial.score, trial)
        for trial in trials
        if trial.score is not None and (spent := cost_of(trial, cost)) is not None
    ]
    front, lowest_loss = [], float("inf")
    for _, loss, trial in sorted(candidates, key=lambda candidate: candidate[:2]):
        if loss < lowest_loss:
            front.append(trial)
            lowest_loss = loss
    return front
