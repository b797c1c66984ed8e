"""The learning rate over time, and when to stop early.

t  the step, from 0        w  the steps of the warm-up        T  the steps of all epochs
p  (t - w) / (T - w), the progress after the warm-up          f  `final_fraction`
k  (t - w) / the steps in `decay_epochs`                      r  `decay_rate`

The rate is multiplied by min((t + 1) / w, 1), and by:
cosine       f + (1 - f) (1 + cos(pi p)) / 2        exponential  r^k
linear       f + (1 - f) (1 - p)                    step         r^floor(k)
"""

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
    warmup_factors = np.minimum((steps + 1) / max(warmup, 1), 1)
    return np.asarray(factors * warmup_factors, np.float64)


def plateau_scale(schedule: Schedule, curve: Sequence[float]) -> float:
    """What plateaus have multiplied the learning rate by. `curve` has a score for each epoch, and more is better."""
    best = -np.inf
    waited = 0
    scale = 1.0
    for score in curve:
        waited += 1
        if score > best + schedule.min_delta:
            best = score
            waited = 0
        if waited >= schedule.patience:
            scale *= schedule.factor
            waited = 0
    return max(scale, schedule.final_fraction)


def should_stop(stopping: EarlyStopping, curve: Sequence[float]) -> bool:
    """Whether the last `patience` epochs brought no gain. `curve` has a score for each epoch, and more is better."""
    best = -np.inf
    waited = 0
    for score in curve[stopping.start_from_epoch :]:
        waited += 1
        if score > best + stopping.min_delta:
            best = score
            waited = 0
    return waited >= stopping.patience
