"""Predicts which points will diverge, fail or run out of memory."""

from collections.abc import Sequence

import numpy as np

from cnntune.spec.states import TrialState
from cnntune.worker.search.auto.encoding import BATCH, FLOPS, WEIGHTS
from cnntune.worker.search.policy import TrialSnapshot

_MOST_TRIALS = 300
_NEWTON_STEPS = 5


class Risks:
    """A logistic regression. `weights` says how much each column is expected to matter."""

    def __init__(self, trials: Sequence[TrialSnapshot], rows: np.ndarray, weights: np.ndarray) -> None:
        self._weights = weights
        self.too_large = _demands(rows[[trial.state is TrialState.OUT_OF_MEMORY for trial in trials]])
        known = [index for index, trial in enumerate(trials) if trial.curve or trial.state.broken][-_MOST_TRIALS:]
        broken = np.array([trials[index].state.broken for index in known], float)
        self._slopes = _regress(self._terms(rows[known]), broken) if broken.any() else None

    def chance_of_success(self, rows: np.ndarray) -> np.ndarray:
        chance = np.ones(len(rows)) if self._slopes is None else _logistic(-self._terms(rows) @ self._slopes)
        return np.where(self.would_not_fit(rows), 1e-6, chance)

    def would_not_fit(self, rows: np.ndarray) -> np.ndarray:
        """Whether each demands as much as a trial that ran out of memory."""
        return np.asarray(np.any(np.all(_demands(rows)[:, None] >= self.too_large, axis=2), axis=1))

    def _terms(self, rows: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(rows)), rows * self._weights])


def _demands(rows: np.ndarray) -> np.ndarray:
    """What takes memory: the weights, and the work in one batch."""
    return np.column_stack([rows[:, WEIGHTS], rows[:, FLOPS] + rows[:, BATCH]])


def _regress(terms: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    ridge = 0.1
    slopes = np.zeros(terms.shape[1])
    for _ in range(_NEWTON_STEPS):
        chance = _logistic(terms @ slopes)
        curvature = (terms.T * chance * (1 - chance)) @ terms + ridge * np.eye(len(slopes))
        slopes += np.linalg.solve(curvature, terms.T @ (outcomes - chance) - ridge * slopes)
    return slopes


def _logistic(x: np.ndarray) -> np.ndarray:
    chance: np.ndarray = (1 + np.tanh(x / 2)) / 2
    return chance
