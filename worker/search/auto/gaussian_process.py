"""A Gaussian process over learning curves: the score of a point x at a progress p.

x  a point's row (`encoding.py`)        p  its progress, from 0 at the lowest fidelity to 1 at full length
n  observations        c  candidates        q  progresses at which each candidate is forecast

score(x, p) = m(x, p) + a curve that all trials share + a part that similar points share + the trial's own part + noise

k((x, p), (x', p')) = common(p, p')
                    + s(p) s(p') (v_matern M52(|x - x'| / L) + v_trend phi(x) . phi(x')) M32(|u(p) - u(p')|)
                    + s(p) s(p') v_own M32(r |u(p) - u(p')|)        for the same trial only
                    + v_noise                                       for the same observation only

m, phi    the prior's mean and its trend terms (`prior.py`)
M32, M52  the Matérn kernels of smoothness 3/2 and 5/2
L         a length scale for each column of x
u(p)      warped time, which runs at its own *pace* in each stage of a curve. Where the pace is high, trials change
          places quickly, so the fitted paces say how far an early epoch is trusted
r         the pace of a trial's own part, relative to u
s(p)      the *spread*: how far trials lie apart at p
theta     the logarithms of the four variances v, of r, of the stages' paces and spreads, and of L

K  n x n  k between the observations        alpha  n  K^-1 (scores - m)
A forecast has the mean m + k* alpha and the covariance k** - k* K^-1 k*', with k* between it and the observations.
theta is fitted by gradient ascent on its posterior: d log likelihood = sum((alpha alpha' - K^-1) / 2 * dK).

It is plain NumPy because scikit-learn's import would delay the first trial, and its fit each decision.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnntune.worker.search.auto.prior import (
    LENGTH_SCALES,
    MATERN_VARIANCE,
    NOISE_VARIANCE,
    OWN_PACE,
    OWN_VARIANCE,
    PACES,
    SPREADS,
    STAGES,
    THETA_PRECISION,
    TREND_VARIANCE,
    Prior,
)

UNOBSERVED = -1
"""In place of a trial's index, for a point that is none of the observed trials."""

_STAGE_STARTS = np.arange(STAGES) / STAGES
_JITTER = 1e-4
"""Added to the noise, so that K stays invertible."""
_LONGEST_STEP = 0.3
"""The most that an entry of theta changes in one step of the fit."""
_HALF_STEP_GRADIENT = 2
"""The gradient at which a step is half of the longest."""
# The common curve has an unknown level, an unknown slope of variance 1, and bends like those of a random walk.
_COMMON_LEVEL_VARIANCE = 3
_COMMON_BEND_VARIANCE = 0.3


@dataclass(frozen=True)
class Observations:
    """The places on learning curves at which scores were observed."""

    rows: np.ndarray
    """One for each trial."""
    trial: np.ndarray
    """For each observation, an index into `rows`."""
    progress: np.ndarray
    """For each observation, its p."""


@dataclass(frozen=True)
class CurveForecast:
    """The posterior of each candidate's score at several progresses. Each array is c x q."""

    mean: np.ndarray
    variance: np.ndarray
    covariance_with_last: np.ndarray
    """Between the score at each progress and the score at the last one."""


class _PointKernels(NamedTuple):
    """The factors of k that depend on x alone, between some rows and the observed trials."""

    matern: np.ndarray
    matern_slope: np.ndarray
    """Times a column's squared scaled difference, it is the derivative of `matern` in that column's log L."""
    trend: np.ndarray


