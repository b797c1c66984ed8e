"""Each sample has any number of tags. A tag is predicted when its probability is over a half."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.spec.wire.reports import ClassReport, Mistake
from cnntune.worker.training.tasks.base import MISTAKES, Array, Task, area_under_roc, precision_recall_f1


class Multilabel(Task):
    """Means over tags leave out those that the split gives no evidence on."""

    merit = "accuracy"
    """The share of yes-or-no answers that are right, as Keras' `binary_accuracy`."""

    def targets(self, labels: Any, smoothing: Any = 0.0) -> Any:
        return tf.convert_to_tensor(labels) * (1 - smoothing) + smoothing / 2

    def keras_loss(self, *, from_logits: bool, single_unit: bool) -> keras.losses.Loss:
        return keras.losses.BinaryCrossentropy(from_logits=from_logits)

    def loss(self, scores: Any, targets: Any, shares: Any) -> tuple[Any, Any]:
        shares = shares / self.info.outputs
        return tf.reduce_sum((tf.nn.softplus(scores) - scores * targets) * shares), (
            tf.sigmoid(scores) - targets
        ) * shares

    def summed_merit(self, scores: Any, targets: Any) -> Any:
        return tf.reduce_sum(tf.cast(tf.equal(scores > 0, targets > 0.5), tf.float32)) / self.info.outputs

    def predictions(self, scores: Array) -> Array:
        return np.asarray(np.exp(-np.logaddexp(0, -scores.astype(np.float64))))

    def measure(self, name: str, scores: Array, labels: Array) -> float:
        has = labels > 0.5
        tags = list(zip(scores.T, has.T, strict=True))
        right, seen = ((scores > 0) & has).sum(0), has.sum(0) + (scores > 0).sum(0)
        match name:
            case "accuracy":
                return float(np.mean((scores > 0) == has))
            case "average_precision":
                return _mean([_average_precision(tag, own) for tag, own in tags if own.any()], 0.0)
            case "auc":
                return _mean([area_under_roc(tag[own], tag[~own]) for tag, own in tags if 0 < own.mean() < 1], 0.5)
            case "macro_f1":
                return _mean(list(2 * right[seen > 0] / seen[seen > 0]), 0.0)
            case "micro_f1":
                return float(2 * right.sum() / max(seen.sum(), 1))
        return float(np.mean(np.logaddexp(0, scores.astype(np.float64)) - scores * labels))

    def report(
        self, scores: Array, labels: Array, indices: Array, source: Callable[[int], str | None]
    ) -> dict[str, Any]:
        names, has, given = np.array(list(self.info.classes), object), labels > 0.5, scores > 0
        # A sample's confidence is that of its surest wrong answer.
        confidence = np.where(has != given, self.predictions(np.abs(scores)), 0).max(1)
        wrong = np.flatnonzero(confidence)
        return {
            "classes": tuple(
                ClassReport(
                    name=name,
                    samples=int(own.sum()),
                    average_precision=_average_precision(tag, own) if own.any() else None,
                    **precision_recall_f1(int((own & (tag > 0)).sum()), int(own.sum()), int((tag > 0).sum())),
                )
                for name, tag, own in zip(names, scores.T, has.T, strict=True)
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
        }


def _average_precision(scores: Array, has: Array) -> float:
    """The mean, over the samples that have the tag, of the precision among all that score at least as high."""
    everyone, positives = np.sort(scores), np.sort(scores[has])
    at_least = len(everyone) - np.searchsorted(everyone, positives)
    return float(np.mean((len(positives) - np.searchsorted(positives, positives)) / at_least))


def _mean(values: list[float], otherwise: float) -> float:
    return float(np.mean(values)) if values else otherwise
