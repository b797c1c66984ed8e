"""Each sample has one class.

Recall, precision and average precision are those of the positive one of two classes, and else means over the classes.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.spec.sections.recipe import Recipe
from cnntune.spec.sections.search import Threshold
from cnntune.spec.wire.reports import ClassReport, Mistake
from cnntune.worker.training.tasks import focal, ranking
from cnntune.worker.training.tasks.base import MISTAKES, Array, Task, mean_or, precision_recall_f1


class Classification(Task):
    merit = "accuracy"

    def labels(self, y: Array) -> Array:
        return y.reshape(-1).astype(np.int32)

    def class_weights(self, recipe: Recipe, labels: Array) -> Array:
        if recipe.class_weights == "balanced":
            counts = np.bincount(labels, minlength=self.info.outputs)
            return np.asarray(counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1)), np.float32)
        by_name = recipe.class_weights if isinstance(recipe.class_weights, dict) else {}
        return np.array([by_name.get(name, 1.0) for name in self.info.classes], np.float32)

    def guess(self, labels: Array) -> tuple[str, Array]:
        shares = np.bincount(labels, minlength=self.info.outputs) / len(labels)
        return f"always answering {list(self.info.classes)[shares.argmax()]!r}", np.log(shares.clip(1e-9))

    def targets(self, labels: Any, smoothing: Any = 0.0) -> Any:
        floor = smoothing / self.info.outputs
        return tf.one_hot(labels, self.info.outputs, 1 - smoothing + floor, floor)

    def sample_weights(self, labels: Any, class_weights: Any) -> Any:
        return tf.gather(class_weights, labels)[:, None]

    def keras_loss(self, *, from_logits: bool, single_unit: bool) -> keras.losses.Loss:
        if self.focal_gamma:
            return focal.FocalLoss(self.focal_gamma, from_logits=from_logits, independent=single_unit)
        kind = keras.losses.BinaryCrossentropy if single_unit else keras.losses.CategoricalCrossentropy
        return kind(from_logits=from_logits)

    def loss(self, scores: Any, targets: Any, shares: Any) -> tuple[Any, Any]:
        if self.focal_gamma:
            return focal.summed_with_gradient(scores, targets, shares, self.focal_gamma, independent=False)
        losses, gradient = tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=scores, labels=targets)
        return tf.reduce_sum(losses * tf.squeeze(shares, 1)), gradient * shares

    def summed_merit(self, scores: Any, targets: Any) -> Any:
        return tf.reduce_sum(tf.cast(tf.equal(tf.argmax(scores, 1), tf.argmax(targets, 1)), tf.float32))

    def predictions(self, scores: Array) -> Array:
        return np.asarray(np.exp(_log_probabilities(scores)))

    def scores(self, predictions: Array) -> Array:
        return np.asarray(np.log(predictions.clip(1e-300)))

    def likeliest(self, scores: Array) -> Array:
        return self._chosen(scores).astype(np.int32)

    def doubts(self, scores: Array, labels: Array) -> Array:
        chances = self.predictions(scores)[np.arange(len(labels)), labels]
        return np.where(scores.argmax(1) == labels, 0.0, 1 - chances)

    def choose_thresholds(self, scores: Array, labels: Array, rule: Threshold) -> dict[str, float]:
        (positive,), name = self._judged, self.info.positive_class
        if name is None or not 0 < (has := labels == positive).mean() < 1:
            return {}
        return {name: ranking.choose_threshold(self.predictions(scores)[:, positive], has, rule)}

    def share_of(self, name: str, scores: Array, labels: Array) -> int | None:
        if name in ("recall", "precision") and len(self._judged) == 1:
            return int(np.sum((labels if name == "recall" else self._chosen(scores)) == self._judged[0]))
        return len(labels) if name == "accuracy" else None

    def measure(self, name: str, scores: Array, labels: Array) -> float:
        match name:
            case "accuracy":
                return float(np.mean(self._chosen(scores) == labels))
            case "macro_f1":
                right, true, predicted = self._counts(scores, labels)
                seen = true + predicted
                return float(np.mean(2 * right[seen > 0] / seen[seen > 0]))
            case "balanced_accuracy" | "recall":
                right, true, _ = self._counts(scores, labels)[:, self._judged if name == "recall" else slice(None)]
                return mean_or(right[true > 0] / true[true > 0], 0.0)
            case "precision":
                right, true, predicted = self._counts(scores, labels)[:, self._judged]
                return mean_or((right / np.maximum(predicted, 1))[true + predicted > 0], 0.0)
            case "average_precision":
                logs, present = _log_probabilities(scores), np.intersect1d(self._judged, labels)
                return mean_or([ranking.average_precision(logs[:, k], labels == k) for k in present], 0.0)
            case "auc":
                return _auc(_log_probabilities(scores), labels)
        return float(-_log_probabilities(scores)[np.arange(len(labels)), labels].mean())

    def report(
        self, scores: Array, labels: Array, indices: Array, source: Callable[[int], str | None]
    ) -> dict[str, Any]:
        names, predicted, logs = list(self.info.classes), self._chosen(scores), _log_probabilities(scores)
        confidence = np.exp(logs[np.arange(len(logs)), predicted])
        present: Any = np.intersect1d(self._judged, labels) if len(set(labels)) > 1 else []
        cells, counts = np.unique(np.stack([labels, predicted], 1), axis=0, return_counts=True)
        wrong = np.flatnonzero(predicted != labels)
        return {
            "confusion_cells": tuple(map(tuple, np.column_stack([cells, counts]).tolist())),
            "classes": tuple(
                ClassReport(
                    name=name,
                    samples=true,
                    threshold=self.thresholds.get(name),
                    **precision_recall_f1(right, true, chosen),
                )
                for name, right, true, chosen in zip(names, *self._counts(scores, labels).tolist(), strict=True)
            ),
            "mistakes": tuple(
                Mistake(
                    sample=int(indices[row]),
                    source=source(int(indices[row])),
                    label=names[labels[row]],
                    predicted=names[predicted[row]],
                    confidence=confidence[row],
                )
                for row in wrong[np.argsort(-confidence[wrong], kind="stable")][:MISTAKES]
            ),
            "curves": tuple(ranking.curves(names[k], logs[:, k], labels == k) for k in present[: ranking.MOST_CURVES]),
        }

    @property
    def _judged(self) -> list[int]:
        positive = self.info.positive_class
        return list(range(self.info.outputs)) if positive is None else [list(self.info.classes).index(positive)]

    def _chosen(self, scores: Array) -> Array:
        if not self.thresholds:
            return np.asarray(scores.argmax(1))
        (positive,), (threshold,) = self._judged, self.thresholds.values()
        return np.where(ranking.reaches(self.predictions(scores)[:, positive], threshold), positive, 1 - positive)

    def _counts(self, scores: Array, labels: Array) -> Array:
        """For each class: how many samples are rightly given it, have it, and are given it."""
        predicted = self._chosen(scores)
        rows = (labels[predicted == labels], labels, predicted)
        return np.stack([np.bincount(row, minlength=scores.shape[1]) for row in rows])


def _log_probabilities(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def _auc(scores: Array, labels: Array) -> float:
    """Each class against the rest, averaged over the classes that are present."""
    present = np.unique(labels)
    if len(present) < 2:
        return 0.5
    return float(np.mean([ranking.area_under_roc(scores[labels == k, k], scores[labels != k, k]) for k in present]))
