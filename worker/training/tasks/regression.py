"""Each sample has one or more numbers."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.worker.training.tasks.base import Array, Task


class Regression(Task):
    merit = "mae"

    def ordinary_loss(self, y: Array) -> float:
        return max(float(np.abs(y).max()) ** 2, 1.0)

    def keras_loss(self, *, from_logits: bool, single_unit: bool) -> keras.losses.Loss:
        return keras.losses.MeanSquaredError()

    def loss(self, scores: Any, targets: Any, shares: Any) -> tuple[Any, Any]:
        errors = scores - targets
        gradient = errors * (shares * (2 / self.info.outputs))
        return tf.reduce_sum(errors * gradient) / 2, gradient

    def summed_merit(self, scores: Any, targets: Any) -> Any:
        return tf.reduce_sum(tf.abs(scores - targets)) / self.info.outputs

    def predictions(self, scores: Array) -> Array:
        return scores.copy()

    def scores(self, predictions: Array) -> Array:
        return predictions

    def measure(self, name: str, scores: Array, labels: Array) -> float:
        errors = scores.astype(np.float64) - labels
        return float(np.mean(np.abs(errors) if name == "mae" else errors**2))
