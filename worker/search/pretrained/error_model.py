"""Predicts any model's error from the trials so far.

w   the size of each of the prior's effects on this data: Gaussian, and updated by the trials
t   a backbone's terms, so that t @ w is the logarithm of its error alone
y   a model's log error: the soft minimum of t @ w over its backbones, plus a part that is its own

y is nearly linear in w, so a few Gauss-Newton steps give w's posterior.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnntune.spec.noise import DISAGREEMENT
from cnntune.spec.plan import SearchPlan
from cnntune.worker.search.pretrained import prior
from cnntune.worker.search.pretrained.candidates import Candidate, SplitSizes

_STEPS = 4
_USUAL_ERROR, _FEWEST_OUTPUTS = 0.2, 5
_SOLVED_LUCK, _TRAINED_LUCK = 0.015, 0.08
"""The deviation of the part that the effects do not explain."""


class ObservedError(NamedTuple):
    candidate: Candidate
    log_error: float


class ErrorForecast(NamedTuple):
    """The covariance of two models is the dot product of their `loadings`. Each one's `luck` is independent."""

    mean: np.ndarray
    loadings: np.ndarray
    luck: np.ndarray
    noise: np.ndarray
    """The deviation that scoring on the validation samples adds."""


class ErrorModel:
    def __init__(
        self,
        outcomes: Sequence[ObservedError],
        pending: Sequence[Candidate],
        samples: float,
        tuning: dict[str, float],
        *,
        is_share: bool,
    ) -> None:
        """`pending` trials are taken to turn out as expected. `tuning` has the effects expected of fine-tuning."""
        self._samples, self._is_share = samples, is_share
        beliefs = prior.EFFECTS | {name: prior.EFFECTS[name]._replace(mean=mean) for name, mean in tuning.items()}
        expected, deviations = np.array(list(beliefs.values())).T
        self.effects, self._root = expected, np.diag(deviations)
        self._own: dict[Candidate, float] = {}
        if not outcomes:
            return
        known = [outcome.candidate for outcome in outcomes]
        errors = np.array([outcome.log_error for outcome in outcomes])
        variances = _luck(known) ** 2 + self._noise(errors) ** 2
        for _ in range(_STEPS):
            fitted, slopes = self._linearised(known)
            precision = np.diag(deviations**-2) + (slopes.T / variances) @ slopes
            surprise = errors - fitted + slopes @ (self.effects - expected)
            self.effects = expected + np.linalg.solve(precision, slopes.T @ (surprise / variances))
        luck = (errors - self._linearised(known)[0]) * _luck(known) ** 2 / variances
        self._own = dict(zip(known, luck.tolist(), strict=True))
        if pending:
            fitted, slopes = self._linearised(pending)
            precision += (slopes.T / (_luck(pending) ** 2 + self._noise(fitted) ** 2)) @ slopes
        self._root = np.linalg.cholesky(np.linalg.inv(precision))

    def of(self, candidates: Sequence[Candidate]) -> ErrorForecast:
        mean, slopes = self._linearised(candidates)
        mean += [self._own.get(each, 0.0) for each in candidates]
        return ErrorForecast(mean, slopes @ self._root, _luck(candidates), self._noise(mean))

    def _linearised(self, candidates: Sequence[Candidate]) -> tuple[np.ndarray, np.ndarray]:
        """Each candidate's y, and its derivatives by w."""
        terms = np.concatenate([each.terms for each in candidates])
        counts = np.array([len(each.terms) for each in candidates])
        starts = counts.cumsum() - counts
        powers = np.exp(-prior.MIXING * (terms @ self.effects))
        totals = np.add.reduceat(powers, starts)
        slopes = np.add.reduceat(terms * (powers / totals.repeat(counts))[:, None], starts)
        return -np.log(totals) / prior.MIXING, slopes

    def _noise(self, log_errors: np.ndarray) -> np.ndarray:
        mistakes = self._samples * (np.exp(log_errors).clip(1 / self._samples, 1) if self._is_share else 0.3)
        return np.broadcast_to(np.sqrt(DISAGREEMENT / mistakes), log_errors.shape)


def expected_of_tuning(outcomes: Sequence[ObservedError], sizes: SplitSizes, plan: SearchPlan) -> dict[str, float]:
    """From how often the best solved head is wrong."""
    solved = [math.exp(outcome.log_error) for outcome in outcomes if outcome.candidate.is_solved]
    error = min(solved) if solved and plan.maximize else _USUAL_ERROR
    return prior.tuning_effects(error, sizes.train / max(plan.info.outputs, _FEWEST_OUTPUTS))


def _luck(candidates: Sequence[Candidate]) -> np.ndarray:
    return np.array([_SOLVED_LUCK if each.is_solved else _TRAINED_LUCK for each in candidates])
