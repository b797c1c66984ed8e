"""How well a score puts the samples that have a class or tag above the others, and where to put its threshold.

`has` is true for the P positives, and false for the N negatives. TP positives and FP negatives reach a threshold.

    recall = TP / P        precision = TP / (TP + FP)        false positive rate = FP / N

The rules for a threshold:

    f1           the highest 2 TP / (TP + FP + P)
    balanced     the highest recall - false positive rate (Youden's J), which is the highest balanced accuracy
    {recall: r}  a one-sided tolerance limit: with the chance `_CONFIDENCE`, a share r of new positives reaches it
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from cnntune.spec.sections.search import Threshold, WantedRecall
from cnntune.spec.wire.reports import Curves
from cnntune.worker.training.tasks.base import Array

MOST_CURVES = 100
_CURVE_POINTS = 100
"""These two bound the size of a report: the classes that get curves, and the points on each."""
_CONFIDENCE = 0.9
"""A higher one would miss a wanted recall less often, at the price of more false positives."""
_HIGHEST_RECALL = 0.995
"""Stands in for a wanted recall of 1, which no limit under a normal distribution can promise."""


class _Cuts(NamedTuple):
    """What each distinct score would give as the threshold, from the highest score to the lowest."""

    scores: Array
    true_positives: Array
    predicted: Array
    """TP + FP."""

    @property
    def positives(self) -> int:
        return int(self.true_positives[-1])

    @property
    def recall(self) -> Array:
        return self.true_positives / self.positives

    @property
    def false_positive_rate(self) -> Array:
        false_positives = self.predicted - self.true_positives
        return np.asarray(false_positives / false_positives[-1])

    def threshold_finding(self, positives: int) -> float:
        """The highest threshold that so many positives reach."""
        return _just_below(self.scores, int(np.argmax(self.true_positives >= positives)))


def is_mixed(has: Array) -> bool:
    """Whether there are both positives and negatives."""
    return bool(has.any() and not has.all())


def area_under_roc(positives: Array, negatives: Array) -> float:
    """The chance that a positive scores above a negative. A tie counts as a half."""
    ordered = np.sort(negatives)
    below = np.searchsorted(ordered, positives, "left") + np.searchsorted(ordered, positives, "right")
    return float(below.mean() / (2 * len(ordered)))


def average_precision(scores: Array, has: Array) -> float:
    """The mean, over the positives, of the precision among all samples that score at least as high."""
    everyone, positives = np.sort(scores), np.sort(scores[has])
    predicted = len(everyone) - np.searchsorted(everyone, positives)
    true_positives = len(positives) - np.searchsorted(positives, positives)
    return float(np.mean(true_positives / predicted))


def curves(name: str, scores: Array, has: Array) -> Curves:
    """One class's ROC curve and precision-recall curve."""
    cuts = _cuts(scores, has)
    # The points lie evenly along the ROC curve, so that a few positives among many negatives keep their steps.
    along = cuts.recall + cuts.false_positive_rate
    kept = np.unique(np.searchsorted(along, np.linspace(0, 2, _CURVE_POINTS)))
    precisions = cuts.true_positives / cuts.predicted
    points = np.column_stack([cuts.false_positive_rate, cuts.recall, precisions])[kept].round(4).tolist()
    return Curves(
        name=name,
        roc=((0.0, 0.0), *((rate, recall) for rate, recall, _ in points)),
        precision_recall=tuple((recall, precision) for _, recall, precision in points),
    )


def choose_threshold(probabilities: Array, has: Array, rule: Threshold) -> float:
    """The threshold that suits `rule` on these samples, which need both positives and negatives."""
    if isinstance(rule, WantedRecall):
        return _for_recall(probabilities, has, rule.recall)
    cuts = _cuts(probabilities.astype(np.float32), has)
    if rule == "f1":
        quality = cuts.true_positives / (cuts.predicted + cuts.positives)
    else:
        quality = cuts.recall - cuts.false_positive_rate
    return _just_below(cuts.scores, int(np.argmax(quality)))


def _for_recall(probabilities: Array, has: Array, recall: float) -> float:
    """A threshold that reaches `recall` on new data with the chance `_CONFIDENCE`, however few the positives are."""
    cuts = _cuts(probabilities.astype(np.float32), has)
    # If the true recall were only the wanted one, the number of missed positives would be binomial. The threshold may
    # miss as many as still rules that out, with the chance `_CONFIDENCE` (Wilks' limit).
    chance_of_so_few = special.bdtr(np.arange(cuts.positives), cuts.positives, 1 - recall)
    allowed_misses = int((chance_of_so_few <= 1 - _CONFIDENCE).sum()) - 1
    if allowed_misses >= 0:
        return cuts.threshold_finding(cuts.positives - allowed_misses)
    # With so few positives, even missing none is not enough. The threshold has to go below the lowest of them.
    return min(cuts.threshold_finding(cuts.positives), _normal_tolerance_limit(probabilities, has, recall))


def _normal_tolerance_limit(probabilities: Array, has: Array, recall: float) -> float:
    """The limit if the positives' log-odds are normal: their mean, less a factor times their spread."""
    positives = int(has.sum())
    log_odds = special.logit(probabilities.astype(np.float64).clip(1e-30, 1 - 1e-7))
    if positives > 2:
        spread = log_odds[has].std(ddof=1)
        degrees_of_freedom = positives - 1
    else:
        # One or two positives tell little of their spread, so the negatives' serves where it is wider.
        spread = max(log_odds[has].std(), log_odds[~has].std())
        degrees_of_freedom = max(len(log_odds) - 2, 2)
    quantile = special.ndtri(min(recall, _HIGHEST_RECALL))
    # The one-sided tolerance factor, from the noncentral t distribution.
    factor = special.nctdtrit(degrees_of_freedom, quantile * np.sqrt(positives), _CONFIDENCE) / np.sqrt(positives)
    return float(special.expit(log_odds[has].mean() - factor * spread))


def _just_below(values: Array, cut: int) -> float:
    """A threshold halfway in log-odds from `values[cut]` to the next lower value.

    With that margin, another runtime's rounding moves no sample across.
    """
    if cut == len(values) - 1:
        return float(values[cut] / 2)
    pair = values[cut : cut + 2].astype(np.float64)
    odds = np.sqrt(np.prod(pair.clip(1e-38) / (1 - pair).clip(1e-8)))
    return float(np.clip(odds / (1 + odds), np.nextafter(pair[1], 1), pair[0]))


def reaches(probabilities: Array, thresholds: Array | float) -> Array:
    """Whether each probability reaches its threshold, once it is rounded to 32 bits as the exported model's is."""
    return np.asarray(probabilities.astype(np.float32).astype(np.float64) >= thresholds)


def _cuts(scores: Array, has: Array) -> _Cuts:
    order = np.argsort(-scores, kind="stable")
    ordered = scores[order]
    last_of_ties = np.flatnonzero(np.append(ordered[1:] != ordered[:-1], True))
    return _Cuts(ordered[last_of_ties], has[order].cumsum()[last_of_ties], last_of_ties + 1)
