"""The learning rate over time, and when to stop early."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnntune.spec.objectives import is_maximized
from cnntune.spec.sections.recipe import EarlyStopping, Schedule


def rate_factors(schedule: Schedule, steps: NDArray[Any], steps_per_epoch: int, epochs: int) -> NDArray[np.float64]:
    """What the learning rate is multiplied by at each step, counted from 0."""
    warmup = schedule.warmup_epochs * steps_per_epoch
    since = np.maximum(steps - warmup, 0.0)
    progress = since / max(epochs * steps_per_epoch - warmup, 1)
    periods = since / (schedule.decay_epochs * steps_per_epoch)
    match schedule.type:
        case "constant":
            factors = np.ones_like(since)
        case "cosine":
            factors = schedule.final_fraction + (1 - schedule.final_fraction) * (1 + np.cos(np.pi * progress)) / 2
        case "linear":
            factors = schedule.final_fraction + (1 - schedule.final_fraction) * (1 - progress)
        case "exponential":
            factors = schedule.decay_rate**periods
        case "step":
            factors = schedule.decay_rate ** np.floor(periods)
    return np.asarray(factors * np.minimum((steps + 1) / max(warmup, 1), 1), np.float64)


def should_stop(stopping: EarlyStopping | None, objective: str, scores: Sequence[float]) -> bool:
    if stopping is None:
        return False
    best, waited = -np.inf, 0
    for score in scores[stopping.start_from_epoch :]:
        gain = score if is_maximized(objective) else -score
        best, waited = (gain, 0) if gain > best + stopping.min_delta else (best, waited + 1)
    return waited >= stopping.patience
