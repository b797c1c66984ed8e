"""Which way a metric is better."""

import re
from typing import Literal

Direction = Literal["max", "min"]

_LOWER_IS_BETTER = re.compile(r"loss|error|entropy|hinge|divergence|false_|(^|_)(mae|mape|r?mse|r?msle|err)(_|$)")
_HIGHER_IS_BETTER = re.compile(
    r"accuracy|fitness|precision|recall|sensitivity|specificity|f1|fbeta|top_?(k|\d)|(^|_)(acc|auc|iou|io_u|r2)(_|$)"
)


def direction_of(objective: str) -> Direction | None:
    """Which way a metric is better, going by its name. None where the name does not tell.

    >>> direction_of("val_top5_error"), direction_of("val_top5"), direction_of("val_kappa")
    ('min', 'max', None)
    """
    name = objective.lower()
    if _LOWER_IS_BETTER.search(name):
        return "min"
    if _HIGHER_IS_BETTER.search(name):
        return "max"
    return None


def is_maximized(objective: str, direction: Direction | None = None) -> bool:
    return (direction or direction_of(objective)) == "max"


def is_better(score: float, than: float | None, *, maximize: bool) -> bool:
    """Whether `score` is strictly better. Any score is better than None."""
    if than is None:
        return True
    if maximize:
        return score > than
    return score < than


def improves(score: float, loss: float | None, on: tuple[float | None, float | None], *, maximize: bool) -> bool:
    """Whether an epoch is a trial's best so far. Of equal scores, the lower validation loss wins.

    >>> improves(1.0, 0.02, (1.0, 0.05), maximize=True)
    True
    """
    best_score, best_loss = on
    if score == best_score and loss is not None and best_loss is not None:
        return loss < best_loss
    return is_better(score, best_score, maximize=maximize)


def spread_of(objective: str) -> str:
    """The name under which an epoch holds the objective's standard deviation over folds and repeats."""
    return f"{objective}_spread"
