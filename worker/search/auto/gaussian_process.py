"""A Gaussian process over learning curves.

A score is the sum of a curve that all trials share, a part that similar points share, a part that is the trial's own,
and noise. How quickly the two middle parts change along a curve is fitted, and that is how far an early epoch is
trusted. It is plain NumPy because scikit-learn's import would delay the first trial, and its fit each decision.
"""

from dataclasses import dataclass

import numpy as np

from cnntune.worker.search.auto.encoding import FLOPS, LENGTH, RECEPTIVE_FIELD, SIZES

# A curve is cut into stages. Each has its own pace, at which trials change places, and its own spread of scores.
_STAGES = 4
_KNOTS = np.arange(_STAGES) / _STAGES
# The settings are logarithms: these, then one length scale for each column.
_SHARED, _TREND, _OWN, _NOISE, _OWN_PACE = range(5)
_PACES, _SPREADS, _SCALES = slice(5, 5 + _STAGES), slice(5 + _STAGES, 5 + 2 * _STAGES), slice(5 + 2 * _STAGES, None)
# The prior's values, on the scale of standardised scores.
_USUAL = (0.6, 0.5, 0.08, 0.02, 1.0, *(1.5, 1.0, 1.0, 1.0), *(0.7, 0.8, 0.9, 1.0))
_SCALE = 1.1
_CURVATURE = 4.0
_GAIN_FROM_SIZE = 0.4
_GAIN_FROM_RECEPTIVE_FIELD = 0.7
_GAIN_FROM_TRAINING = 3.5
_GAIN_FROM_LENGTH = 1.0
_PRIOR_PRECISION = 2.0
_SIZE_SCALES = np.array([2.5, 6.0, 10.0, 8.0, 3.0])


@dataclass(frozen=True)
class Observations:
    """Places on learning curves."""

    rows: np.ndarray
    """One for each trial."""
    trial: np.ndarray
    """For each observation, an index into `rows`."""
    progress: np.ndarray
    """For each observation: 0 after the first epoch, 1 at full length."""


@dataclass(frozen=True)
class CurveForecast:
    """For each candidate, at several places on its curve."""

    mean: np.ndarray
    variance: np.ndarray
    with_last: np.ndarray
    """The covariance of each place with the last one."""


class Prior:
    """For most networks the learning rate matters most, extremes are worse, and size, view and training help."""

    def __init__(self, names: list[str]) -> None:
        is_rate = np.array([name.rpartition(".")[2] in ("learning_rate", "lr") for name in names], bool)
        self.width = np.sqrt(max(len(names), 2) / 8)
        """Distances grow like this with the number of columns."""
        self.scales = np.concatenate([np.where(is_rate, 0.4, _SCALE * self.width), _SIZE_SCALES])
        self.settings = np.log([*_USUAL, *self.scales])
        self.lowest = self.settings - 3
        # No two trainings of a point are alike, however smooth the scores have looked so far.
        self.lowest[_OWN] = self.settings[_OWN] - 0.7
        self._bowl = np.concatenate([np.where(is_rate, 3.0, 0.4), np.zeros(SIZES)])

    def trends(self, rows: np.ndarray) -> np.ndarray:
        """The terms of a parabola in each parameter, and of a line in each size."""
        columns = rows[:, :-SIZES]
        return np.hstack([columns, _CURVATURE * (columns**2 - 1 / 12), rows[:, -SIZES:] / _SIZE_SCALES])

    def mean(self, rows: np.ndarray, progress: np.ndarray) -> np.ndarray:
        at_point = (
            _GAIN_FROM_SIZE * np.tanh(rows[:, FLOPS] / 2)
            + _GAIN_FROM_RECEPTIVE_FIELD * rows[:, RECEPTIVE_FIELD]
            - rows**2 @ self._bowl
        )
        mean: np.ndarray = at_point[:, None] + (_GAIN_FROM_TRAINING + _GAIN_FROM_LENGTH * rows[:, [LENGTH]]) * progress
        return mean


