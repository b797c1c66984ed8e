"""What a trial reads of a packed set."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from cnntune.dataset.packed.folds import draw_folds, with_fold
from cnntune.dataset.packed.reader import PackedSet
from cnntune.dataset.packed.splits import Split
from cnntune.spec.glances import Glance
from cnntune.spec.sections.dataset import Statistics
from cnntune.worker.contract import Assignment

_FEWEST_VALIDATION_SAMPLES = 2000
"""A glance keeps at least this many, where there are so many. Fewer would be quicker, and their scores noisier."""


@dataclass(frozen=True)
class Partition:
    """Which samples of a packed set lie on which side.

    Equal partitions hold the same samples on the same sides, so trials and searches share what is made from one.
    """

    folder: Path
    validation: float
    test: float
    seed: int
    positive: str | None = None
    statistics: Statistics | None = None
    """Those of the search's own training samples, which replace the packed set's."""
    folds: int | Literal["own"] | None = None
    fold: int | None = None
    refit: bool = False
    glance: Glance | None = None

    @classmethod
    def of(cls, assignment: Assignment) -> Self:
        dataset = assignment.plan.spec.dataset
        return cls(
            folder=assignment.data,
            validation=dataset.validation,
            test=dataset.test,
            seed=dataset.seed,
            positive=dataset.positive,
            statistics=assignment.plan.info.statistics,
            folds=dataset.folds,
            fold=assignment.fold,
            refit=assignment.refit,
            glance=assignment.glance,
        )

    def open(self) -> tuple[PackedSet, Split]:
        data = PackedSet.open(self.folder)
        data.info = data.info.model_copy(update={"positive": self.positive})
        if self.statistics:
            data.info = data.info.with_statistics(self.statistics)
        split = data.split(self.validation, self.test, self.seed)
        if self.glance:
            return _glanced(data, split, self.glance)
        if self.refit:
            return data, split._replace(train=np.union1d(split.train, split.validation))
        if self.folds and self.fold is not None:
            return data, with_fold(split, draw_folds(self.folder, split, self.folds, self.seed)[self.fold])
        return data, split


def _glanced(data: PackedSet, split: Split, glance: Glance) -> tuple[PackedSet, Split]:
    """A few of the samples, the same for every trial, shrunk and held in memory. The test side is empty."""
    random = np.random.default_rng(0)

    def draw(rows: NDArray[Any], fewest: int) -> NDArray[Any]:
        count = max(round(glance.share * len(rows)), fewest)
        return np.sort(random.permutation(rows)[:count])

    train = draw(split.train, fewest=1)
    validation = draw(split.validation, fewest=_FEWEST_VALIDATION_SAMPLES)
    rows = np.concatenate([train, validation])
    if glance.shrink == 1:
        data.x = data.gather(rows)
    else:
        data.x = np.stack([_shrunk(data.gather([row])[0], glance.shrink) for row in rows])
    data.y = data.y[rows]
    data.info = data.info.model_copy(update={"shape": data.x.shape[1:], "samples": len(rows)})
    return data, Split(np.arange(len(train)), np.arange(len(train), len(rows)), np.arange(0))


def _shrunk(picture: NDArray[Any], factor: int) -> NDArray[Any]:
    """The picture with each square of `factor` x `factor` pixels replaced by its mean."""
    height, width = (side // factor * factor for side in picture.shape[:2])
    lines = sum(picture[line:height:factor].astype(np.float32) for line in range(factor))
    mean = sum(np.asarray(lines)[:, column:width:factor] for column in range(factor)) / factor**2
    if np.issubdtype(picture.dtype, np.integer):
        mean = np.rint(mean)
    return np.asarray(mean).astype(picture.dtype)
