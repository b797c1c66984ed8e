"""The trade-off between a trial's score and its cost."""

from collections.abc import Iterable
from typing import Literal

from cnntune.spec.wire.payloads import Trial

Cost = Literal["parameter_count", "flops", "inference_ms", "file_megabytes", "file_milliseconds"]


def cost_of(trial: Trial, cost: Cost) -> float | None:
    """A trial's cost, from the trial or its profile. None where it has no such measure."""
    if cost in Trial.model_fields:
        return getattr(trial, cost, None)
    return getattr(trial.profile, cost, None)


def pareto_front(trials: Iterable[Trial], cost: Cost, *, maximize: bool) -> list[Trial]:
    """The trials that no other beats in both score and cost, cheapest first."""
    sign = -1 if maximize else 1
    candidates = []
    for trial in trials:
        spent = cost_of(trial, cost)
        if trial.score is not None and spent is not None:
            candidates.append((spent, sign * trial.score, trial))
    front = []
    lowest_loss = float("inf")
    for _, loss, trial in sorted(candidates, key=lambda candidate: candidate[:2]):
        if loss < lowest_loss:
            front.append(trial)
            lowest_loss = loss
    return front
