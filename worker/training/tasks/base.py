"""What a task has to say. Three forms of a sample's answer recur:

labels   as the data has them: a class number, a 0 or 1 for each tag, or the numbers to predict, standardised
targets  what a loss is given: a float for each output, which smoothing and mixup may have softened
scores   what the model says: a logit for each class or tag, or the predicted numbers
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, ClassVar, Self

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from cnntune.dataset.labelling.encoded import LABELS
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.recipe import Recipe
from cnntune.spec.sections.search import Threshold

Array = NDArray[Any]
MISTAKES = 1000
"""How many of the winner's mistakes are listed."""


class Task(ABC):
    merit: ClassVar[str]
    """The metric that every epoch reports beside the loss."""

    def __init__(self, info: DatasetInfo) -> None:
        self.info = info
        self.rules = info.rules
        self.metrics = tuple(dict.fromkeys(name.removeprefix("val_") for name in self.rules.metrics))
        """All that `measure` knows, the default objective first."""
        self.focal_gamma = 0.0
        """Of the training loss. `measure` always gives the plain one, so that trials can be compared."""
        self.thresholds: Mapping[str, float] = {}
        self.offset, self.scale = np.zeros(info.outputs), np.ones(info.outputs)
        """A label in the user's units is what the network learns, times `scale`, plus `offset`."""

    def known_metric(self, objective: str | None) -> str:
        """The objective as one of `metrics` or, where only a user's own code can measure it, the default."""
        name = (objective or "").removeprefix("val_")
        return name if name in self.metrics else self.metrics[0]

    def with_thresholds(self, thresholds: Mapping[str, float]) -> Self:
        """One that measures and reports the answers that a model card with these thresholds gives."""
        task = copy(self)
        task.thresholds = thresholds
        return task

    def choose_thresholds(self, scores: Array, labels: Array, rule: Threshold) -> dict[str, float]:
        """Leaves out a class or tag that all of the samples have, or none."""
        return {}

    def labels(self, y: Array) -> Array:
        """From a packed set's `y`."""
        return y.reshape(len(y), -1).astype(np.float32)

    def ordinary_loss(self, y: Array) -> float:
        """A loss that a sound model may well have on some batch."""
        return 1.0

    def reported(self, name: str, value: float) -> float:
        """A metric in the units that users know, from those that it is trained and measured in."""
        return value

    @abstractmethod
    def guess(self, labels: Array) -> tuple[str, Array]:
        """The best constant answer for these training labels: in words, and as one row of scores."""

    def class_weights(self, recipe: Recipe, labels: Array) -> Array:
        return np.ones(self.info.outputs, np.float32)

    def targets(self, labels: Any, smoothing: Any = 0.0) -> Any:
        return tf.convert_to_tensor(labels)

    def sample_weights(self, labels: Any, class_weights: Any) -> Any:
        """A column."""
        return tf.ones_like(labels[:, :1])

    @abstractmethod
    def keras_loss(self, *, from_logits: bool, single_unit: bool) -> keras.losses.Loss:
        """For a model that comes without one. It takes targets."""

    @abstractmethod
    def loss(self, scores: Any, targets: Any, shares: Any) -> tuple[Any, Any]:
        """The same loss, summed with each sample's share, and its gradient with respect to the scores."""

    @abstractmethod
    def summed_merit(self, scores: Any, targets: Any) -> Any: ...

    @abstractmethod
    def predictions(self, scores: Array) -> Array:
        """What the exported model gives: probabilities, or the numbers."""

    @abstractmethod
    def scores(self, predictions: Array) -> Array:
        """The way back, for the mean of several models' predictions."""

    def likeliest(self, scores: Array) -> Array:
        """The labels that a model answers with these scores, by any thresholds."""
        return scores

    @abstractmethod
    def doubts(self, scores: Array, labels: Array) -> Array:
        """For each sample: how strongly the scores speak against its label. 0 where they agree with it."""

    def written(self, labels: Array) -> list[str]:
        """As `samples.csv` has them."""
        targets = LABELS[self.info.task](labels, self.info.classes)
        return [targets.written(row) for row in range(len(labels))]

    def soft_targets(self, scores: Array) -> Array:
        """The targets that these scores fit perfectly."""
        return self.predictions(scores) if self.rules.has_classes else scores

    def share_of(self, name: str, scores: Array, labels: Array) -> int | None:
        """For a metric that is a plain share of some samples: how many they are."""
        return None

    @abstractmethod
    def measure(self, name: str, scores: Array, labels: Array) -> float:
        """One of `metrics`, over a whole split."""

    def report(
        self, scores: Array, labels: Array, indices: Array, source: Callable[[int], str | None]
    ) -> dict[str, Any]:
        """Further fields of the winner's `Evaluation`. `indices` are the samples' places in the data set."""
        return {}


def mean_or(values: Any, otherwise: float) -> float:
    return float(np.mean(values)) if len(values) else otherwise


def precision_recall_f1(right: int, true: int, predicted: int) -> dict[str, float]:
    return {
        "precision": right / max(predicted, 1),
        "recall": right / max(true, 1),
        "f1": 2 * right / max(true + predicted, 1),
    }
