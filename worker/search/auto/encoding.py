"""Turns points into rows of numbers for the models."""

import math
from collections.abc import Sequence
from random import Random

import numpy as np

from cnntune.spec.base import Params
from cnntune.spec.language.space import Parameter
from cnntune.worker.search.points import Points
from cnntune.worker.search.policy import Estimate, Problem

# The last columns of a row: the logarithms of a point's estimate, relative to a typical point's.
RECEPTIVE_FIELD, FLOPS, WEIGHTS, BATCH, LENGTH = -5, -4, -3, -2, -1
SIZES = 5
_MOST_LEVELS = 64


class PointEncoder:
    """A *position* has a number from 0 to 1 for each parameter, or NaN where it is unused.

    A *row* has a column around 0 for each ordered parameter and for each value of the others, then the sizes.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._parameters = problem.space.parameters
        self._levels = [_levels(parameter) for parameter in self._parameters]
        self.names = [p.name for p in self._parameters for _ in range(1 if p.ordered else p.count or 1)]
        """The parameter behind each column, sizes aside."""
        sample = Points(problem).sample(Random(problem.seed), 24)
        self.resumable = all(estimate.resumable for estimate in map(problem.estimate, sample) if estimate)
        self.typical = np.median(self._sizes(sample), axis=0) if sample else np.zeros(SIZES)
        self.reference = self.rows(sample)
        """The rows of a few random points."""

    def positions(self, points: Sequence[Params]) -> np.ndarray:
        units = [
            [p.to_unit(point[p.name]) if p.name in point else math.nan for p in self._parameters] for point in points
        ]
        return np.array(units).reshape(len(points), len(self._parameters))

    def point(self, position: np.ndarray) -> Params:
        units = dict(zip((parameter.name for parameter in self._parameters), position.tolist(), strict=True))
        return self._problem.space.point(lambda parameter: parameter.from_unit(units[parameter.name]))

    def rows(self, points: Sequence[Params]) -> np.ndarray:
        return np.hstack([self._columns(self.positions(points)), self._sizes(points) - self.typical])

    def rough_rows(self, positions: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Rows for many positions at once, with sizes regressed from the `known` rows instead of estimated."""
        columns = self._columns(self._snap(positions))
        known = np.vstack([self.reference, known])
        centre = known.mean(axis=0)
        x, sizes = np.hsplit(known - centre, [len(self.names)])
        slopes = np.linalg.solve(x.T @ x + 0.05 * np.eye(len(self.names)), x.T @ sizes)
        guess = (columns - centre[:-SIZES]) @ slopes + centre[-SIZES:]
        return np.hstack([columns, np.clip(guess, known[:, -SIZES:].min(axis=0), known[:, -SIZES:].max(axis=0))])

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        lengths: np.ndarray = np.maximum(np.rint(np.exp(rows[:, LENGTH] + self.typical[LENGTH])), 1)
        return lengths

    def _sizes(self, points: Sequence[Params]) -> np.ndarray:
        estimates = [self._problem.estimate(params) or Estimate(1, 1, 1) for params in points]
        sizes = [(100 * e.receptive_share, e.flops, e.parameter_count, e.batch_size or 32, e.epochs) for e in estimates]
        logs: np.ndarray = np.log(np.maximum(np.array(sizes, float).reshape(-1, SIZES), 1))
        return logs

    def _columns(self, positions: np.ndarray) -> np.ndarray:
        columns = [np.empty((len(positions), 0))]
        for units, parameter in zip(positions.T, self._parameters, strict=True):
            if parameter.ordered:
                columns.append(np.where(np.isnan(units), 0, units - 0.5)[:, None])
            else:
                count = parameter.count or 1
                columns.append(0.5 * (np.floor(units * count)[:, None] == np.arange(count)))
        return np.hstack(columns)

    def _snap(self, positions: np.ndarray) -> np.ndarray:
        """What `positions(point(...))` would give, for all at once."""
        snapped = positions.copy()
        index_of = {parameter.name: index for index, parameter in enumerate(self._parameters)}
        for index, (parameter, levels) in enumerate(zip(self._parameters, self._levels, strict=True)):
            if levels is not None:
                snapped[:, index] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, positions[:, index])]
            active = np.zeros(len(positions), bool)
            for condition in parameter.when:
                holds = np.ones(len(positions), bool)
                for name, values in condition.items():
                    other = self._parameters[index_of[name]]
                    allowed = [other.to_unit(value) for value in values if other.allows(value)]
                    holds &= (snapped[:, index_of[name], None] == allowed).any(axis=1)
                active |= holds
            snapped[~active, index] = math.nan
        return snapped


def _levels(parameter: Parameter) -> np.ndarray | None:
    if parameter.count is None or (parameter.ordered and parameter.count > _MOST_LEVELS):
        return None
    return np.array([parameter.to_unit(parameter.value_at(index)) for index in range(parameter.count)])
