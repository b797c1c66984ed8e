"""Makes a table of learning curves look like a search space."""

import numpy as np

from benchmarks.replay_clock import Run
from cnntune.spec.language.space import Range, Space
from cnntune.spec.states import TrialState
from cnntune.worker.search.policy import Estimate, Problem

_SIZES = ("num_params", "batch_size", "flops", "parameter_count", "field_of_view")


class Table:
    """Each column is a parameter from 0 to 1, its values spread by rank.

    A point trains the nearest row that has not been trained yet, or with `repeat_rows` simply the nearest.
    A policy is told what a spec would tell it: the row's length, and its size and batch size where the table has
    them. It learns times only by training. An epoch takes one second where the table has no times.
    """

    def __init__(self, path, seed, repeat_rows=False):
        data = dict(np.load(path))
        self._columns = dict(zip(data["names"].tolist(), data["configs"].T, strict=True))
        self._sizes = {name: values for name, values in (self._columns | data).items() if name in _SIZES}
        self._curves = data["curves"].astype(float)
        self._recorded = (~np.isnan(self._curves)).cumprod(axis=1).sum(axis=1)
        self._diverged = data.get("diverged", self._recorded == 0).astype(bool) | (self._recorded == 0)
        planned = np.rint(self._columns.get("epochs", np.full(len(self._curves), self._curves.shape[1])))
        self._lengths = np.maximum(planned, self._recorded + self._diverged).astype(int)
        self._seconds = _fill(data.get("seconds_per_epoch", np.ones_like(self._curves)).astype(float))
        self._positions = np.column_stack([_ranks(column) for column in self._columns.values()])
        self._repeat_rows = repeat_rows
        self._trained = {}
        self._used = np.zeros(len(self._curves), bool)
        self.scores = scores = np.where(self._diverged, 0, np.nan_to_num(self._curves).max(axis=1))
        self.target = float(np.quantile(scores, 0.99))
        self.max_epochs = int(self._lengths.max())
        whole = np.flatnonzero(~self._diverged)
        self.full_training = float(np.mean([self._seconds[row, : self._recorded[row]].sum() for row in whole]))
        space = Space(parameters=tuple(Range(name=name, min=0, max=1) for name in self._columns))
        self.problem = Problem(space, True, seed, self._estimate)

    def run(self, params):
        row = self._trained[tuple(params.values())] = self._row(params)
        self._used[row] = not self._repeat_rows
        if self._used.all():
            self._used[:] = False
        recorded, diverged = self._recorded[row], self._diverged[row]
        ending = TrialState.DIVERGED if diverged else TrialState.COMPLETED
        return Run(self._curves[row, :recorded].tolist(), self._seconds[row, : recorded + diverged].tolist(), ending)

    def _estimate(self, params):
        row = self._row(params)
        known = {name: values[row].item() for name, values in self._sizes.items()}
        size, batch = int(known.get("num_params", 1)), int(known.get("batch_size", 1))
        flops, weights = known.get("flops", size), known.get("parameter_count", size)
        return Estimate(int(self._lengths[row]), flops, weights, batch, known.get("field_of_view", 1.0))

    def _row(self, params):
        position = tuple(params.values())
        if position in self._trained:
            return self._trained[position]
        return int(np.where(self._used, np.inf, ((self._positions - position) ** 2).sum(axis=1)).argmin())


def _ranks(column):
    ordered = np.sort(column)
    return (np.searchsorted(ordered, column, "left") + np.searchsorted(ordered, column, "right")) / (2 * len(column))


def _fill(seconds):
    """Gives unrecorded epochs, and one more for a run that breaks last, their row's mean time, or else the table's."""
    seconds = np.ma.masked_invalid(np.column_stack([seconds, np.full(len(seconds), np.nan)]))
    means = seconds.mean(axis=1).filled(seconds.mean())
    return np.where(seconds.mask, means[:, None], seconds.data)
