"""How well a score puts the samples that have a class or tag above the others, and where to cut it."""

import numpy as np

from cnntune.spec.sections.search import Threshold
from cnntune.spec.wire.reports import Curves
from cnntune.worker.training.tasks.base import Array

MOST_CURVES = 100
_CURVE_POINTS = 100


def area_under_roc(positives: Array, negatives: Array) -> float:
    ordered = np.sort(negatives)
    below = np.searchsorted(ordered, positives, "left") + np.searchsorted(ordered, positives, "right")
    return float(below.mean() / (2 * len(ordered)))


def average_precision(scores: Array, has: Array) -> float:
    """The mean, over the samples that have it, of the precision among all that score at least as high."""
    everyone, positives = np.sort(scores), np.sort(scores[has])
    at_least = len(everyone) - np.searchsorted(everyone, positives)
    return float(np.mean((len(positives) - np.searchsorted(positives, positives)) / at_least))


def curves(name: str, scores: Array, has: Array) -> Curves:
    _, right, chosen = _cuts(scores, has)
    recall, false_rate = right / right[-1], (chosen - right) / (chosen - right)[-1]
    # Evenly along the ROC curve, so that a few positives among many negatives keep their steps.
    kept = np.unique(np.searchsorted(recall + false_rate, np.linspace(0, 2, _CURVE_POINTS)))
    points = np.column_stack([false_rate, recall, right / chosen])[kept].round(4).tolist()
    return Curves(
        name=name,
        roc=((0.0, 0.0), *((x, y) for x, y, _ in points)),
        precision_recall=tuple((x, y) for _, x, y in points),
    )


def choose_threshold(probabilities: Array, has: Array, rule: Threshold) -> float:
    """Halfway to the next lower sample in log-odds, so that rounding in another runtime moves no sample across."""
    values, right, chosen = _cuts(probabilities.astype(np.float32), has)
    if rule == "f1":
        cut = int(np.argmax(right / (chosen + right[-1])))
    else:
        cut = int(np.argmax(right / right[-1] >= rule.recall))
    if cut == len(values) - 1:
        return float(values[cut] / 2)
    pair = values[cut : cut + 2].astype(np.float64)
    odds = np.sqrt(np.prod(pair.clip(1e-38) / (1 - pair).clip(1e-8)))
    return float(np.clip(odds / (1 + odds), np.nextafter(pair[1], 1), pair[0]))


def reaches(probabilities: Array, thresholds: Array | float) -> Array:
    """As the exported model's output would, which has 32 bits."""
    return np.asarray(probabilities.astype(np.float32).astype(np.float64) >= thresholds)


def _cuts(scores: Array, has: Array) -> tuple[Array, Array, Array]:
    """For each distinct score, from the highest: itself, and how many positives and samples reach it."""
    order = np.argsort(-scores, kind="stable")
    ordered = scores[order]
    last = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], True))
    return ordered[last], has[order].cumsum()[last], last + 1
