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


@dataclass(frozen=True)
class Partition:
    """Equal views hold the same samples on the same sides, so trials and searches share what is made from one."""

    folder: Path
    validation: float
    test: float
    seed: int
    positive: str | None = None
    statistics: Statistics | None = None
    """The search's own, in place of the pack's."""
    folds: int | Literal["own"] | None = None
    fold: int | None = None
    refit: bool = False
    glance: Glance | None = None

    @classmethod
    def of(cls, assignment: Assignment) -> Self:
        dataset = assignment.plan.spec.dataset
        split = dataset.validation, dataset.test, dataset.seed
        part = assignment.fold, assignment.refit, assignment.glance
        return cls(assignment.data, *split, dataset.positive, assignment.plan.info.statistics, dataset.folds, *part)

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
    """The same few samples for every trial, in memory. It has no test split."""
    random = np.random.default_rng(0)
    train, validation = (
        np.sort(random.permutation(rows)[: max(round(glance.share * len(rows)), fewest)])
        for rows, fewest in ((split.train, 1), (split.validation, _FEWEST_VALIDATION_SAMPLES))
    )
    rows = np.concatenate([train, validation])
    x = data.x[rows] if glance.shrink == 1 else np.stack([_shrunk(data.x[row], glance.shrink) for row in rows])
    data.x, data.y = x, data.y[rows]
    data.info = data.info.model_copy(update={"shape": x.shape[1:], "samples": len(rows)})
    return data, Split(*np.split(np.arange(len(rows)), [len(train), len(rows)]))


def _shrunk(picture: NDArray[Any], factor: int) -> NDArray[Any]:
    """The mean of each square of pixels."""
    height, width = (side // factor * factor for side in picture.shape[:2])
    lines = sum(picture[line:height:factor].astype(np.float32) for line in range(factor))
    mean = sum(np.asarray(lines)[:, column:width:factor] for column in range(factor)) / factor**2
    return np.asarray(np.rint(mean) if picture.dtype.kind in "iu" else mean).astype(picture.dtype)
