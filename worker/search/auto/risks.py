"""Predicts which points will diverge, fail or run out of memory."""

from collections.abc import Sequence

import numpy as np

from cnntune.spec.states import TrialState
from cnntune.worker.search.auto.encoding import BATCH, FLOPS, WEIGHTS
from cnntune.worker.search.policy import TrialSnapshot

_MOST_TRIALS = 300
"""Only the last so many trials are fitted, which bounds the time of a decision."""
_NEWTON_STEPS = 5
_PENALTY = 0.1
"""The ridge penalty. It keeps the slopes finite where a plane divides the broken trials from the others."""
_CHANCE_IF_TOO_LARGE = 1e-6
"""Above 0, so that such points are still ranked if no other is left."""


class Risks:
    """A logistic regression of which trials broke, and a record of the sizes that ran out of memory."""

    def __init__(self, trials: Sequence[TrialSnapshot], rows: np.ndarray, relevance: np.ndarray) -> None:
        """`relevance` says how much each column of the rows is expected to matter."""
        self._relevance = relevance
        self._too_large = _memory_demands(rows[[trial.state is TrialState.OUT_OF_MEMORY for trial in trials]])
        self.has_run_out_of_memory = len(self._too_large) > 0
        known = [index for index, trial in enumerate(trials) if trial.curve or trial.state.broken][-_MOST_TRIALS:]
        broken = np.array([trials[index].state.broken for index in known], float)
        self._slopes = None
        if broken.any():
            self._slopes = _logistic_regression(self._terms(rows[known]), broken)

    def chance_of_success(self, rows: np.ndarray) -> np.ndarray:
        chance = np.ones(len(rows))
        if self._slopes is not None:
            chance = _logistic(-self._terms(rows) @ self._slopes)
        return np.where(self.would_not_fit(rows), _CHANCE_IF_TOO_LARGE, chance)

    def would_not_fit(self, rows: np.ndarray) -> np.ndarray:
        """For each row, whether it demands at least as much in every way as some trial that ran out of memory."""
        is_as_large = np.all(_memory_demands(rows)[:, None] >= self._too_large, axis=2)
        return np.asarray(np.any(is_as_large, axis=1))

    def _terms(self, rows: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(rows)), rows * self._relevance])


def _memory_demands(rows: np.ndarray) -> np.ndarray:
    """The logarithms of what takes memory: the weights, and the work in one batch."""
    return np.column_stack([rows[:, WEIGHTS], rows[:, FLOPS] + rows[:, BATCH]])


def _logistic_regression(terms: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """The slopes, by Newton's method."""
    slopes = np.zeros(terms.shape[1])
    for _ in range(_NEWTON_STEPS):
        chance = _logistic(terms @ slopes)
        gradient = terms.T @ (outcomes - chance) - _PENALTY * slopes
        hessian = (terms.T * chance * (1 - chance)) @ terms + _PENALTY * np.eye(len(slopes))
        slopes += np.linalg.solve(hessian, gradient)
    return slopes


def _logistic(x: np.ndarray) -> np.ndarray:
    """1 / (1 + exp(-x)), in a form that cannot overflow."""
    return np.asarray((1 + np.tanh(x / 2)) / 2)
