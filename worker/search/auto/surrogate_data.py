"""Chooses what the surrogate learns from: a bounded number of scores, warped to set the good ones further apart."""

import math
from dataclasses import dataclass

import numpy as np

from cnntune.spec.states import TrialState
from cnntune.worker.search.auto.gaussian_process import Observations
from cnntune.worker.search.auto.history import History

WITHOUT_SCORES = -1.0
"""The warped score that stands in where there is no real one to compare with: a deviation below the mean."""

_PROGRESS_POWER = 0.3
"""Progress is linear in epoch ** -0.3, since learning curves roughly follow a power law."""
_MOST_OBSERVATIONS = 110
"""The time of a fit grows with the cube of this."""
_OBSERVED_EPOCHS = (2, 5, 15, 50, 200)
"""A curve is observed at these epochs, and at its first and its last."""
_APART_FROM_LAST = 1.5
"""An epoch within this factor of the last one would add little, and is left out."""
_GOLDEN_RATIO = 0.6180339887
"""Its multiples, modulo 1, are evenly spread however many of them are taken."""

# The warp. A gap is a score's distance from the best, and these are in units of a typical gap.
_HEADROOM = 0.35
"""Added to each gap before its logarithm is taken. Less sets the best score further apart from the others."""
_WIDEST_GAP = 30
"""Worse scores all count the same, so that one huge loss cannot flatten the others."""
_BROKEN_GAP = 3
"""The least that a broken trial lies behind."""
_TYPICAL_RANK = 14
"""The typical gap is the median one, or the one of this rank if that is smaller."""
_LEAST_DEVIATION = 0.3
"""Keeps nearly equal scores from being blown up when they are standardised."""


def progress(epoch: np.ndarray, length: np.ndarray) -> np.ndarray:
    """Maps epochs to 0 at the first and 1 at full length. Early ones lie far apart, as their scores do."""
    with np.errstate(divide="ignore", invalid="ignore"):
        share = (1 - epoch**-_PROGRESS_POWER) / (1 - length**-_PROGRESS_POWER)
        return np.where(epoch >= length, 1.0, share)


@dataclass(frozen=True)
class SurrogateData:
    """The training data of the Gaussian process."""

    chosen: list[int]
    """The history's index of the trial behind each of `observations.rows`."""
    observations: Observations
    scores: np.ndarray
    """The warped score of each observation."""


def gather(history: History, needed: list[int]) -> SurrogateData:
    """Chooses the `needed` trials first, even if they have no score, and then others until there are enough scores."""
    chosen: list[int] = []
    found: list[tuple[int, float, float]] = []
    for place, index in enumerate(dict.fromkeys([*needed, *_by_interest(history.merits)])):
        is_needed = place < len(needed)
        if not is_needed and len(found) >= _MOST_OBSERVATIONS:
            break
        observed = _curve_merits(history, index)
        if observed or is_needed:
            found += [(len(chosen), epoch, merit) for epoch, merit in observed]
            chosen.append(index)
    trial, epochs, merits = np.array(found).reshape(-1, 3).T
    trial = trial.astype(int)
    fidelities = progress(epochs, history.lengths[chosen][trial])
    return SurrogateData(chosen, Observations(history.rows[chosen], trial, fidelities), _warp(merits))


def _by_interest(merits: np.ndarray) -> list[int]:
    """Trials' indices, with repeats. They are taken in turn from the best, the newest, and an even spread over all."""
    indices = np.arange(len(merits))
    best_first = np.argsort(-merits, kind="stable")
    evenly_spread = np.argsort(indices * _GOLDEN_RATIO % 1)
    in_turn = np.column_stack([best_first, indices[::-1], evenly_spread])
    order: list[int] = in_turn[:_MOST_OBSERVATIONS].ravel().tolist()
    return order


def _curve_merits(history: History, index: int) -> list[tuple[float, float]]:
    """A few of a trial's epochs, each with the best merit up to there."""
    trial = history.trials[index]
    done = len(trial.curve)
    if not done:
        if trial.state.broken:
            return [(1, -math.inf)]
        return []
    best = max if history.sign > 0 else min
    epochs = sorted({1, done, *(epoch for epoch in _OBSERVED_EPOCHS if _APART_FROM_LAST * epoch <= done)})
    merits = [history.sign * best(trial.curve[:epoch]) for epoch in epochs]
    if trial.state is TrialState.COMPLETED:
        # Even if it stopped early, its score is final, and so counts as that of its full length.
        epochs[-1] = history.lengths[index]
    return list(zip(epochs, merits, strict=True))


def _warp(merits: np.ndarray) -> np.ndarray:
    """Minus the logarithm of the distance to just above the best, standardised. Broken trials score as the worst."""
    finite = merits[np.isfinite(merits)]
    if not len(finite):
        return np.full(len(merits), WITHOUT_SCORES)
    gaps = finite.max() - np.maximum(merits, finite.min())
    behind = np.sort(gaps[gaps > 0])
    typical = 1.0
    if len(behind):
        # The scale grows finer as good scores accumulate.
        typical = behind[min(len(behind) // 2, _TYPICAL_RANK)]
    gaps = np.where(np.isfinite(merits), gaps, max(gaps.max(), _BROKEN_GAP * typical))
    warped = -np.log(np.minimum(gaps / typical, _WIDEST_GAP) + _HEADROOM)
    return np.asarray((warped - warped.mean()) / max(warped.std(), _LEAST_DEVIATION))
