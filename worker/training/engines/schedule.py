"""The learning rate over time, and when to stop early."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnntune.spec.sections.recipe import EarlyStopping, Schedule


def rate_factors(schedule: Schedule, steps: NDArray[Any], steps_per_epoch: int, epochs: int) -> NDArray[np.float64]:
    """What the learning rate is multiplied by at each step, counted from 0."""
    warmup = schedule.warmup_epochs * steps_per_epoch
    since = np.maximum(steps - warmup, 0.0)
    progress = since / max(epochs * steps_per_epoch - warmup, 1)
    periods = since / (schedule.decay_epochs * steps_per_epoch)
    match schedule.type:
        case "constant" | "plateau":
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


def plateau_scale(schedule: Schedule, gains: Sequence[float]) -> float:
    """What the learning rate is multiplied by after these epochs. `gains` is the objective, signed to rise."""
    best, waited, scale = -np.inf, 0, 1.0
    for gain in gains:
        best, waited = (gain, 0) if gain > best + schedule.min_delta else (best, waited + 1)
        if waited >= schedule.patience:
            scale, waited = scale * schedule.factor, 0
    return max(scale, schedule.final_fraction)


def should_stop(stopping: EarlyStopping, gains: Sequence[float]) -> bool:
    best, waited = -np.inf, 0
    for gain in gains[stopping.start_from_epoch :]:
        best, waited = (gain, 0) if gain > best + stopping.min_delta else (best, waited + 1)
    return waited >= stopping.patience
