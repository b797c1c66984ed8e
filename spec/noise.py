"""How far a score can be trusted, from the number of samples behind it."""

import math

from cnntune.spec.sections.dataset import DatasetInfo

_Z_95 = 1.959964
_WIDEST_NEAR_TIE = 0.01
DISAGREEMENT = 0.3
"""Two models are scored on the same samples, so only this share of their mistakes adds noise to their difference."""
_HANDICAP = 0.03
"""For each factor of e: a model ten times as large and as slow has to make 7% fewer mistakes."""
_SLIGHT_WEIGHTS, _SLIGHT_FLOPS = 1e6, 1e8
"""Nobody minds a model up to this size."""
_BY_CLASS = ("balanced_accuracy", "macro_f1", "auc", "recall", "precision", "average_precision")
_SHARES = ("accuracy", "micro_f1", *_BY_CLASS)
_RELATIVE_DEVIATIONS = {"val_loss": math.sqrt(2), "val_mae": math.sqrt(math.pi / 2 - 1)}
"""Of one sample's squared or absolute error, where errors are normal."""


def wilson(score: float, count: float) -> tuple[float, float]:
    """The 95% interval of a share. It stays honest near 100%."""
    if not count:
        return 0.0, 1.0
    weight = _Z_95**2 / count
    middle, reach = score + weight / 2, _Z_95 * math.sqrt((score * (1 - score) + weight / 4) / count)
    low, high = (middle - reach) / (1 + weight), (middle + reach) / (1 + weight)
    return max(0.0, min(score, low)), min(1.0, max(score, high))


def effective_samples(objective: str, info: DatasetInfo, samples: int) -> float:
    """What so many validation samples are worth to this objective, which may hang on the rare classes alone."""
    name = objective.removeprefix("val_")
    counts = {each: count * samples / info.samples for each, count in info.classes.items() if count}
    if name not in _BY_CLASS or not counts:
        return samples
    if info.positive_class in counts and name.endswith(("recall", "precision")):
        return counts[info.positive_class]
    return len(counts) ** 2 / sum(1 / count for count in counts.values())


def near_tie(objective: str, samples: float | None) -> float:
    """One sample's worth of a score from 0 to 1. Other scores only tie exactly."""
    return min(1 / samples, _WIDEST_NEAR_TIE) * (1 + 1e-6) if samples and _is_share(objective) else 0.0


def margin(objective: str, score: float, samples: float | None) -> float | None:
    """From the best score to the worse end of its 95% interval, roughly. None for a metric of unknown noise."""
    if samples and _is_share(objective) and 0 <= score <= 1:
        return score - wilson(score, samples)[0]
    if samples and objective in _RELATIVE_DEVIATIONS:
        return _Z_95 * abs(score) * _RELATIVE_DEVIATIONS[objective] / math.sqrt(samples)
    return None


def paired_deviation(objective: str, score: float, samples: float | None) -> float:
    """The standard deviation of the difference between two good models' scores on the same samples. 0 if unknown."""
    return math.sqrt(DISAGREEMENT) * (margin(objective, score, samples) or 0.0) / _Z_95


def log_error(score: float, samples: float, *, is_share: bool) -> float:
    """The scale on which models are compared: -0.1 is about a tenth fewer mistakes. A perfect share has half of one."""
    return math.log(max(1 - score, 0) + 0.5 / samples if is_share else max(score, 1e-12))


def size_handicap(parameter_count: int, flops: int) -> float:
    """What is added to a model's `log_error` for its size and its speed."""
    return _HANDICAP * math.log(max(parameter_count, _SLIGHT_WEIGHTS) * max(flops, _SLIGHT_FLOPS)) / 2


def _is_share(objective: str) -> bool:
    return objective.startswith("val_") and objective.removeprefix("val_") in _SHARES
