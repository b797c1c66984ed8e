"""The surrogate: a Bayesian regression that predicts any model's log error from the trials so far.

e  effects (`prior.py`)        n  observed models        m  models that are forecast
w  e      the size of each effect on this data set. Its prior is Gaussian, with means w0 and deviations d
t  e      a backbone's terms, so that t . w is the log error of that backbone alone
f(w)      a model's log error by the effects: -log(sum(exp(-MIXING t . w))) / MIXING, a soft minimum of its backbones'
y  n      the observed log errors: f(w) + a residual of that model's own + the validation split's noise
V  n      the variances of residual and noise together
J  n x e  the derivatives of f by w

f is nearly linear in w, so a few Gauss-Newton steps give w's posterior:

P  e x e  diag(d^-2) + J' V^-1 J, its precision
w         w0 + P^-1 J' V^-1 (y - f(w) + J (w - w0)), its mean

A forecast's *loadings* (m x e) are J times the Cholesky factor of P^-1.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnntune.spec.noise import DISAGREEMENT
from cnntune.spec.plan import SearchPlan
from cnntune.worker.search.pretrained import prior
from cnntune.worker.search.pretrained.candidates import Candidate, SplitSizes

_GAUSS_NEWTON_STEPS = 4
# The standard deviation of a model's residual. Gradient descent has luck that a solved head has not.
_SOLVED_RESIDUAL = 0.015
_TRAINED_RESIDUAL = 0.08
_MISTAKES_A_SAMPLE = 0.3
"""A score that is no share is taken to be as noisy as an error rate of this much."""
_USUAL_ERROR = 0.2
"""Stands for the error rate of frozen features until one is known, and where the score is no share."""
_FEWEST_CLASSES = 5
"""Fewer outputs count as this many, when the training samples are divided among the classes."""


class ObservedError(NamedTuple):
    """A trial's model, and its log error on the validation samples."""

    candidate: Candidate
    log_error: float


class ErrorForecast(NamedTuple):
    """The posterior of some models' log errors."""

    mean: np.ndarray
    loadings: np.ndarray
    """The covariance of two models, through the effects, is the dot product of their rows."""
    residual: np.ndarray
    """The standard deviation of the part that the effects do not explain. It is independent from model to model."""
    noise: np.ndarray
    """The standard deviation that scoring on the validation samples adds."""


class ErrorModel:
    """The posterior of the effects, given the observed errors."""

    def __init__(
        self,
        observed: Sequence[ObservedError],
        pending: Sequence[Candidate],
        validation_samples: float,
        tuning: dict[str, float],
        *,
        is_proportion: bool,
    ) -> None:
        """`pending` trials are taken to turn out as expected. `tuning` replaces the prior means of those effects."""
        self._validation_samples = validation_samples
        self._is_proportion = is_proportion
        beliefs = [(tuning.get(name, belief.mean), belief.deviation) for name, belief in prior.EFFECTS.items()]
        prior_means, prior_deviations = np.array(beliefs).T
        self.effects = prior_means
        """The mean of w, in the order of `prior.EFFECTS`."""
        self._cholesky = np.diag(prior_deviations)
        self._residual_means: dict[Candidate, float] = {}
        if not observed:
            return
        precision = self._fit(observed, prior_means, prior_deviations)
        if pending:
            # A result that is as expected leaves the mean where it is, and only adds precision.
            fitted, jacobian = self._linearised(pending)
            precision += (jacobian.T / self._variances(pending, fitted)) @ jacobian
        self._cholesky = np.linalg.cholesky(np.linalg.inv(precision))

    def of(self, candidates: Sequence[Candidate]) -> ErrorForecast:
        """The forecast for these models."""
        mean, jacobian = self._linearised(candidates)
        mean += [self._residual_means.get(each, 0.0) for each in candidates]
        return ErrorForecast(mean, jacobian @ self._cholesky, _residual_deviations(candidates), self._noise(mean))

    def _fit(
        self, observed: Sequence[ObservedError], prior_means: np.ndarray, prior_deviations: np.ndarray
    ) -> np.ndarray:
        """Sets the means of w and of the observed models' residuals, and returns P."""
        models = [each.candidate for each in observed]
        errors = np.array([each.log_error for each in observed])
        variances = self._variances(models, errors)
        for _ in range(_GAUSS_NEWTON_STEPS):
            fitted, jacobian = self._linearised(models)
            precision: np.ndarray = np.diag(prior_deviations**-2) + (jacobian.T / variances) @ jacobian
            surprise = errors - fitted + jacobian @ (self.effects - prior_means)
            self.effects = prior_means + np.linalg.solve(precision, jacobian.T @ (surprise / variances))
        # What the effects leave unexplained is divided between residual and noise, in the ratio of their variances.
        fitted, _ = self._linearised(models)
        residuals = (errors - fitted) * _residual_deviations(models) ** 2 / variances
        self._residual_means = dict(zip(models, residuals.tolist(), strict=True))
        return precision

    def _linearised(self, candidates: Sequence[Candidate]) -> tuple[np.ndarray, np.ndarray]:
        """f and J of these models, at the current mean of w."""
        # All the models' backbones are stacked, and `reduceat` sums over each model's own.
        terms = np.concatenate([each.terms for each in candidates])
        counts = np.array([len(each.terms) for each in candidates])
        starts = counts.cumsum() - counts
        powers = np.exp(-prior.MIXING * (terms @ self.effects))
        totals = np.add.reduceat(powers, starts)
        softmin_weights = powers / totals.repeat(counts)
        jacobian = np.add.reduceat(terms * softmin_weights[:, None], starts)
        return -np.log(totals) / prior.MIXING, jacobian

    def _variances(self, candidates: Sequence[Candidate], log_errors: np.ndarray) -> np.ndarray:
        """V."""
        return np.asarray(_residual_deviations(candidates) ** 2 + self._noise(log_errors) ** 2)

    def _noise(self, log_errors: np.ndarray) -> np.ndarray:
        """The standard deviation of a measured log error. It falls with the root of the number of mistakes."""
        if self._is_proportion:
            error_rates = np.exp(log_errors).clip(1 / self._validation_samples, 1)
        else:
            error_rates = np.full(log_errors.shape, _MISTAKES_A_SAMPLE)
        return np.asarray(np.sqrt(DISAGREEMENT / (self._validation_samples * error_rates)))


def expected_tuning_effects(observed: Sequence[ObservedError], sizes: SplitSizes, plan: SearchPlan) -> dict[str, float]:
    """The prior means of fine-tuning's effects, which depend on how often the best solved head is wrong."""
    solved = [math.exp(each.log_error) for each in observed if each.candidate.is_solved]
    error = _USUAL_ERROR
    if solved and plan.maximize:
        error = min(solved)
    return prior.tuning_effects(error, sizes.train / max(plan.info.outputs, _FEWEST_CLASSES))


def _residual_deviations(candidates: Sequence[Candidate]) -> np.ndarray:
    return np.where([each.is_solved for each in candidates], _SOLVED_RESIDUAL, _TRAINED_RESIDUAL)