class GaussianProcess:
    def __init__(self, prior: Prior, settings: np.ndarray, observations: Observations, scores: np.ndarray) -> None:
        self._prior, self.settings, self._observations, self._scores = prior, settings, observations, scores
        self._values = np.exp(settings)
        pairs = np.ix_(observations.trial, observations.trial)
        self._near, self._slope, self._trend = (part[pairs] for part in self._between(observations.rows))
        self._clock, self._spread = self._stage(observations.progress)
        self._gap = np.abs(self._clock[:, None] - self._clock)
        spreads = np.outer(self._spread, self._spread)
        self._shared_fade = _fade(self._gap) * spreads
        self._shared = (self._near + self._trend) * self._shared_fade
        is_same = observations.trial[:, None] == observations.trial
        self._own = self._values[_OWN] * is_same * _fade(self._gap * self._values[_OWN_PACE]) * spreads
        covariance = self._shared + self._own + _common(observations.progress[:, None], observations.progress)
        self._inverse = np.linalg.inv(covariance + self._noise * np.eye(len(scores)))
        self._weights = self._inverse @ (
            scores - prior.mean(observations.rows[observations.trial], observations.progress[:, None])[:, 0]
        )

    def gradient(self) -> np.ndarray:
        """Of the log likelihood, in the settings."""
        pull = (np.outer(self._weights, self._weights) - self._inverse) / 2
        faded = pull * self._shared_fade
        along = faded * self._slope
        x = self._observations.rows[self._observations.trial] / self._values[_SCALES]
        shared, own = pull * self._shared, pull * self._own
        own_by_gap = own * _fade_slope(self._gap * self._values[_OWN_PACE]) * self._values[_OWN_PACE]
        by_gap = (shared * _fade_slope(self._gap) + own_by_gap) * np.sign(self._clock[:, None] - self._clock)
        return np.array(
            [
                np.vdot(faded, self._near),
                np.vdot(faded, self._trend),
                own.sum(),
                np.trace(pull) * self._values[_NOISE],
                np.vdot(own_by_gap, self._gap),
                *2 * by_gap.sum(axis=1) @ _passed(self._observations.progress) * self._values[_PACES],
                *2 * (shared + own).sum(axis=1) @ _nearness(self._observations.progress),
                *2 * (along.sum(axis=1) @ x**2 - (x * (along @ x)).sum(axis=0)),
            ]
        )

    def refined(self) -> np.ndarray:
        """The settings, one bounded step closer to the most probable ones."""
        gradient = self.gradient() - (self.settings - self._prior.settings) * _PRIOR_PRECISION
        step = 0.3 * gradient / (np.abs(gradient) + 2)
        step[_SPREADS] /= 2
        settings: np.ndarray = np.maximum(self.settings + step, self._prior.lowest)
        return settings

    def forecast(self, rows: np.ndarray, trial: np.ndarray, progress: np.ndarray) -> CurveForecast:
        """`progress` has a line for each of `rows`. `trial` says which of the observed trials it is, or -1."""
        observations, own, own_pace = self._observations, self._values[_OWN], self._values[_OWN_PACE]
        near, _, trend = self._between(rows)
        # Candidates share few places, so each fade is worked out once.
        places, place = np.unique(progress, return_inverse=True)
        clock, spread = self._stage(places)
        gap, spreads = np.abs(clock[:, None] - self._clock), np.outer(spread, self._spread)
        cross = (near + trend)[:, None, observations.trial] * (_fade(gap) * spreads)[place]
        cross += _common(places[:, None], observations.progress)[place]
        known = trial >= 0
        cross[known] += (
            own * (trial[known, None, None] == observations.trial) * (_fade(gap * own_pace) * spreads)[place[known]]
        )
        solved = (cross.reshape(progress.size, -1) @ self._inverse).reshape(cross.shape)

        shared = self._values[_SHARED] + self._values[_TREND] * (self._prior.trends(rows) ** 2).sum(axis=1)[:, None]
        clock, spread = clock[place], spread[place]
        gap = np.abs(clock - clock[:, -1:])
        variance = (shared + own) * spread**2 + _common(progress, progress) - np.einsum("cpm,cpm->cp", solved, cross)
        with_last = (shared * _fade(gap) + own * _fade(gap * own_pace)) * spread * spread[:, -1:]
        with_last += _common(progress, progress[:, -1:]) - np.einsum("cpm,cm->cp", solved, cross[:, -1])
        mean = self._prior.mean(rows, progress) + cross @ self._weights
        return CurveForecast(mean, np.maximum(variance, 0) + self._noise, with_last)

    def _stage(self, progress: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The time on a clock that runs at each stage's pace, and the spread of scores there."""
        return _passed(progress) @ self._values[_PACES], np.exp(_nearness(progress) @ self.settings[_SPREADS])

    @property
    def _noise(self) -> float:
        return float(self._values[_NOISE]) + 1e-4

    def _between(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """With each observed trial: the Matérn 5/2 term, its slope in the length scales, and the trend term."""
        a, b = rows / self._values[_SCALES], self._observations.rows / self._values[_SCALES]
        distance = np.sqrt(5 * np.maximum((a**2).sum(axis=1)[:, None] + (b**2).sum(axis=1) - 2 * a @ b.T, 0))
        decay = self._values[_SHARED] * np.exp(-distance)
        trend = self._values[_TREND] * self._prior.trends(rows) @ self._prior.trends(self._observations.rows).T
        return (1 + distance + distance**2 / 3) * decay, 5 / 3 * (1 + distance) * decay, trend


def _passed(progress: np.ndarray) -> np.ndarray:
    passed: np.ndarray = np.clip(progress[:, None] - _KNOTS, 0, 1 / _STAGES)
    return passed


def _nearness(progress: np.ndarray) -> np.ndarray:
    nearness: np.ndarray = np.maximum(1 - _STAGES * np.abs(progress[:, None] - _KNOTS), 0)
    return nearness


def _fade(gap: np.ndarray) -> np.ndarray:
    fade: np.ndarray = (1 + gap) * np.exp(-gap)
    return fade


def _fade_slope(gap: np.ndarray) -> np.ndarray:
    """The derivative of the fade's logarithm."""
    slope: np.ndarray = -gap / (1 + gap)
    return slope


def _common(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The curve that all trials share: an unknown level and slope, and some bends."""
    covariance: np.ndarray = 3 + a * b - 0.3 * np.abs(a - b)
    return covariance
