"""Each sample has one class.

With two classes, recall, precision and average precision are the positive class's. With more, they are means over all.
"""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.spec.sections.recipe import Recipe
from cnntune.spec.sections.search import Threshold
from cnntune.spec.wire.reports import ClassReport, Curves, Mistake
from cnntune.worker.training.tasks import focal, ranking
from cnntune.worker.training.tasks.base import (
    CHANCE,
    MISTAKES,
    SMALLEST_PROBABILITY,
    SMALLEST_SHARE,
    Array,
    Task,
    mean_or,
    precision_recall_f1,
)


class Classification(Task):
    """Softmax and cross-entropy. A label is the class's number."""

    merit = "accuracy"

    def labels(self, y: Array) -> Array:
        return y.reshape(-1).astype(np.int32)

    def class_weights(self, recipe: Recipe, labels: Array) -> Array:
        if recipe.class_weights == "balanced":
            counts = np.bincount(labels, minlength=self.info.outputs)
            return np.asarray(counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1)), np.float32)
        by_name: dict[str, float] = {}
        if isinstance(recipe.class_weights, dict):
            by_name = recipe.class_weights
        return np.array([by_name.get(name, 1.0) for name in self.info.classes], np.float32)

    def guess(self, labels: Array) -> tuple[str, Array]:
        shares = np.bincount(labels, minlength=self.info.outputs) / len(labels)
        commonest = list(self.info.classes)[shares.argmax()]
        return f"always answering {commonest!r}", np.log(shares.clip(SMALLEST_SHARE))

    def targets(self, labels: Any, smoothing: Any = 0.0) -> Any:
        floor = smoothing / self.info.outputs
        return tf.one_hot(labels, self.info.outputs, 1 - smoothing + floor, floor)

    def sample_weights(self, labels: Any, class_weights: Any) -> Any:
        return tf.gather(class_weights, labels)[:, None]

    def keras_loss(self, *, from_logits: bool, single_unit: bool) -> keras.losses.Loss:
        if self.focal_gamma:
            return focal.FocalLoss(self.focal_gamma, from_logits=from_logits, independent=single_unit)
        if single_unit:
            return keras.losses.BinaryCrossentropy(from_logits=from_logits)
        return keras.losses.CategoricalCrossentropy(from_logits=from_logits)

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
        return np.asarray(np.log(predictions.clip(SMALLEST_PROBABILITY)))

    def likeliest(self, scores: Array) -> Array:
        return self._chosen(scores).astype(np.int32)

    def doubts(self, scores: Array, labels: Array) -> Array:
        of_labels = self.predictions(scores)[np.arange(len(labels)), labels]
        return np.where(scores.argmax(1) == labels, 0.0, 1 - of_labels)

    def choose_thresholds(self, scores: Array, labels: Array, rule: Threshold) -> dict[str, float]:
        [positive] = self._judged
        name = self.info.positive_class
        has = labels == positive
        if name is None or not ranking.is_mixed(has):
            return {}
        return {name: ranking.choose_threshold(self.predictions(scores)[:, positive], has, rule)}

    def share_of(self, name: str, scores: Array, labels: Array) -> int | None:
        if name == "accuracy":
            return len(labels)
        if len(self._judged) != 1:
            return None
        [positive] = self._judged
        if name == "recall":
            return int(np.sum(labels == positive))
        if name == "precision":
            return int(np.sum(self._chosen(scores) == positive))
        return None

    def measure(self, name: str, scores: Array, labels: Array) -> float:
        match name:
            case "accuracy":
                return float(np.mean(self._chosen(scores) == labels))
            case "macro_f1":
                right, true, predicted = self._counts(scores, labels)
                seen = true + predicted
                return float(np.mean(2 * right[seen > 0] / seen[seen > 0]))
            case "balanced_accuracy":
                return _mean_recall(self._counts(scores, labels))
            case "recall":
                return _mean_recall(self._counts(scores, labels)[:, self._judged])
            case "precision":
                right, true, predicted = self._counts(scores, labels)[:, self._judged]
                return mean_or((right / np.maximum(predicted, 1))[true + predicted > 0], 0.0)
            case "average_precision":
                logs = _log_probabilities(scores)
                present = np.intersect1d(self._judged, labels)
                return mean_or([ranking.average_precision(logs[:, k], labels == k) for k in present], 0.0)
            case "auc":
                return _auc(_log_probabilities(scores), labels)
        return float(-_log_probabilities(scores)[np.arange(len(labels)), labels].mean())

    def report(
        self, scores: Array, labels: Array, indices: Array, source: Callable[[int], str | None]
    ) -> dict[str, Any]:
        cells, counts = np.unique(np.stack([labels, self._chosen(scores)], 1), axis=0, return_counts=True)
        return {
            "confusion_cells": tuple(map(tuple, np.column_stack([cells, counts]).tolist())),
            "classes": tuple(self._class_reports(scores, labels)),
            "mistakes": tuple(self._mistakes(scores, labels, indices, source)),
            "curves": tuple(self._curves(scores, labels)),
        }

    def _class_reports(self, scores: Array, labels: Array) -> Iterator[ClassReport]:
        counts = self._counts(scores, labels).T.tolist()
        for name, (right, true, predicted) in zip(self.info.classes, counts, strict=True):
            metrics = precision_recall_f1(right, true, predicted)
            yield ClassReport(name=name, samples=true, threshold=self.thresholds.get(name), **metrics)

    def _mistakes(
        self, scores: Array, labels: Array, indices: Array, source: Callable[[int], str | None]
    ) -> Iterator[Mistake]:
        """The most confident first."""
        names = list(self.info.classes)
        predicted = self._chosen(scores)
        confidence = np.exp(_log_probabilities(scores)[np.arange(len(scores)), predicted])
        wrong = np.flatnonzero(predicted != labels)
        for row in wrong[np.argsort(-confidence[wrong], kind="stable")][:MISTAKES]:
            yield Mistake(
                sample=int(indices[row]),
                source=source(int(indices[row])),
                label=names[labels[row]],
                predicted=names[predicted[row]],
                confidence=confidence[row],
            )

    def _curves(self, scores: Array, labels: Array) -> Iterator[Curves]:
        if len(set(labels)) < 2:
            return
        names = list(self.info.classes)
        logs = _log_probabilities(scores)
        for k in np.intersect1d(self._judged, labels)[: ranking.MOST_CURVES]:
            yield ranking.curves(names[k], logs[:, k], labels == k)

    @property
    def _judged(self) -> list[int]:
        """The classes that recall and precision are about: the positive one of two, or else all."""
        positive = self.info.positive_class
        if positive is None:
            return list(range(self.info.outputs))
        return [list(self.info.classes).index(positive)]

    def _chosen(self, scores: Array) -> Array:
        """The class that is answered for each sample."""
        if not self.thresholds:
            return np.asarray(scores.argmax(1))
        [positive] = self._judged
        [threshold] = self.thresholds.values()
        is_positive = ranking.reaches(self.predictions(scores)[:, positive], threshold)
        return np.where(is_positive, positive, 1 - positive)

    def _counts(self, scores: Array, labels: Array) -> Array:
        """Three rows with a column for each class: how many samples are rightly given it, have it, and are given it."""
        predicted = self._chosen(scores)
        rows = (labels[predicted == labels], labels, predicted)
        return np.stack([np.bincount(row, minlength=scores.shape[1]) for row in rows])


def _mean_recall(counts: Array) -> float:
    """Over the classes that some sample has."""
    right, true, _ = counts
    return mean_or(right[true > 0] / true[true > 0], 0.0)


def _log_probabilities(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def _auc(scores: Array, labels: Array) -> float:
    """Each class against the rest, averaged over the classes that are present."""
    present = np.unique(labels)
    if len(present) < 2:
        return CHANCE
    return float(np.mean([ranking.area_under_roc(scores[labels == k, k], scores[labels != k, k]) for k in present]))
