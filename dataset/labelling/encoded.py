"""A data set's labels as an array, in the form that its task gives them. `spec/tasks` lists the parts of a task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from cnntune.dataset.context import Array
from cnntune.dataset.labelling.spelling import plain_numbers
from cnntune.spec.errors import InputError, suggest
from cnntune.spec.tasks import TASKS, TaskName
from cnntune.spec.text.counting import counted

_SMALLEST_STRATUM = 20
"""A combination of tags with fewer samples would give a test split of a tenth fewer than two."""
_MOST_BANDS, _SAMPLES_IN_A_BAND = 10, 20
"""A regression's range is split in deciles, or in fewer bands where those would be too small to divide."""


class Labels(ABC):
    """A data set's labels.

    `y` has a row for each sample. `classes` has each class's or tag's count, in the order of the outputs.

    >>> labels = ClassLabels.counted(np.array([1, 0, 1]), ["cat", "dog"])
    >>> labels.classes, labels.written(0)
    ({'cat': 1, 'dog': 2}, 'dog')
    """

    task: ClassVar[TaskName]

    def __init__(self, y: Array, classes: Mapping[str, int]) -> None:
        self.y = y
        self.classes = dict(classes)
        self.rules = TASKS[self.task]

    @classmethod
    def counted(cls, y: Array, names: Sequence[str]) -> Self:
        counts = cls.count(y, len(names))
        return cls(y, dict(zip(names, counts.tolist(), strict=True)))

    @cached_property
    def names(self) -> list[str]:
        return list(self.classes)

    @staticmethod
    @abstractmethod
    def count(y: Array, class_count: int) -> Array:
        """How many of these samples have each class or tag."""

    @abstractmethod
    def written(self, row: int) -> str:
        """A sample's label as `samples.csv` has it."""

    @abstractmethod
    def parsed(self, text: str, path: str) -> Array:
        """The way back from `written`, to a row of `y`. An error names the sample by its `path`."""

    @abstractmethod
    def strata(self) -> Array:
        """A number for each sample. A drawn split gives each side its share of every stratum."""

    @abstractmethod
    def memberships(self) -> tuple[Array, Array]:
        """Pairs of a sample and a class or tag that it has, as two arrays."""

    @abstractmethod
    def moved(self, columns: Array, class_count: int) -> tuple[Array, Array]:
        """`y` with class k as output `columns[k]`, where -1 drops it; and which samples still have a label."""

    @abstractmethod
    def require_variety(self) -> None:
        """Refuses labels that a model can learn nothing from."""

    def _check_known(self, given: Sequence[str], path: str) -> None:
        for name in given:
            if name not in self.classes:
                raise InputError(f"{path} is to be {name!r}, which no sample is. {suggest(name, self.names)}")


class ClassLabels(Labels):
    """A class index for each sample."""

    task = "classification"

    @staticmethod
    def count(y: Array, class_count: int) -> Array:
        return np.bincount(y, minlength=class_count)

    def written(self, row: int) -> str:
        return self.names[int(self.y[row])]

    def parsed(self, text: str, path: str) -> Array:
        self._check_known([text], path)
        return np.array(self.names.index(text))

    def strata(self) -> Array:
        return self.y

    def memberships(self) -> tuple[Array, Array]:
        return np.arange(len(self.y)), self.y

    def moved(self, columns: Array, class_count: int) -> tuple[Array, Array]:
        indices = columns[self.y]
        return indices.clip(0), indices >= 0

    def require_variety(self) -> None:
        if len(self.classes) < 2:
            [only] = self.classes
            raise InputError(f"Every usable sample has the label {only!r}. A classifier needs at least two classes.")


class TagLabels(Labels):
    """A 0 or 1 for each sample and tag."""

    task = "multilabel"

    @staticmethod
    def count(y: Array, class_count: int) -> Array:
        return np.asarray(np.count_nonzero(y, axis=0))

    def written(self, row: int) -> str:
        return "|".join(self.names[column] for column in np.flatnonzero(self.y[row]))

    def parsed(self, text: str, path: str) -> Array:
        tags = [tag.strip() for tag in text.split("|") if tag.strip()]
        self._check_known(tags, path)
        return np.isin(self.names, tags)

    def strata(self) -> Array:
        """A common combination of tags is a stratum. The other samples go with their rarest tag."""
        by_rarity = self.y[:, np.argsort(self.y.sum(axis=0), kind="stable")]
        no_tag = self.y.shape[1]
        rarest = np.where(by_rarity.any(axis=1), by_rarity.argmax(axis=1), no_tag)
        bits = np.packbits(by_rarity, axis=1)
        _, combinations, counts = np.unique(bits, axis=0, return_inverse=True, return_counts=True)
        common = np.where(counts[combinations] >= _SMALLEST_STRATUM, combinations + 1, 0)
        # One number for each pair of a rarest tag and a common combination, which is then made consecutive.
        return np.unique(rarest * (len(counts) + 1) + common, return_inverse=True)[1]

    def memberships(self) -> tuple[Array, Array]:
        samples, tags = self.y.nonzero()
        return samples, tags

    def moved(self, columns: Array, class_count: int) -> tuple[Array, Array]:
        y = np.zeros((len(self.y), class_count), np.uint8)
        for old in np.flatnonzero(columns >= 0):
            y[:, columns[old]] |= self.y[:, old]
        return y, np.full(len(y), (columns >= 0).any())

    def require_variety(self) -> None:
        """Any tags will do. A data set in which no sample has a tag is refused when its labels are encoded."""


class NumberLabels(Labels):
    """A float64 for each sample and target. There are no classes."""

    task = "regression"

    @staticmethod
    def count(y: Array, class_count: int) -> Array:
        return np.zeros(0, int)

    def written(self, row: int) -> str:
        return " ".join(np.format_float_positional(value, trim="-") for value in self.y[row])

    def parsed(self, text: str, path: str) -> Array:
        cells = text.split()
        plain = plain_numbers(dict.fromkeys(cells, path), self.task)
        if len(cells) != self.y.shape[1]:
            raise InputError(f"{path} needs {counted(self.y.shape[1], 'number')}, not {text!r}.")
        return np.array([float(plain[cell]) for cell in cells])

    def strata(self) -> Array:
        """Bands of the first target, so that each side covers its whole range."""
        samples = len(self.y)
        bands = min(_MOST_BANDS, max(1, samples // _SAMPLES_IN_A_BAND))
        ranks = self.y[:, 0].argsort(kind="stable").argsort()
        return ranks * bands // samples

    def memberships(self) -> tuple[Array, Array]:
        return np.zeros(0, int), np.zeros(0, int)

    def moved(self, columns: Array, class_count: int) -> tuple[Array, Array]:
        return self.y, np.ones(len(self.y), bool)

    def require_variety(self) -> None:
        if len(self.y) > 1 and (self.y == self.y[0]).all():
            raise InputError(
                "Every sample has the same target, as in a form of placeholder answers. Give the true ones."
            )


LABELS: dict[TaskName, type[Labels]] = {kind.task: kind for kind in (ClassLabels, TagLabels, NumberLabels)}
