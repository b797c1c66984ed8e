"""Each sample has any number of tags. One is predicted at a probability over a half, or from its threshold."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.spec.sections.search import Threshold
from cnntune.spec.tasks.multilabel import DEFAULT_THRESHOLD
from cnntune.spec.wire.reports import ClassReport, Mistake
from cnntune.worker.training.tasks import focal, ranking
from cnntune.worker.training.tasks.base import MISTAKES, Array, Task, mean_or, precision_recall_f1


class Multilabel(Task):
    """Means over tags leave out those that the split gives no evidence on."""

    merit = "accuracy"
    """The share of yes-or-no answers that are right, as Keras' `binary_accuracy`."""

    def guess(self, labels: Array) -> tuple[str, Array]:
        return "going by how common each tag is", self.scores(labels.mean(0).clip(1e-9))

    def targets(self, labels: Any, smoothing: Any = 0.0) -> Any:
        return tf.convert_to_tensor(labels) * (1 - smoothing) + smoothing / 2

    def keras_loss(self, *, from_logits: bool, single_unit: bool) -> keras.losses.Loss:
        if self.focal_gamma:
            return focal.FocalLoss(self.focal_gamma, from_logits=from_logits, independent=True)
        return keras.losses.BinaryCrossentropy(from_logits=from_logits)

    def loss(self, scores: Any, targets: Any, shares: Any) -> tuple[Any, Any]:
        if self.focal_gamma:
            return focal.summed_with_gradient(scores, targets, shares, self.focal_gamma, independent=True)
        shares = shares / self.info.outputs
        return tf.reduce_sum((tf.nn.softplus(scores) - scores * targets) * shares), (
            tf.sigmoid(scores) - targets
        ) * shares

    def summed_merit(self, scores: Any, targets: Any) -> Any:
        return tf.reduce_sum(tf.cast(tf.equal(scores > 0, targets > 0.5), tf.float32)) / self.info.outputs

    def predictions(self, scores: Array) -> Array:
        return np.asarray(np.exp(-np.logaddexp(0, -scores.astype(np.float64))))

    def scores(self, predictions: Array) -> Array:
        return np.asarray(np.log(predictions.clip(1e-300)) - np.log((1 - predictions).clip(1e-16)))

    def likeliest(self, scores: Array) -> Array:
        return self._given(scores).astype(np.float32)

    def doubts(self, scores: Array, labels: Array) -> Array:
        """That of its most doubtful tag."""
        against = np.abs(self.predictions(scores) - labels).max(axis=1)
        return np.where(against > 0.5, against, 0.0)

    def choose_thresholds(self, scores: Array, labels: Array, rule: Threshold) -> dict[str, float]:
        tags = zip(self.info.classes, self.predictions(scores).T, labels.T > 0.5, strict=True)
        return {name: ranking.choose_threshold(tag, own, rule) for name, tag, own in tags if 0 < own.mean() < 1}

    def measure(self, name: str, scores: Array, labels: Array) -> float:
        has, given = labels > 0.5, self._given(scores)
        tags = list(zip(scores.T, has.T, strict=True))
        right, seen = (given & has).sum(0), has.sum(0) + given.sum(0)
        match name:
            case "accuracy":
                return float(np.mean(given == has))
            case "recall":
                return mean_or((right / np.maximum(has.sum(0), 1))[has.any(0)], 0.0)
            case "precision":
                return mean_or((right / np.maximum(given.sum(0), 1))[seen > 0], 0.0)
            case "balanced_accuracy":
                mixed = [(said, own) for said, own in zip(given.T, has.T, strict=True) if 0 < own.mean() < 1]
                return mean_or([(1 + said[own].mean() - said[~own].mean()) / 2 for said, own in mixed], 0.5)
            case "average_precision":
                return mean_or([ranking.average_precision(tag, own) for tag, own in tags if own.any()], 0.0)
            case "auc":
                return mean_or(
                    [ranking.area_under_roc(tag[own], tag[~own]) for tag, own in tags if 0 < own.mean() < 1], 0.5
                )
            case "macro_f1":
                return mean_or(list(2 * right[seen > 0] / seen[seen > 0]), 0.0)
            case "micro_f1":
                return float(2 * right.sum() / max(seen.sum(), 1))
        return float(np.mean(np.logaddexp(0, scores.astype(np.float64)) - scores * labels))

    def report(
        self, scores: Array, labels: Array, indices: Array, source: Callable[[int], str | None]
    ) -> dict[str, Any]:
        names, has, given = np.array(list(self.info.classes), object), labels > 0.5, self._given(scores)
        # A sample's confidence is that of its surest wrong answer.
        confidence = np.where(has != given, self.predictions(np.where(given, scores, -scores)), 0).max(1)
        wrong = np.flatnonzero((has != given).any(1))
        mixed = np.flatnonzero(has.any(0) & ~has.all(0))[: ranking.MOST_CURVES]
        return {
            "classes": tuple(
                ClassReport(
                    name=name,
                    samples=int(own.sum()),
                    threshold=self.thresholds.get(name),
                    average_precision=ranking.average_precision(tag, own) if own.any() else None,
                    **precision_recall_f1(int((own & said).sum()), int(own.sum()), int(said.sum())),
                )
                for name, tag, own, said in zip(names, scores.T, has.T, given.T, strict=True)
            ),
            "mistakes": tuple(
                Mistake(
                    sample=int(indices[row]),
                    source=source(int(indices[row])),
                    label=", ".join(names[has[row]]),
                    predicted=", ".join(names[given[row]]),
                    confidence=confidence[row],
                )
                for row in wrong[np.argsort(-confidence[wrong], kind="stable")][:MISTAKES]
            ),
            "curves": tuple(ranking.curves(names[tag], scores[:, tag], has[:, tag]) for tag in mixed),
        }

    def _given(self, scores: Array) -> Array:
        if not self.thresholds:
            return scores > 0
        thresholds = [self.thresholds.get(name, DEFAULT_THRESHOLD) for name in self.info.classes]
        return ranking.reaches(self.predictions(scores), np.array(thresholds))
