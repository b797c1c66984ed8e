"""Each sample has any number of tags."""

from collections.abc import Sequence
from typing import Any

from cnntune.spec.tasks.base import TaskRules, Thresholds

DEFAULT_THRESHOLD = 0.5


class MultilabelRules(TaskRules):
    """The answer is every tag whose probability reaches its threshold."""

    metrics = (
        *("val_average_precision", "val_loss", "val_macro_f1", "val_micro_f1", "val_auc", "val_accuracy"),
        *("val_balanced_accuracy", "val_recall", "val_precision", "accuracy", "loss"),
    )
    activation = "sigmoid"
    output, outputs = "tag", "tags"

    def most_thresholds(self, class_count: int) -> int:
        return class_count

    def answer(self, output: Sequence[float], names: Sequence[str], thresholds: Thresholds) -> dict[str, Any]:
        probabilities = dict(zip(names, output, strict=True))
        tags = [tag for tag in names if probabilities[tag] >= thresholds.get(tag, DEFAULT_THRESHOLD)]
        return {"label": ", ".join(tags), "labels": tags, "probabilities": probabilities}

    def in_words(self, answer: dict[str, Any], spreads: Sequence[float]) -> list[str]:
        thresholds = answer.get("thresholds", {})
        cells = []
        for tag in answer["labels"]:
            cell = f"{tag} {answer['probabilities'][tag]:.3f}"
            if tag in thresholds:
                cell += f" (from {thresholds[tag]:.3g})"
            cells.append(cell)
        return cells or ["(no tags)"]
