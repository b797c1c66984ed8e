"""The metrics that a search can optimise."""

from cnntune.spec.sections.dataset import Task

METRICS: dict[Task, tuple[str, ...]] = {
    "classification": ("val_accuracy", "val_loss", "val_macro_f1", "val_auc", "accuracy", "loss"),
    "regression": ("val_loss", "val_mae", "mae", "loss"),
}
"""By task, the default first."""


def is_maximized(objective: str) -> bool:
    return not objective.endswith(("loss", "mae"))


def is_better(objective: str, score: float, than: float | None) -> bool:
    return than is None or (score > than if is_maximized(objective) else score < than)
