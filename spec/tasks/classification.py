"""Each sample has one class."""

from collections.abc import Sequence
from typing import Any

from cnntune.spec.tasks.base import TaskRules, Thresholds


class ClassificationRules(TaskRules):
    """The answer is the likeliest class. Of two classes, the positive one may have a threshold instead."""

    metrics = (
        *("val_accuracy", "val_loss", "val_macro_f1", "val_auc", "val_balanced_accuracy", "val_average_precision"),
        *("val_recall", "val_precision", "accuracy", "loss"),
    )
    activation = "softmax"
    output, outputs = "class", "classes"

    def most_thresholds(self, class_count: int) -> int:
        return int(class_count == 2)

    def answer(self, output: Sequence[float], names: Sequence[str], thresholds: Thresholds) -> dict[str, Any]:
        probabilities = dict(zip(names, output, strict=True))
        label = _chosen_class(probabilities, thresholds)
        return {"label": label, "confidence": probabilities[label], "probabilities": probabilities}

    def in_words(self, answer: dict[str, Any], spreads: Sequence[float]) -> list[str]:
        # With a threshold, the label need not be the likelier class, so the line shows why it was chosen.
        thresholds = [f"({name} from {least:.3g})" for name, least in answer.get("thresholds", {}).items()]
        return [answer["label"], f"{answer['confidence']:.3f}", *thresholds]


def _chosen_class(probabilities: dict[str, float], thresholds: Thresholds) -> str:
    if not thresholds:
        return max(probabilities, key=probabilities.__getitem__)
    [(positive, threshold)] = thresholds.items()
    if probabilities[positive] >= threshold:
        return positive
    [negative] = probabilities.keys() - {positive}
    return negative
