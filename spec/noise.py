"""How far a score can be trusted, from the number of samples behind it.

A *share* is a score from 0 to 1, such as accuracy, whose noise is taken to be that of a binomial proportion.

p  a share        n  the samples behind it        z  the normal quantile of a 95% interval
Wilson's interval is (p + z²/2n ± z sqrt(p (1 - p) / n + z²/4n²)) / (1 + z²/n).
"""

import math

from cnntune.spec.sections.dataset import DatasetInfo

_Z_95 = 1.959964
_WIDEST_NEAR_TIE = 0.01
"""However few the samples are, shares further apart than this do not tie."""
_ROUNDING_SLACK = 1e-6
DISAGREEMENT = 0.3
"""Two models are scored on the same samples, so only this share of their mistakes adds noise to their difference."""
_HANDICAP = 0.03
"""The log error added for each factor of e in size: a model ten times as large must make 7% fewer mistakes."""
# Models up to this size count as equally small.
_SLIGHT_WEIGHTS = 1e6
_SLIGHT_FLOPS = 1e8
_BY_CLASS = ("balanced_accuracy", "macro_f1", "auc", "recall", "precision", "average_precision")
"""The shares in which a rare class counts as much as a common one."""
_SHARES = ("accuracy", "micro_f1", *_BY_CLASS)
_RELATIVE_DEVIATIONS = {"val_loss": math.sqrt(2), "val_mae": math.sqrt(math.pi / 2 - 1)}
"""The standard deviation of one sample's squared or absolute error, over its mean, where errors are normal."""


def wilson(score: float, count: float) -> tuple[float, float]:
    """Wilson's 95% interval of a share. Unlike the normal approximation, it does not shrink to nothing at 100%."""
    if not count:
        return 0.0, 1.0
    weight = _Z_95**2 / count
    middle = score + weight / 2
    half_width = _Z_95 * math.sqrt((score * (1 - score) + weight / 4) / count)
    low = (middle - half_width) / (1 + weight)
    high = (middle + half_width) / (1 + weight)
    # Rounding must not leave the score outside its own interval.
    return max(0.0, min(score, low)), min(1.0, max(score, high))


def effective_samples(objective: str, info: DatasetInfo, samples: int) -> float:
    """The n behind this objective's noise, given so many validation samples. Rare classes make it smaller."""
    name = objective.removeprefix("val_")
    counts = {each: count * samples / info.samples for each, count in info.classes.items() if count}
    if name not in _BY_CLASS or not counts:
        return samples
    if info.positive_class in counts and name.endswith(("recall", "precision")):
        return counts[info.positive_class]
    # A mean over k classes varies as a share of k² / sum(1 / count) samples does.
    return len(counts) ** 2 / sum(1 / count for count in counts.values())


def near_tie(objective: str, samples: float | None) -> float:
    """The widest gap at which two scores count as equal: one sample's worth of a share, and 0 for other scores."""
    if not samples or not _is_proportion(objective):
        return 0.0
    return min(1 / samples, _WIDEST_NEAR_TIE) * (1 + _ROUNDING_SLACK)


def margin(objective: str, score: float, samples: float | None) -> float | None:
    """The rough distance from a score to the worse end of its 95% interval. None for a metric of unknown noise."""
    if samples and _is_proportion(objective) and 0 <= score <= 1:
        low, _ = wilson(score, samples)
        return score - low
    if samples and objective in _RELATIVE_DEVIATIONS:
        return _Z_95 * abs(score) * _RELATIVE_DEVIATIONS[objective] / math.sqrt(samples)
    return None


def paired_deviation(objective: str, score: float, samples: float | None) -> float:
    """The standard deviation of the difference between two good models' scores on the same samples. 0 if unknown."""
    return math.sqrt(DISAGREEMENT) * (margin(objective, score, samples) or 0.0) / _Z_95


def log_error(score: float, samples: float, *, is_proportion: bool) -> float:
    """The logarithm of a model's error, on which models are compared: -0.1 is about a tenth fewer mistakes."""
    if is_proportion:
        # Half a mistake is added, so that a perfect share has a finite logarithm.
        return math.log(max(1 - score, 0) + 0.5 / samples)
    return math.log(max(score, 1e-12))


def size_handicap(parameter_count: int, flops: int) -> float:
    """What is added to a model's `log_error` for its size: the geometric mean of its weights and its FLOPs."""
    return _HANDICAP * math.log(max(parameter_count, _SLIGHT_WEIGHTS) * max(flops, _SLIGHT_FLOPS)) / 2


def _is_proportion(objective: str) -> bool:
    return objective.startswith("val_") and objective.removeprefix("val_") in _SHARES
