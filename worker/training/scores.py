"""Metrics over a whole split, from a logit for each class or from predicted numbers."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.wire.reports import ClassReport, Evaluation, Mistake

Array = NDArray[Any]
Metric = Callable[[Array, Array], float]
_MISTAKES = 24
_RESAMPLES = 200
_RESAMPLED_VALUES = 20_000_000
_Z_95 = 1.959964


def measure(name: str, scores: Array, labels: Array) -> float:
    """One metric, named without `val_`. Whole-number labels mean classes."""
    if labels.dtype.kind == "f":
        errors = scores.astype(np.float64) - labels
        return float(np.mean(np.abs(errors) if name == "mae" else errors**2))
    match name:
        case "accuracy":
            return float(np.mean(scores.argmax(1) == labels))
        case "macro_f1":
            matrix = confusion_matrix(scores, labels)
            seen = matrix.sum(0) + matrix.sum(1)
            return float(np.mean(2 * matrix.diagonal()[seen > 0] / seen[seen > 0]))
        case "auc":
            return _auc(log_probabilities(scores), labels)
    return float(-log_probabilities(scores)[np.arange(len(labels)), labels].mean())


def log_probabilities(logits: Array) -> Array:
    shifted = logits.astype(np.float64) - logits.max(1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(1, keepdims=True)))


def confusion_matrix(scores: Array, labels: Array) -> Array:
    classes = scores.shape[1]
    return np.bincount(labels * classes + scores.argmax(1), minlength=classes**2).reshape(classes, classes)


def evaluation(
    scores: Array, labels: Array, indices: Array, info: DatasetInfo, metrics: dict[str, float], name: str, judge: Metric
) -> Evaluation:
    """`metrics` holds `name`, the objective, which `judge` measures."""
    low, high = _interval(name, judge, scores, labels)
    # The reported loss may hold a weight penalty, which does not depend on the samples.
    shift = metrics[name] - judge(scores, labels)
    report = Evaluation(samples=len(labels), score=metrics[name], interval=(low + shift, high + shift), metrics=metrics)
    if info.task != "classification":
        return report
    matrix, names = confusion_matrix(scores, labels), list(info.classes)
    details = {
        "confusion_matrix": tuple(map(tuple, matrix.tolist())),
        "classes": tuple(_class_report(matrix, index, name) for index, name in enumerate(names)),
        "mistakes": _mistakes(scores, labels, indices, names),
    }
    return report.model_copy(update=details)


def _auc(scores: Array, labels: Array) -> float:
    """Each class against the rest, averaged over the classes that are present."""
    areas = []
    for label in np.unique(labels):
        own, others = scores[labels == label, label], np.sort(scores[labels != label, label])
        if len(others):
            below = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
            areas.append(below.mean() / (2 * len(others)))
    return float(np.mean(areas)) if areas else 0.5


def _interval(name: str, judge: Metric, scores: Array, labels: Array) -> tuple[float, float]:
    count, score = len(labels), judge(scores, labels)
    if name == "accuracy":
        # Wilson's interval, which stays honest near 100%.
        weight = _Z_95**2 / count
        middle, reach = score + weight / 2, _Z_95 * np.sqrt((score * (1 - score) + weight / 4) / count)
        low, high = (middle - reach) / (1 + weight), (middle + reach) / (1 + weight)
        return max(0.0, min(score, low)), min(1.0, max(score, high))
    random = np.random.default_rng(0)
    draws = (random.integers(count, size=count) for _ in range(min(_RESAMPLES, 40 + _RESAMPLED_VALUES // scores.size)))
    low, high = np.percentile([judge(scores[rows], labels[rows]) for rows in draws], [2.5, 97.5])
    return min(float(low), score), max(float(high), score)


def _class_report(matrix: Array, index: int, name: str) -> ClassReport:
    right, true, predicted = int(matrix[index, index]), int(matrix[index].sum()), int(matrix[:, index].sum())
    return ClassReport(
        name=name,
        precision=right / max(predicted, 1),
        recall=right / max(true, 1),
        f1=2 * right / max(true + predicted, 1),
        samples=true,
    )


def _mistakes(scores: Array, labels: Array, indices: Array, names: list[str]) -> tuple[Mistake, ...]:
    predicted, confidence = scores.argmax(1), np.exp(log_probabilities(scores).max(1))
    wrong = np.flatnonzero(predicted != labels)
    return tuple(
        Mistake(
            sample=int(indices[row]),
            label=names[labels[row]],
            predicted=names[predicted[row]],
            confidence=confidence[row],
        )
        for row in wrong[np.argsort(-confidence[wrong], kind="stable")][:_MISTAKES]
    )
