"""What each task asks of a spec: its metrics and its output layer. `worker/training/tasks` has the arithmetic."""

from dataclasses import dataclass

from cnntune.spec.sections.dataset import TaskName


@dataclass(frozen=True)
class TaskRules:
    metrics: tuple[str, ...]
    """The objectives that any model can be searched by, the default first."""
    activation: str | None
    """Of the output layer."""
    outputs: str
    """What the outputs are, in the plural."""

    @property
    def has_classes(self) -> bool:
        return self.activation is not None


TASKS: dict[TaskName, TaskRules] = {
    "classification": TaskRules(
        (
            *("val_accuracy", "val_loss", "val_macro_f1", "val_auc", "val_balanced_accuracy", "val_average_precision"),
            *("val_recall", "val_precision", "accuracy", "loss"),
        ),
        "softmax",
        "classes",
    ),
    "multilabel": TaskRules(
        (
            *("val_average_precision", "val_loss", "val_macro_f1", "val_micro_f1", "val_auc", "val_accuracy"),
            *("val_balanced_accuracy", "val_recall", "val_precision", "accuracy", "loss"),
        ),
        "sigmoid",
        "tags",
    ),
    "regression": TaskRules(("val_loss", "val_mae", "mae", "loss"), None, "targets"),
}
