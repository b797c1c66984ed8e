"""Each sample has one or more numbers.

Unless the user's own code or layers take them as they are, each target is learned at mean 0 and deviation 1, so that
targets of any scale or offset count alike. For one target, the reported loss is still the mean squared error in its own
units. For several, it is the mean of their standardised squared errors, times their mean variance.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.text.amounts import format_amount
from cnntune.spec.wire.reports import Mistake, Scatter, TargetReport
from cnntune.worker.training.tasks.base import MISTAKES, Array, Task

_SCATTERS = 4
_POINTS = 400
"""These two bound the size of a report: the targets that get a scatter plot, and the points in each."""
_OUTLYING = 4.5
"""An error is an outlier from this many times the median error. Of normal errors, that is three deviations."""


class Regression(Task):
    """Linear outputs and the mean squared error. A label is a row of standardised numbers."""

    merit = "mae"

    def __init__(self, info: DatasetInfo) -> None:
        super().__init__(info)
        if info.standardises_targets:
            spread = np.array(info.target_spread)
            self.offset = np.array(info.target_mean)
            # A constant target has no spread to divide by, and borrows the widest.
            self.scale = np.where(spread > 0, spread, spread.max() or 1)

    def labels(self, y: Array) -> Array:
        return self.scores(y.reshape(len(y), -1)).astype(np.float32)

    def reported(self, name: str, value: float) -> float:
        units = {"loss": np.mean(self.scale**2), "mae": np.mean(self.scale)}
        return float(value * units.get(name.removeprefix("val_"), 1))

    def guess(self, labels: Array) -> tuple[str, Array]:
        return "always answering the mean", labels.mean(0)

    def ordinary_loss(self, y: Array) -> float:
        return max(float(np.abs(self.labels(y)).max()) ** 2, 1.0)

    def keras_loss(self, *, from_logits: bool, single_unit: bool) -> keras.losses.Loss:
        return keras.losses.MeanSquaredError()

    def loss(self, scores: Any, targets: Any, shares: Any) -> tuple[Any, Any]:
        errors = scores - targets
        gradient = errors * (shares * (2 / self.info.outputs))
        return tf.reduce_sum(errors * gradient) / 2, gradient

    def summed_merit(self, scores: Any, targets: Any) -> Any:
        return tf.reduce_sum(tf.abs(scores - targets)) / self.info.outputs

    def predictions(self, scores: Array) -> Array:
        return np.asarray(scores * self.scale + self.offset)

    def scores(self, predictions: Array) -> Array:
        return np.asarray((predictions - self.offset) / self.scale)

    def doubts(self, scores: Array, labels: Array) -> Array:
        """A sample's largest outlying error, in standard deviations of the target."""
        errors = np.abs(scores - labels) / np.where(labels.std(0) > 0, labels.std(0), 1)
        is_outlier = errors > _OUTLYING * np.median(errors, axis=0)
        return np.asarray(np.where(is_outlier, errors, 0).max(axis=1))

    def written(self, labels: Array) -> list[str]:
        """Rounded to the seven digits that a standardised float32 holds."""
        largest = np.maximum(self.scale, np.abs(labels * self.scale).max(0))
        decimals = np.ceil(6 - np.log10(largest)).astype(int)
        values = self.predictions(labels.astype(np.float64))
        return super().written(np.column_stack(list(map(np.round, values.T, decimals))))

    def measure(self, name: str, scores: Array, labels: Array) -> float:
        errors = scores.astype(np.float64) - labels
        if name == "mae":
            return float(np.mean(np.abs(errors) * self.scale) / np.mean(self.scale))
        return float(np.mean(errors**2))

    def report(
        self, scores: Array, labels: Array, indices: Array, source: Callable[[int], str | None]
    ) -> dict[str, Any]:
        names = self.info.target_names
        true, predicted = self.predictions(labels), self.predictions(scores)
        spreads = true.std(0)
        means = np.array(self.info.target_mean or true.mean(0))
        errors = predicted - true
        worst_errors = np.abs(errors / np.where(spreads > 0, spreads, 1)).max(1)
        shown = np.unique(np.linspace(0, len(true) - 1, _POINTS).astype(int))

        def written(values: Array) -> str:
            return ", ".join(map(format_amount, values.tolist(), spreads.tolist()))

        return {
            "targets": tuple(
                TargetReport(
                    name=name,
                    r2=_r_squared(errors[:, column], spreads[column]),
                    mae=np.abs(errors[:, column]).mean(),
                    guess_mae=np.abs(true[:, column] - means[column]).mean(),
                )
                for column, name in enumerate(names)
            ),
            "scatters": tuple(
                Scatter(name=name, points=np.column_stack([true[shown, column], predicted[shown, column]]).tolist())
                for column, name in enumerate(names[:_SCATTERS])
            ),
            "mistakes": tuple(
                Mistake(
                    sample=int(indices[row]),
                    source=source(int(indices[row])),
                    label=written(true[row]),
                    predicted=written(predicted[row]),
                )
                for row in np.argsort(-worst_errors, kind="stable")[:MISTAKES]
            ),
        }


def _r_squared(errors: Array, spread: float) -> float:
    if not spread:
        return 0.0
    return float(1 - np.mean(errors**2) / spread**2)
