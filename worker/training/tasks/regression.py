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

_SCATTERS, _POINTS = 4, 400
_OUTLYING = 4.5
"""Times the median error. Of normal errors, that is three standard deviations."""


class Regression(Task):
    merit = "mae"

    def __init__(self, info: DatasetInfo) -> None:
        super().__init__(info)
        if info.standardises_targets:
            spread = np.array(info.target_spread)
            self.offset, self.scale = np.array(info.target_mean), np.where(spread > 0, spread, spread.max() or 1)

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
        """Its largest error in standard deviations of the target, if that is far beyond the usual errors."""
        errors = np.abs(scores - labels) / np.where(labels.std(0) > 0, labels.std(0), 1)
        is_outlier = errors > _OUTLYING * np.median(errors, axis=0)
        return np.asarray((errors * is_outlier).max(axis=1))

    def written(self, labels: Array) -> list[str]:
        """To the seven digits that a float32 holds of each target's spread."""
        decimals = np.ceil(6 - np.log10(np.maximum(self.scale, np.abs(labels * self.scale).max(0)))).astype(int)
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
        true, predicted, names = self.predictions(labels), self.predictions(scores), self.info.target_names
        spreads, means = true.std(0), np.array(self.info.target_mean or true.mean(0))
        errors = predicted - true
        sizes = np.abs(errors / np.where(spreads > 0, spreads, 1)).max(1)
        shown = np.unique(np.linspace(0, len(true) - 1, _POINTS).astype(int))

        def written(values: Array) -> str:
            return ", ".join(map(format_amount, values.tolist(), spreads.tolist()))

        return {
            "targets": tuple(
                TargetReport(
                    name=name,
                    r2=1 - np.mean(errors[:, column] ** 2) / spreads[column] ** 2 if spreads[column] else 0,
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
                for row in np.argsort(-sizes, kind="stable")[:MISTAKES]
            ),
        }
