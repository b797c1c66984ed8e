"""Turns points into rows of numbers, for the surrogate and the models of cost and risk.

A *position* has a number from 0 to 1 for each parameter, or NaN where the point does not use that parameter.

A *row* has a column from -0.5 to 0.5 for each ordered parameter, and a one-hot column for each value of the others. It
ends with the *sizes*: the logarithms of five numbers from the point's estimate, relative to a typical point's.
"""

import math
from collections.abc import Sequence
from random import Random

import numpy as np

from cnntune.spec.base import Params
from cnntune.spec.language.space import Parameter
from cnntune.worker.search.points import Points
from cnntune.worker.search.policy import Estimate, Problem

SIZES = 5
# The columns of the sizes, from the end of a row.
RECEPTIVE_FIELD, FLOPS, WEIGHTS, BATCH, LENGTH = range(-SIZES, 0)

_REFERENCE_POINTS = 24
"""How many random points show what is typical of the space."""
_ONE_HOT = 0.5
"""The height of a one-hot column. Two values then lie about as far apart as distant ones of an ordered parameter."""
_MOST_LEVELS = 64
"""An ordered parameter with more values is treated as continuous."""
_SIZE_PENALTY = 0.05
"""The ridge penalty of the regression of sizes on parameters."""
_AUTO_BATCH = 32
"""Stands for a batch size that the trainer chooses."""
_INFEASIBLE = Estimate(epochs=1, flops=1, parameter_count=1)


class PointEncoder:
    """Converts between the points, positions and rows of one space."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._parameters = problem.space.parameters
        self._index_of = {parameter.name: index for index, parameter in enumerate(self._parameters)}
        self._levels = [_levels(parameter) for parameter in self._parameters]
        self.parameter_count = len(self._parameters)
        self.names = [parameter.name for parameter in self._parameters for _ in range(_column_count(parameter))]
        """The parameter behind each column, sizes aside."""
        sample = Points(problem).sample(Random(problem.seed), _REFERENCE_POINTS)
        self.resumable = all(estimate.resumable for estimate in map(problem.estimate, sample) if estimate)
        """Whether trials in this space can be paused."""
        self.typical = np.zeros(SIZES)
        """The median of each log size."""
        if sample:
            self.typical = np.median(self._log_sizes(sample), axis=0)
        self.reference = self.rows(sample)
        """The rows of a few random feasible points."""

    def positions(self, points: Sequence[Params]) -> np.ndarray:
        units = [[_unit(parameter, point) for parameter in self._parameters] for point in points]
        return np.array(units).reshape(len(points), len(self._parameters))

    def point(self, position: np.ndarray) -> Params:
        units = position.tolist()
        return self._problem.space.point(lambda parameter: parameter.from_unit(units[self._index_of[parameter.name]]))

    def rows(self, points: Sequence[Params]) -> np.ndarray:
        return np.hstack([self._columns(self.positions(points)), self._log_sizes(points) - self.typical])

    def rough_rows(self, positions: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Rows for many positions at once, with sizes regressed from the `known` rows instead of estimated."""
        columns = self._columns(self._snap(positions))
        known = np.vstack([self.reference, known])
        centre = known.mean(axis=0)
        x, y = np.hsplit(known - centre, [len(self.names)])
        slopes = np.linalg.solve(x.T @ x + _SIZE_PENALTY * np.eye(len(self.names)), x.T @ y)
        sizes = (columns - centre[:-SIZES]) @ slopes + centre[-SIZES:]
        known_sizes = known[:, -SIZES:]
        return np.hstack([columns, np.clip(sizes, known_sizes.min(axis=0), known_sizes.max(axis=0))])

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        """Each row's full length, in epochs."""
        epochs = np.exp(rows[:, LENGTH] + self.typical[LENGTH])
        return np.asarray(np.maximum(np.rint(epochs), 1))

    def _log_sizes(self, points: Sequence[Params]) -> np.ndarray:
        sizes = [_sizes(self._problem.estimate(params) or _INFEASIBLE) for params in points]
        return np.asarray(np.log(np.maximum(np.array(sizes, float).reshape(-1, SIZES), 1)))

    def _columns(self, positions: np.ndarray) -> np.ndarray:
        """Rows without their sizes. An unused parameter's columns are 0."""
        columns = [np.empty((len(positions), 0))]
        for units, parameter in zip(positions.T, self._parameters, strict=True):
            if parameter.ordered:
                columns.append(np.where(np.isnan(units), 0, units - 0.5)[:, None])
            else:
                count = _column_count(parameter)
                is_chosen = np.floor(units * count)[:, None] == np.arange(count)
                columns.append(np.where(is_chosen, _ONE_HOT, 0))
        return np.hstack(columns)

    def _snap(self, positions: np.ndarray) -> np.ndarray:
        """Moves positions to those of real points: what `positions(point(...))` would give, for all at once."""
        snapped = positions.copy()
        for index, (parameter, levels) in enumerate(zip(self._parameters, self._levels, strict=True)):
            if levels is not None:
                midpoints = (levels[1:] + levels[:-1]) / 2
                snapped[:, index] = levels[np.searchsorted(midpoints, positions[:, index])]
            snapped[~self._is_active(parameter, snapped), index] = math.nan
        return snapped

    def _is_active(self, parameter: Parameter, positions: np.ndarray) -> np.ndarray:
        """`Parameter.is_active` for each position, in which the earlier parameters are snapped already."""
        active = np.zeros(len(positions), bool)
        for condition in parameter.when:
            holds = np.ones(len(positions), bool)
            for name, values in condition.items():
                index = self._index_of[name]
                other = self._parameters[index]
                allowed = [other.to_unit(value) for value in values if other.allows(value)]
                holds &= (positions[:, index, None] == allowed).any(axis=1)
            active |= holds
        return active


def _unit(parameter: Parameter, point: Params) -> float:
    if parameter.name not in point:
        return math.nan
    return parameter.to_unit(point[parameter.name])


def _sizes(estimate: Estimate) -> tuple[float, ...]:
    # In per cent, since sizes below 1 are raised to 1 before their logarithm is taken.
    receptive_field = 100 * estimate.receptive_share
    batch_size = estimate.batch_size or _AUTO_BATCH
    return receptive_field, estimate.flops, estimate.parameter_count, batch_size, estimate.epochs


def _column_count(parameter: Parameter) -> int:
    if parameter.ordered:
        return 1
    return parameter.count or 1


def _levels(parameter: Parameter) -> np.ndarray | None:
    """The position of each of a parameter's values, or None if it is treated as continuous."""
    if parameter.count is None or (parameter.ordered and parameter.count > _MOST_LEVELS):
        return None
    return np.array([parameter.to_unit(parameter.value_at(index)) for index in range(parameter.count)])
