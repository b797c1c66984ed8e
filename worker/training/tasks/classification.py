"""Each sample has one class."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.spec.sections.recipe import Recipe
from cnntune.spec.wire.reports import ClassReport, Mistake
from cnntune.worker.training.tasks.base import MISTAKES, Array, Task, area_under_roc, precision_recall_f1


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

    def targets(self, labels: Any, smoothing: Any = 0.0) -> Any:
        floor = smoothing / self.info.outputs
        return tf.one_hot(labels, self.info.outputs, 1 - smoothing + floor, floor)

    def sample_weights(self, labels: Any, class_weights: Any) -> Any:
        return tf.gather(class_weights, labels)[:, None]

    def keras_loss(self, *, from_logits: bool, single_unit: bool) -> keras.losses.Loss:
        kind = keras.losses.BinaryCrossentropy if single_unit else keras.losses.CategoricalCrossentropy
        return kind(from_logits=from_logits)

    def loss(self, scores: Any, targets: Any, shares: Any) -> tuple[Any, Any]:
        losses, gradient = tf.raw_ops.SoftmaxCrossEntropyWithLogits(features=scores, labels=targets)
        return tf.reduce_sum(losses * tf.squeeze(shares, 1)), gradient * shares

    def summed_merit(self, scores: Any, targets: Any) -> Any:
        return tf.reduce_sum(tf.cast(tf.equal(tf.argmax(scores, 1), tf.argmax(targets, 1)), tf.float32))

    def predictions(self, scores: Array) -> Array:
        return np.asarray(np.exp(_log_probabilities(scores)))

    def measure(self, name: str, scores: Array, labels: Array) -> float:
        match name:
            case "accuracy":
                return float(np.mean(scores.argmax(1) == labels))
            case "macro_f1":
                right, true, predicted = _counts(scores, labels)
                seen = true + predicted
                return float(np.mean(2 * right[seen > 0] / seen[seen > 0]))
            case "auc":
                return _auc(_log_probabilities(scores), labels)
        return float(-_log_probabilities(scores)[np.arange(len(labels)), labels].mean())

    def report(
        self, scores: Array, labels: Array, indices: Array, source: Callable[[int], str | None]
    ) -> dict[str, Any]:
        names, predicted, confidence = list(self.info.classes), scores.argmax(1), self.predictions(scores).max(1)
        cells, counts = np.unique(np.stack([labels, predicted], 1), axis=0, return_counts=True)
        wrong = np.flatnonzero(predicted != labels)
        return {
            "confusion_cells": tuple(map(tuple, np.column_stack([cells, counts]).tolist())),
            "classes": tuple(
                ClassReport(name=name, samples=true, **precision_recall_f1(right, true, chosen))
                for name, right, true, chosen in zip(names, *_counts(scores, labels).tolist(), strict=True)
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
        }


def _log_probabilities(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def _counts(scores: Array, labels: Array) -> Array:
    """For each class: how many samples are rightly given it, have it, and are given it."""
    predicted = scores.argmax(1)
    rows = (labels[predicted == labels], labels, predicted)
    return np.stack([np.bincount(row, minlength=scores.shape[1]) for row in rows])


def _auc(scores: Array, labels: Array) -> float:
    """Each class against the rest, averaged over the classes that are present."""
    present = np.unique(labels)
    if len(present) < 2:
        return 0.5
    return float(np.mean([area_under_roc(scores[labels == k, k], scores[labels != k, k]) for k in present]))
