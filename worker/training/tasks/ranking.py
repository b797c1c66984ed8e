"""How well a score puts the samples that have a class or tag above the others, and where to cut it."""

import numpy as np
from scipy import special

from cnntune.spec.sections.search import Threshold, WantedRecall
from cnntune.spec.wire.reports import Curves
from cnntune.worker.training.tasks.base import Array

MOST_CURVES = 100
_CURVE_POINTS = 100
_CONFIDENCE = 0.9
_HIGHEST_RECALL = 0.995
"""What a wanted recall of 1 is taken for, beyond the positives that were seen."""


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
    if isinstance(rule, WantedRecall):
        return _for_recall(probabilities, has, rule.recall)
    values, right, chosen = _cuts(probabilities.astype(np.float32), has)
    if rule == "f1":
        return _below(values, int(np.argmax(right / (chosen + right[-1]))))
    return _below(values, int(np.argmax(right / right[-1] - (chosen - right) / (chosen - right)[-1])))


def _for_recall(probabilities: Array, has: Array, recall: float) -> float:
    """One that reaches `recall` on new data with the chance `_CONFIDENCE`, however few the positives are."""
    values, right, _ = _cuts(probabilities.astype(np.float32), has)
    positives = int(right[-1])
    # If the true recall were just the wanted one, the number of positives below the threshold would be binomial.
    chances = special.bdtr(np.arange(positives), positives, 1 - recall)
    if tolerable := int((chances <= 1 - _CONFIDENCE).sum()):
        return _below(values, int(np.argmax(right >= positives - (tolerable - 1))))
    # Even the lowest positive is too high to be sure of. Their log-odds are taken as normal, to reach further down.
    odds = special.logit(probabilities.astype(np.float64).clip(1e-30, 1 - 1e-7))
    spread = odds[has].std(ddof=1) if positives > 2 else max(odds[has].std(), odds[~has].std())
    freedom = positives - 1 if positives > 2 else max(len(odds) - 2, 2)
    quantile = special.ndtri(min(recall, _HIGHEST_RECALL))
    # The one-sided tolerance factor, from the noncentral t distribution.
    reach = special.nctdtrit(freedom, quantile * np.sqrt(positives), _CONFIDENCE) / np.sqrt(positives)
    return min(
        _below(values, int(np.argmax(right >= positives))), float(special.expit(odds[has].mean() - reach * spread))
    )


def _below(values: Array, cut: int) -> float:
    """Halfway to the next lower sample in log-odds, so that rounding in another runtime moves no sample across."""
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
