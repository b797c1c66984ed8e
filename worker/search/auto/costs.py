"""Predicts how long training takes: from FLOPs at first, then from measured times."""

from collections.abc import Sequence

import numpy as np

from cnntune.worker.search.auto.encoding import BATCH, FLOPS, SIZES, WEIGHTS
from cnntune.worker.search.policy import TrialSnapshot

_SHORTEST = 1e-6
# First guesses at a step's overhead and at one weight's update, in the forward FLOPs that take as long.
_FLOPS_A_STEP = 6e7
_FLOPS_A_WEIGHT = 80


class Costs:
    def __init__(
        self, trials: Sequence[TrialSnapshot], rows: np.ndarray, typical: np.ndarray, glance_cost: float
    ) -> None:
        self._typical = typical
        self.measured = np.array([_seconds_an_epoch(trial, glance_cost) for trial in trials])
        """Seconds an epoch, for each trial that has had one or a glance."""
        self.measured = np.maximum(self.measured, _SHORTEST)
        timed = ~np.isnan(self.measured)
        terms = self._terms(rows[timed])
        ridge = np.concatenate([[1e-6], np.full(rows.shape[1] - SIZES, 0.5), np.full(SIZES + 1, 2.0)])
        surprise = np.log(self.measured[timed]) - self._expected(rows[timed])
        self._slopes = np.linalg.solve(terms.T @ terms + np.diag(ridge), terms.T @ surprise)
        self.is_timed = bool(timed.any())
        # The lower median, since a worker's first trial also pays for warming up.
        setups = sorted(trial.setup_seconds for trial in trials if trial.curve or trial.glance)
        self.start = setups[(len(setups) - 1) // 2] if setups else 1.0
        self.resume = 0.15 * self.start

    def per_epoch(self, rows: np.ndarray) -> np.ndarray:
        seconds: np.ndarray = np.exp(self._expected(rows) + self._terms(rows) @ self._slopes)
        return seconds

    def _expected(self, rows: np.ndarray) -> np.ndarray:
        """The logarithm of the work for one sample: its arithmetic, and its share of each step's fixed costs."""
        sizes = np.exp(rows[:, -SIZES:] + self._typical)
        work = sizes[:, FLOPS] + (_FLOPS_A_STEP + _FLOPS_A_WEIGHT * sizes[:, WEIGHTS]) / sizes[:, BATCH]
        # Larger models use the device better.
        logs: np.ndarray = 0.85 * (np.log(work) - self._typical[FLOPS])
        return logs

    def _terms(self, rows: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(rows)), rows, self._expected(rows)])


def _seconds_an_epoch(trial: TrialSnapshot, glance_cost: float) -> float:
    if trial.curve:
        return trial.seconds / len(trial.curve)
    return trial.glance.seconds / glance_cost if trial.glance else np.nan
