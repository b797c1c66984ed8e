"""Each sample has one or more numbers."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

from cnntune.spec.tasks.base import TaskRules, Thresholds
from cnntune.spec.text.amounts import format_amount


class RegressionRules(TaskRules):
    """The answer is the model's output as it is."""

    metrics = ("val_loss", "val_mae", "mae", "loss")
    activation = None
    output, outputs = "target", "targets"

    def most_thresholds(self, class_count: int) -> int:
        return 0

    def answer(self, output: Sequence[float], names: Sequence[str], thresholds: Thresholds) -> dict[str, Any]:
        return {"values": list(output)}

    def in_words(self, answer: dict[str, Any], spreads: Sequence[float]) -> list[str]:
        return list(map(format_amount, answer["values"], spreads or repeat(0.0)))
