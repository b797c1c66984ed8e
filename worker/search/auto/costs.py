"""Predicts how long training takes: from FLOPs at first, then from measured times."""

from collections.abc import Sequence

import numpy as np

from cnntune.worker.search.auto.features import BATCH, FLOPS, SIZES
from cnntune.worker.search.policy import TrialView

_SHORTEST = 1e-6


class Costs:
    def __init__(self, trials: Sequence[TrialView], rows: np.ndarray) -> None:
        self.measured = np.array([trial.seconds / len(trial.curve) if trial.curve else np.nan for trial in trials])
        """Seconds an epoch, for each trial that has had one."""
        self.measured = np.maximum(self.measured, _SHORTEST)
        timed = ~np.isnan(self.measured)
        terms = _terms(rows[timed])
        firmness = np.concatenate([[1e-3], np.full(rows.shape[1] - SIZES, 0.5), np.full(SIZES + 1, 2.0)])
        surprise = np.log(self.measured[timed]) - _expected(rows[timed])
        self._slopes = np.linalg.solve(terms.T @ terms + np.diag(firmness), terms.T @ surprise)
        self.is_timed = bool(timed.any())
        # The lower median, since a worker's first trial also pays for warming up.
        setups = sorted(trial.setup_seconds for trial in trials if trial.curve)
        self.start = setups[(len(setups) - 1) // 2] if setups else 1.0
        self.resume = 0.15 * self.start

    def per_epoch(self, rows: np.ndarray) -> np.ndarray:
        seconds: np.ndarray = np.exp(_expected(rows) + _terms(rows) @ self._slopes)
        return seconds


def _expected(rows: np.ndarray) -> np.ndarray:
    """An overhead for each step, plus the arithmetic."""
    logs: np.ndarray = np.log(0.3 * np.exp(-rows[:, BATCH]) + 0.7 * np.exp(0.8 * rows[:, FLOPS]))
    return logs


def _terms(rows: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(rows)), rows, _expected(rows)])
