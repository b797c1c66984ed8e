"""What the Gaussian process believes before it has seen a score. `gaussian_process.py` gives the notation.

For most networks the learning rate matters most, the ends of a range are worse than its middle, and size, a wide
receptive field and training all help. The numbers are judgements, on the scale of standardised scores.
"""

import numpy as np

from cnntune.worker.search.auto.encoding import FLOPS, LENGTH, RECEPTIVE_FIELD, SIZES

STAGES = 4
"""A curve's progress is cut into so many equal stages, each with its own pace and spread."""

# Where each of the kernel's parameters stands in theta.
MATERN_VARIANCE, TREND_VARIANCE, OWN_VARIANCE, NOISE_VARIANCE, OWN_PACE = range(5)
PACES = slice(OWN_PACE + 1, OWN_PACE + 1 + STAGES)
SPREADS = slice(PACES.stop, PACES.stop + STAGES)
LENGTH_SCALES = slice(SPREADS.stop, None)

# The most probable value of each, from which the fit starts.
_USUAL_MATERN_VARIANCE = 0.6
"""The part of a score that nearby points share."""
_USUAL_TREND_VARIANCE = 0.5
"""The part that follows a parabola in each parameter, across the whole space."""
_USUAL_OWN_VARIANCE = 0.08
"""The part that is one trial's own, such as the luck of its first weights."""
_USUAL_NOISE_VARIANCE = 0.02
"""The part that is new at each epoch."""
_USUAL_OWN_PACE = 1.0
"""A trial's own part changes along its curve as fast as the shared parts do."""
_USUAL_PACES = (1.5, 1.0, 1.0, 1.0)
"""How fast trials change places in each stage: fastest in the first."""
_USUAL_SPREADS = (0.7, 0.8, 0.9, 1.0)
"""How far trials lie apart at the start of each stage, relative to the end of their curves."""

# Length scales. The shorter one is, the more its column matters.
_RATE_LENGTH_SCALE = 0.4
_PARAMETER_LENGTH_SCALE = 1.1
_USUAL_COLUMNS = 8
"""The number of columns for which `_PARAMETER_LENGTH_SCALE` holds. With more, each matters less."""
_SIZE_LENGTH_SCALES = np.array([2.5, 6.0, 10.0, 8.0, 3.0])
"""For the logarithms of the receptive field, the FLOPs, the weights, the batch size and the length."""

THETA_PRECISION = 2.0
"""The inverse variance of each entry of theta about its usual value. More makes the fit follow the scores less."""
_DEEPEST_FALL = 3
"""How far below its usual value an entry of theta may be fitted."""
_DEEPEST_OWN_FALL = 0.7
"""Less for a trial's own part: no two trainings of a point are alike, however smooth the scores have looked."""

# The mean.
_GAIN_FROM_SIZE = 0.4
"""The most that a model gains from having more FLOPs than a typical one."""
_GAIN_FROM_RECEPTIVE_FIELD = 0.7
_GAIN_FROM_TRAINING = 3.5
"""From the lowest fidelity to the full length."""
_GAIN_FROM_LENGTH = 1.0
"""What training gains on top, for each factor of e by which the full length exceeds a typical one."""
_RATE_CURVATURE = 3.0
"""How steeply the score falls on either side of the middle of the learning rate's range."""
_PARAMETER_CURVATURE = 0.4

_SQUARE_WEIGHT = 4.0
"""Scales the trend's squared terms, which would otherwise vary far less than its linear ones."""
_MEAN_SQUARE = 1 / 12
"""Of a column that is uniform from -0.5 to 0.5. Taking it off centres the squared terms."""


class Prior:
    """The mean function, and the usual values and lower bounds of the kernel's parameters, for one space."""

    def __init__(self, names: list[str]) -> None:
        """`names` has the parameter behind each column of a row, sizes aside."""
        is_rate = np.array([name.rpartition(".")[2] in ("learning_rate", "lr") for name in names], bool)
        self.distance_unit = np.sqrt(max(len(names), 2) / _USUAL_COLUMNS)
        """The distance between random rows grows in proportion to this, as columns are added."""
        parameter_scales = np.where(is_rate, _RATE_LENGTH_SCALE, _PARAMETER_LENGTH_SCALE * self.distance_unit)
        self.length_scales = np.concatenate([parameter_scales, _SIZE_LENGTH_SCALES])
        self.theta = np.log(
            [
                _USUAL_MATERN_VARIANCE,
                _USUAL_TREND_VARIANCE,
                _USUAL_OWN_VARIANCE,
                _USUAL_NOISE_VARIANCE,
                _USUAL_OWN_PACE,
                *_USUAL_PACES,
                *_USUAL_SPREADS,
                *self.length_scales,
            ]
        )
        self.lowest_theta = self.theta - _DEEPEST_FALL
        self.lowest_theta[OWN_VARIANCE] = self.theta[OWN_VARIANCE] - _DEEPEST_OWN_FALL
        self._curvatures = np.concatenate([np.where(is_rate, _RATE_CURVATURE, _PARAMETER_CURVATURE), np.zeros(SIZES)])

    def trend_terms(self, rows: np.ndarray) -> np.ndarray:
        """phi: the terms of a parabola in each parameter, and of a line in each size."""
        parameters, sizes = rows[:, :-SIZES], rows[:, -SIZES:]
        squares = _SQUARE_WEIGHT * (parameters**2 - _MEAN_SQUARE)
        return np.hstack([parameters, squares, sizes / _SIZE_LENGTH_SCALES])

    def mean(self, rows: np.ndarray, progress: np.ndarray) -> np.ndarray:
        """m: the expected score of each row, at each progress in its line of `progress`."""
        at_lowest_fidelity = (
            _GAIN_FROM_SIZE * np.tanh(rows[:, FLOPS] / 2)
            + _GAIN_FROM_RECEPTIVE_FIELD * rows[:, RECEPTIVE_FIELD]
            - rows**2 @ self._curvatures
        )
        rise = _GAIN_FROM_TRAINING + _GAIN_FROM_LENGTH * rows[:, [LENGTH]]
        return np.asarray(at_lowest_fidelity[:, None] + rise * progress)
