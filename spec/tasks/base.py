"""What a spec, a model's card and the command line need to know of a task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal

Activation = Literal["softmax", "sigmoid"] | None
Thresholds = Mapping[str, float]
"""By name: the least probability at which a class or a tag is chosen."""


class TaskRules(ABC):
    """One task's part in specs and answers. `DatasetInfo.rules` gives that of a data set."""

    metrics: ClassVar[tuple[str, ...]]
    """The objectives that any model can be searched by, the default first."""
    activation: ClassVar[Activation]
    """Of the output layer."""
    output: ClassVar[str]
    """What one output is called in messages."""
    outputs: ClassVar[str]
    """The same in the plural."""

    @property
    def has_classes(self) -> bool:
        """Whether the outputs are probabilities that have names. Otherwise they are amounts."""
        return self.activation is not None

    @property
    def is_exclusive(self) -> bool:
        """Whether each sample has exactly one class, so that its label is an index and not a row."""
        return self.activation == "softmax"

    @property
    def is_independent(self) -> bool:
        """Whether each output is a yes or a no of its own."""
        return self.activation == "sigmoid"

    @abstractmethod
    def most_thresholds(self, class_count: int) -> int:
        """How many of so many classes can have a threshold."""

    @abstractmethod
    def answer(self, output: Sequence[float], names: Sequence[str], thresholds: Thresholds) -> dict[str, Any]:
        """A model's output for one sample, as an item of `cnntune predict --json` without its path."""

    @abstractmethod
    def in_words(self, answer: dict[str, Any], spreads: Sequence[float]) -> list[str]:
        """The cells of the line that `cnntune predict` prints. The targets' `spreads` set how many digits matter."""
