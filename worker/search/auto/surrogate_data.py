"""Chooses what the process learns from: a bounded number of scores, on a scale that stretches the good ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cnntune.spec.states import TrialState
from cnntune.worker.search.auto.gaussian_process import Observations
from cnntune.worker.search.policy import TrialSnapshot

_BEND = 0.3
_MOST_OBSERVATIONS = 110
_HEADROOM = 0.35
_RIVALS = 14


def progress(epoch: np.ndarray, length: np.ndarray, first: float) -> np.ndarray:
    """From 0 at the `first` look to 1 at full length. Early epochs are far apart on it, as they are in score."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(epoch >= length, 1.0, (first**-_BEND - epoch**-_BEND) / (first**-_BEND - length**-_BEND))


@dataclass(frozen=True)
class SurrogateData:
    chosen: list[int]
    """The trials behind `observations.rows`."""
    observations: Observations
    scores: np.ndarray


def gather(
    trials: Sequence[TrialSnapshot],
    merits: np.ndarray,
    rows: np.ndarray,
    lengths: np.ndarray,
    sign: int,
    needed: list[int],
    first: float,
) -> SurrogateData:
    """The `needed` trials are always among the chosen. A glance counts as the epoch `first`, if that is below 1."""
    chosen: list[int] = []
    found: list[tuple[int, float, float]] = []
    for place, index in enumerate(dict.fromkeys([*needed, *_by_interest(merits)])):
        if place >= len(needed) and len(found) >= _MOST_OBSERVATIONS:
            break
        samples, glance = _samples(trials[index], lengths[index], sign), trials[index].glance
        if glance and first < 1:
            samples.insert(0, (first, sign * glance.score))
        if samples or place < len(needed):
            found += [(len(chosen), epoch, score) for epoch, score in samples]
            chosen.append(index)
    trial, epochs, scores = np.array(found).reshape(-1, 3).T
    trial = trial.astype(int)
    observations = Observations(rows[chosen], trial, progress(epochs, lengths[chosen][trial], first))
    return SurrogateData(chosen, observations, _warp(scores))


def _by_interest(merits: np.ndarray) -> list[int]:
    """In turn: the best, the newest, and one of an even spread over all."""
    count = len(merits)
    spread = np.argsort(np.arange(count) * 0.6180339887 % 1)
    order = np.column_stack([np.argsort(-merits, kind="stable"), np.arange(count)[::-1], spread])
    indices: list[int] = order[:_MOST_OBSERVATIONS].ravel().tolist()
    return indices


def _samples(trial: TrialSnapshot, length: float, sign: int) -> list[tuple[float, float]]:
    """The best score so far at a few epochs."""
    done = len(trial.curve)
    if not done:
        return [(1, -math.inf)] if trial.state.broken else []
    best = max if sign > 0 else min
    epochs = sorted({1, done, *(epoch for epoch in (2, 5, 15, 50, 200) if 1.5 * epoch <= done)})
    ended = trial.state is TrialState.COMPLETED
    return [(length if ended and epoch == done else epoch, sign * best(trial.curve[:epoch])) for epoch in epochs]


def _warp(scores: np.ndarray) -> np.ndarray:
    """The logarithm of the distance to just above the best, standardised. Broken trials score as the worst."""
    finite = scores[np.isfinite(scores)]
    if not len(finite):
        return np.full(len(scores), -1.0)
    gaps = finite.max() - np.maximum(scores, finite.min())
    behind = np.sort(gaps[gaps > 0])
    # The scale grows finer as good scores accumulate.
    typical = behind[min(len(behind) // 2, _RIVALS)] if len(behind) else 1.0
    gaps = np.where(np.isfinite(scores), gaps, max(gaps.max(), 3 * typical))
    stretched = -np.log(np.minimum(gaps / typical, 30) + _HEADROOM)
    standard: np.ndarray = (stretched - stretched.mean()) / max(stretched.std(), 0.3)
    return standard
