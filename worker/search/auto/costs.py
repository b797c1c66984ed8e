"""Predicts how long training takes: from FLOPs at first, then from measured times.

log(seconds an epoch) = guess(x) + [1, x, guess(x)] . slopes

The guess comes from the size of the model alone. The slopes are a ridge regression of what it leaves unexplained.
"""

from collections.abc import Sequence
from statistics import median_low

import numpy as np

from cnntune.worker.search.auto.encoding import BATCH, FLOPS, SIZES, WEIGHTS
from cnntune.worker.search.policy import TrialSnapshot

_SHORTEST_SECONDS = 1e-6
"""Keeps the logarithm of a measured time finite."""
# First guesses at a step's overhead and at one weight's update, in the forward FLOPs that take as long.
_FLOPS_A_STEP = 6e7
_FLOPS_A_WEIGHT = 80
_WORK_A_SECOND = 3e10
"""About what one core gets through in training, counted over all of a data set's samples."""
_WORK_POWER = 0.85
"""Time grows more slowly than work, since larger models use the device better."""
# The ridge penalties. The level is this machine's speed, and is left free. The guess already allows for the sizes.
_LEVEL_PENALTY = 1e-6
_PARAMETER_PENALTY = 0.5
_SIZE_PENALTY = 2.0
_UNMEASURED_START_SECONDS = 1.0
_RESUME_SHARE = 0.15
"""What resuming a trial is taken to cost, as a share of starting one."""


class Costs:
    """The seconds that it takes to start a trial, to resume one, and to train any point for an epoch."""

    def __init__(self, trials: Sequence[TrialSnapshot], rows: np.ndarray, typical: np.ndarray) -> None:
        self._typical = typical
        seconds = np.array([_seconds_an_epoch(trial) for trial in trials])
        self.measured = np.maximum(seconds, _SHORTEST_SECONDS)
        """Each trial's seconds an epoch. NaN until it has had an epoch."""
        timed = ~np.isnan(self.measured)
        self.is_timed = bool(timed.any())
        self._slopes = self._regress(rows[timed], self.measured[timed])
        setups = [trial.setup_seconds for trial in trials if trial.curve]
        # The lower median, since a worker's first trial also pays for warming up.
        self.start_seconds = median_low(setups or [_UNMEASURED_START_SECONDS])
        self.resume_seconds = _RESUME_SHARE * self.start_seconds

    def per_epoch(self, rows: np.ndarray) -> np.ndarray:
        """The predicted seconds an epoch. Until `is_timed`, they are only relative to each other."""
        return np.asarray(np.exp(self._guess(rows) + self._terms(rows) @ self._slopes))

    def rough_seconds(self, rows: np.ndarray, samples: int) -> np.ndarray:
        """The seconds that an epoch would take on one core, from the sizes of the model and the data set alone."""
        return np.asarray(samples * self._work(rows) / _WORK_A_SECOND)

    def _regress(self, rows: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        terms = self._terms(rows)
        penalties = np.concatenate(
            [[_LEVEL_PENALTY], np.full(rows.shape[1] - SIZES, _PARAMETER_PENALTY), np.full(SIZES + 1, _SIZE_PENALTY)]
        )
        residuals = np.log(seconds) - self._guess(rows)
        return np.asarray(np.linalg.solve(terms.T @ terms + np.diag(penalties), terms.T @ residuals))

    def _guess(self, rows: np.ndarray) -> np.ndarray:
        """The log time, up to a constant."""
        return np.asarray(_WORK_POWER * (np.log(self._work(rows)) - self._typical[FLOPS]))

    def _work(self, rows: np.ndarray) -> np.ndarray:
        """One sample's arithmetic and its share of each step's fixed costs, in FLOPs."""
        sizes = np.exp(rows[:, -SIZES:] + self._typical)
        return np.asarray(sizes[:, FLOPS] + (_FLOPS_A_STEP + _FLOPS_A_WEIGHT * sizes[:, WEIGHTS]) / sizes[:, BATCH])

    def _terms(self, rows: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(rows)), rows, self._guess(rows)])


def _seconds_an_epoch(trial: TrialSnapshot) -> float:
    if trial.curve:
        return trial.seconds / len(trial.curve)
    return np.nan
