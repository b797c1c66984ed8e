"""Each sample has any number of tags. A tag is given where its probability is over a half, or reaches its threshold."""

from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.spec.sections.search import Threshold
from cnntune.spec.tasks.multilabel import DEFAULT_THRESHOLD
from cnntune.spec.wire.reports import ClassReport, Mistake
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

_SMALLEST_COMPLEMENT = 1e-16
"""About the least that float64 can take off 1."""


class Multilabel(Task):
    """A sigmoid and binary cross-entropy for each tag. A label is a row with a 0 or a 1 for each.

    A mean over the tags leaves out those whose metric is undefined, such as the recall of a tag that no sample has.
    """

    merit = "accuracy"
    """The share of yes-or-no answers that are right, as Keras' `binary_accuracy`."""

    def guess(self, labels: Array) -> tuple[str, Array]:
        return "going by how common each tag is", self.scores(labels.mean(0).clip(SMALLEST_SHARE))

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
        loss = tf.reduce_sum((tf.nn.softplus(scores) - scores * targets) * shares)
        return loss, (tf.sigmoid(scores) - targets) * shares

    def summed_merit(self, scores: Any, targets: Any) -> Any:
        return tf.reduce_sum(tf.cast(tf.equal(scores > 0, targets > 0.5), tf.float32)) / self.info.outputs

    def predictions(self, scores: Array) -> Array:
        return np.asarray(np.exp(-np.logaddexp(0, -scores.astype(np.float64))))

    def scores(self, predictions: Array) -> Array:
        yes = predictions.clip(SMALLEST_PROBABILITY)
        no = (1 - predictions).clip(_SMALLEST_COMPLEMENT)
        return np.asarray(np.log(yes) - np.log(no))

    def likeliest(self, scores: Array) -> Array:
        return self._given(scores).astype(np.float32)

    def doubts(self, scores: Array, labels: Array) -> Array:
        """A sample's doubt is that of its most doubtful tag."""
        against = np.abs(self.predictions(scores) - labels).max(axis=1)
        return np.where(against > 0.5, against, 0.0)

    def choose_thresholds(self, scores: Array, labels: Array, rule: Threshold) -> dict[str, float]:
        tags = zip(self.info.classes, self.predictions(scores).T, labels.T > 0.5, strict=True)
        return {
            name: ranking.choose_threshold(probabilities, has_tag, rule)
            for name, probabilities, has_tag in tags
            if ranking.is_mixed(has_tag)
        }

    def measure(self, name: str, scores: Array, labels: Array) -> float:
        has = labels > 0.5
        given = self._given(scores)
        right, true, predicted = (given & has).sum(0), has.sum(0), given.sum(0)
        seen = true + predicted
        match name:
            case "accuracy":
                return float(np.mean(given == has))
            case "recall":
                return mean_or((right / np.maximum(true, 1))[true > 0], 0.0)
            case "precision":
                return mean_or((right / np.maximum(predicted, 1))[seen > 0], 0.0)
            case "balanced_accuracy":
                return mean_or([_balanced_accuracy(given[:, k], has[:, k]) for k in _mixed_tags(has)], CHANCE)
            case "average_precision":
                return mean_or([ranking.average_precision(scores[:, k], has[:, k]) for k in np.flatnonzero(true)], 0.0)
            case "auc":
                areas = [ranking.area_under_roc(scores[has[:, k], k], scores[~has[:, k], k]) for k in _mixed_tags(has)]
                return mean_or(areas, CHANCE)
            case "macro_f1":
                return mean_or(2 * right[seen > 0] / seen[seen > 0], 0.0)
            case "micro_f1":
                return float(2 * right.sum() / max(seen.sum(), 1))
        return float(np.mean(np.logaddexp(0, scores.astype(np.float64)) - scores * labels))

    def report(
        self, scores: Array, labels: Array, indices: Array, source: Callable[[int], str | None]
    ) -> dict[str, Any]:
        names = list(self.info.classes)
        has = labels > 0.5
        with_curves = _mixed_tags(has)[: ranking.MOST_CURVES]
        return {
            "classes": tuple(self._tag_reports(scores, has)),
            "mistakes": tuple(self._mistakes(scores, has, indices, source)),
            "curves": tuple(ranking.curves(names[k], scores[:, k], has[:, k]) for k in with_curves),
        }

    def _tag_reports(self, scores: Array, has: Array) -> Iterator[ClassReport]:
        tags = zip(self.info.classes, scores.T, has.T, self._given(scores).T, strict=True)
        for name, tag_scores, has_tag, is_given in tags:
            true = int(has_tag.sum())
            average_precision = None
            if true:
                average_precision = ranking.average_precision(tag_scores, has_tag)
            yield ClassReport(
                name=name,
                samples=true,
                threshold=self.thresholds.get(name),
                average_precision=average_precision,
                **precision_recall_f1(int((has_tag & is_given).sum()), true, int(is_given.sum())),
            )

    def _mistakes(
        self, scores: Array, has: Array, indices: Array, source: Callable[[int], str | None]
    ) -> Iterator[Mistake]:
        """The most confident first. A sample's confidence is that of its surest wrong answer."""
        names = np.array(list(self.info.classes), object)
        given = self._given(scores)
        of_answers = self.predictions(np.where(given, scores, -scores))
        confidence = np.where(has != given, of_answers, 0).max(1)
        wrong = np.flatnonzero((has != given).any(1))
        for row in wrong[np.argsort(-confidence[wrong], kind="stable")][:MISTAKES]:
            yield Mistake(
                sample=int(indices[row]),
                source=source(int(indices[row])),
                label=", ".join(names[has[row]]),
                predicted=", ".join(names[given[row]]),
                confidence=confidence[row],
            )

    def _given(self, scores: Array) -> Array:
        """For each sample and tag: whether the model gives it."""
        if not self.thresholds:
            return scores > 0
        thresholds = [self.thresholds.get(name, DEFAULT_THRESHOLD) for name in self.info.classes]
        return ranking.reaches(self.predictions(scores), np.array(thresholds))


def _mixed_tags(has: Array) -> Array:
    """The numbers of the tags that some samples have and others lack."""
    return np.flatnonzero(has.any(0) & ~has.all(0))


def _balanced_accuracy(is_given: Array, has_tag: Array) -> Any:
    recall = is_given[has_tag].mean()
    false_positive_rate = is_given[~has_tag].mean()
    return (1 + recall - false_positive_rate) / 2
