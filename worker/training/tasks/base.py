"""The base class of the tasks. Three forms of a sample's answer recur:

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
CHANCE = 0.5
"""The AUC and the balanced accuracy of guessing. It stands in where the samples cannot tell."""
SMALLEST_SHARE = 1e-9
SMALLEST_PROBABILITY = 1e-300
"""These two stand in for 0, which has no logarithm."""


class Task(ABC):
    """One task's part in training: its labels, its loss, its metrics and the winner's report.

    Methods that take `Any` work on tensors, inside a traced step. Those that take `Array` work in NumPy.
    """

    merit: ClassVar[str]
    """The metric that every epoch reports beside the loss."""

    def __init__(self, info: DatasetInfo) -> None:
        self.info = info
        self.rules = info.rules
        self.metrics = tuple(dict.fromkeys(name.removeprefix("val_") for name in self.rules.metrics))
        """The names that `measure` takes, the default objective first."""
        self.focal_gamma = 0.0
        """Above 0, training uses the focal loss. `measure` always gives the plain loss, so that trials compare."""
        self.thresholds: Mapping[str, float] = {}
        self.offset = np.zeros(info.outputs)
        self.scale = np.ones(info.outputs)
        """A label in the user's units is what the network learns, times `scale`, plus `offset`."""

    def known_metric(self, objective: str | None) -> str:
        """The objective as one of `metrics` or, where only a user's own code can measure it, the default."""
        name = (objective or "").removeprefix("val_")
        if name in self.metrics:
            return name
        return self.metrics[0]

    def with_thresholds(self, thresholds: Mapping[str, float]) -> Self:
        """A copy of the task that decides by these thresholds, as a delivered model's card does."""
        task = copy(self)
        task.thresholds = thresholds
        return task

    def choose_thresholds(self, scores: Array, labels: Array, rule: Threshold) -> dict[str, float]:
        """The thresholds that suit `rule`, by name. A class or tag that every sample has, or none, is left out."""
        return {}

    def labels(self, y: Array) -> Array:
        """The labels for some of a packed set's `y`."""
        return y.reshape(len(y), -1).astype(np.float32)

    def ordinary_loss(self, y: Array) -> float:
        """A loss that a healthy model can have on one batch. Divergence is judged against it."""
        return 1.0

    def reported(self, name: str, value: float) -> float:
        """Converts a metric from the standardised units of training to the user's own."""
        return value

    @abstractmethod
    def guess(self, labels: Array) -> tuple[str, Array]:
        """The best constant answer for these training labels: in words, and as one row of scores."""

    def class_weights(self, recipe: Recipe, labels: Array) -> Array:
        """What `training.class_weights` means for each output, given the training labels."""
        return np.ones(self.info.outputs, np.float32)

    def targets(self, labels: Any, smoothing: Any = 0.0) -> Any:
        """The targets for a batch's labels, with that much label smoothing."""
        return tf.convert_to_tensor(labels)

    def sample_weights(self, labels: Any, class_weights: Any) -> Any:
        """Each sample's weight in the loss, as a column."""
        return tf.ones_like(labels[:, :1])

    @abstractmethod
    def keras_loss(self, *, from_logits: bool, single_unit: bool) -> keras.losses.Loss:
        """The loss for a model that was compiled without one. With `single_unit`, one output stands for two classes."""

    @abstractmethod
    def loss(self, scores: Any, targets: Any, shares: Any) -> tuple[Any, Any]:
        """The losses of `keras_loss`, weighted by `shares` and summed, and that sum's gradient by the scores."""

    @abstractmethod
    def summed_merit(self, scores: Any, targets: Any) -> Any:
        """The metric `merit`, summed over a batch's samples."""

    @abstractmethod
    def predictions(self, scores: Array) -> Array:
        """What the exported model gives: probabilities, or the numbers."""

    @abstractmethod
    def scores(self, predictions: Array) -> Array:
        """The inverse of `predictions`. An ensemble averages predictions, and is measured on their scores."""

    def likeliest(self, scores: Array) -> Array:
        """The labels that a model answers with these scores, going by `thresholds` if there are any."""
        return scores

    @abstractmethod
    def doubts(self, scores: Array, labels: Array) -> Array:
        """For each sample: how strongly the scores speak against its label. 0 where they agree with it."""

    def written(self, labels: Array) -> list[str]:
        """The labels as text, as `samples.csv` has them."""
        encoded = LABELS[self.info.task](labels, self.info.classes)
        return [encoded.written(row) for row in range(len(labels))]

    def soft_targets(self, scores: Array) -> Array:
        """The targets that these scores fit perfectly."""
        if self.rules.has_classes:
            return self.predictions(scores)
        return scores

    def share_of(self, name: str, scores: Array, labels: Array) -> int | None:
        """The denominator of a metric that is a plain share of samples, such as accuracy. None for any other."""
        return None

    @abstractmethod
    def measure(self, name: str, scores: Array, labels: Array) -> float:
        """One of `metrics`, over all of these samples, in the units of training."""

    def report(
        self, scores: Array, labels: Array, indices: Array, source: Callable[[int], str | None]
    ) -> dict[str, Any]:
        """Further fields of the winner's `Evaluation`. `indices` are the samples' places in the data set."""
        return {}


def mean_or(values: Any, otherwise: float) -> float:
    """The mean of `values`, or `otherwise` if there are none."""
    if not len(values):
        return otherwise
    return float(np.mean(values))


def precision_recall_f1(right: int, true: int, predicted: int) -> dict[str, float]:
    """One class's metrics, from how many samples are rightly given it, have it, and are given it."""
    return {
        "precision": right / max(predicted, 1),
        "recall": right / max(true, 1),
        "f1": 2 * right / max(true + predicted, 1),
    }