class GaussianProcess:
    """The posterior, given theta and the scores at some observations."""

    def __init__(self, prior: Prior, theta: np.ndarray, observations: Observations, scores: np.ndarray) -> None:
        self.theta = theta
        self._prior = prior
        self._observations = observations
        self._parameters = np.exp(theta)
        self._noise = float(self._parameters[NOISE_VARIANCE]) + _JITTER
        trial, progress = observations.trial, observations.progress

        # The parts of K, each n x n, are kept for `gradient`.
        pairs = np.ix_(trial, trial)
        self._kernels = _PointKernels(*(part[pairs] for part in self._point_kernels(observations.rows)))
        self._time = self._time_at(progress)
        self._spread = self._spread_at(progress)
        self._time_gap = np.abs(self._time[:, None] - self._time)
        spreads = np.outer(self._spread, self._spread)
        self._along_curves = _matern32(self._time_gap) * spreads
        self._shared = (self._kernels.matern + self._kernels.trend) * self._along_curves
        own_variance = np.where(trial[:, None] == trial, self._parameters[OWN_VARIANCE], 0)
        self._own = own_variance * _matern32(self._time_gap * self._parameters[OWN_PACE]) * spreads

        covariance = self._shared + self._own + _common(progress[:, None], progress)
        self._inverse = np.linalg.inv(covariance + self._noise * np.eye(len(scores)))
        prior_mean = prior.mean(observations.rows[trial], progress[:, None])[:, 0]
        self._alpha = self._inverse @ (scores - prior_mean)

    def forecast(self, rows: np.ndarray, observed_as: np.ndarray, progress: np.ndarray) -> CurveForecast:
        """Forecasts each of `rows` at its line of `progress`.

        `observed_as` says which of the observed trials each row is, or is `UNOBSERVED`.
        """
        # Candidates have few distinct progresses, so what depends on p alone is worked out once for each.
        distinct, index = np.unique(progress, return_inverse=True)
        cross = self._cross_covariance(rows, observed_as, distinct, index)
        solved = (cross.reshape(progress.size, -1) @ self._inverse).reshape(cross.shape)

        # k**, between each candidate's own progresses.
        trend = self._parameters[TREND_VARIANCE] * (self._prior.trend_terms(rows) ** 2).sum(axis=1)[:, None]
        shared = self._parameters[MATERN_VARIANCE] + trend
        own = self._parameters[OWN_VARIANCE]
        time = self._time_at(distinct)[index]
        spread = self._spread_at(distinct)[index]
        gap = np.abs(time - time[:, -1:])
        prior_variance = (shared + own) * spread**2 + _common(progress, progress)
        with_last = shared * _matern32(gap) + own * _matern32(gap * self._parameters[OWN_PACE])
        with_last = with_last * spread * spread[:, -1:]

        variance = prior_variance - np.einsum("cqn,cqn->cq", solved, cross)
        with_last += _common(progress, progress[:, -1:]) - np.einsum("cqn,cn->cq", solved, cross[:, -1])
        mean = self._prior.mean(rows, progress) + cross @ self._alpha
        return CurveForecast(mean, np.maximum(variance, 0) + self._noise, with_last)

    def improved_theta(self) -> np.ndarray:
        """theta, one bounded step closer to its most probable value."""
        gradient = self.gradient() - (self.theta - self._prior.theta) * THETA_PRECISION
        step = _LONGEST_STEP * gradient / (np.abs(gradient) + _HALF_STEP_GRADIENT)
        # A spread enters k squared, so half the step changes k as much.
        step[SPREADS] /= 2
        return np.asarray(np.maximum(self.theta + step, self._prior.lowest_theta))

    def gradient(self) -> np.ndarray:
        """The gradient of the log likelihood in theta."""
        parameters, progress = self._parameters, self._observations.progress
        # Each `by_` array is the derivative of the log likelihood in what it names, for each pair of observations.
        by_covariance = (np.outer(self._alpha, self._alpha) - self._inverse) / 2
        by_point_kernel = by_covariance * self._along_curves
        by_log_shared = by_covariance * self._shared
        by_log_own = by_covariance * self._own
        by_own_gap = by_log_own * _matern32_log_slope(self._time_gap * parameters[OWN_PACE]) * parameters[OWN_PACE]
        by_gap = by_log_shared * _matern32_log_slope(self._time_gap) + by_own_gap
        by_time = by_gap * np.sign(self._time[:, None] - self._time)

        # Each factor of 2 is there because an observation stands in both a row and a column of K.
        gradient = np.empty(len(self.theta))
        gradient[MATERN_VARIANCE] = np.vdot(by_point_kernel, self._kernels.matern)
        gradient[TREND_VARIANCE] = np.vdot(by_point_kernel, self._kernels.trend)
        gradient[OWN_VARIANCE] = by_log_own.sum()
        gradient[NOISE_VARIANCE] = np.trace(by_covariance) * parameters[NOISE_VARIANCE]
        gradient[OWN_PACE] = np.vdot(by_own_gap, self._time_gap)
        gradient[PACES] = 2 * by_time.sum(axis=1) @ _progress_by_stage(progress) * parameters[PACES]
        gradient[SPREADS] = 2 * (by_log_shared + by_log_own).sum(axis=1) @ _stage_weights(progress)
        # The sum over pairs of weight * (x - x')², multiplied out so that it needs no array of all the differences.
        weights = by_point_kernel * self._kernels.matern_slope
        x = self._observations.rows[self._observations.trial] / parameters[LENGTH_SCALES]
        gradient[LENGTH_SCALES] = 2 * (weights.sum(axis=1) @ x**2 - (x * (weights @ x)).sum(axis=0))
        return gradient

    def _cross_covariance(
        self, rows: np.ndarray, observed_as: np.ndarray, distinct: np.ndarray, index: np.ndarray
    ) -> np.ndarray:
        """k*, of shape c x q x n, where the candidates' progresses are `distinct[index]`."""
        observations = self._observations
        kernels = self._point_kernels(rows)
        gap = np.abs(self._time_at(distinct)[:, None] - self._time)
        spreads = np.outer(self._spread_at(distinct), self._spread)
        between_points = (kernels.matern + kernels.trend)[:, None, observations.trial]
        cross = between_points * (_matern32(gap) * spreads)[index]
        cross += _common(distinct[:, None], observations.progress)[index]

        is_observed = observed_as != UNOBSERVED
        is_same_trial = observed_as[is_observed, None, None] == observations.trial
        own_variance = np.where(is_same_trial, self._parameters[OWN_VARIANCE], 0)
        own_along_curves = _matern32(gap * self._parameters[OWN_PACE]) * spreads
        cross[is_observed] += own_variance * own_along_curves[index[is_observed]]
        return np.asarray(cross)

    def _point_kernels(self, rows: np.ndarray) -> _PointKernels:
        observed = self._observations.rows
        a = rows / self._parameters[LENGTH_SCALES]
        b = observed / self._parameters[LENGTH_SCALES]
        squared_distance = (a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T
        # M52 is (1 + d + d² / 3) exp(-d), where d is sqrt(5) times the distance.
        d = np.sqrt(5 * np.maximum(squared_distance, 0))
        decay = self._parameters[MATERN_VARIANCE] * np.exp(-d)
        trend = self._parameters[TREND_VARIANCE] * self._prior.trend_terms(rows) @ self._prior.trend_terms(observed).T
        return _PointKernels(matern=(1 + d + d**2 / 3) * decay, matern_slope=5 / 3 * (1 + d) * decay, trend=trend)

    def _time_at(self, progress: np.ndarray) -> np.ndarray:
        """u(p)."""
        return np.asarray(_progress_by_stage(progress) @ self._parameters[PACES])

    def _spread_at(self, progress: np.ndarray) -> np.ndarray:
        """s(p). Its logarithm runs straight from each stage's start to the next, and to 0 at full length."""
        return np.asarray(np.exp(_stage_weights(progress) @ self.theta[SPREADS]))


def _progress_by_stage(progress: np.ndarray) -> np.ndarray:
    """For each progress, how much of it lies in each stage."""
    return np.asarray(np.clip(progress[:, None] - _STAGE_STARTS, 0, 1 / STAGES))


def _stage_weights(progress: np.ndarray) -> np.ndarray:
    """For each progress, the weights that interpolate linearly between the stages' starts."""
    return np.asarray(np.maximum(1 - STAGES * np.abs(progress[:, None] - _STAGE_STARTS), 0))


def _matern32(gap: np.ndarray) -> np.ndarray:
    return np.asarray((1 + gap) * np.exp(-gap))


def _matern32_log_slope(gap: np.ndarray) -> np.ndarray:
    """The derivative of the logarithm of M32."""
    return np.asarray(-gap / (1 + gap))


def _common(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The covariance of the curve that all trials share, between the progresses `a` and `b`."""
    return np.asarray(_COMMON_LEVEL_VARIANCE + a * b - _COMMON_BEND_VARIANCE * np.abs(a - b))
