"""What a trial reads of a packed set."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np

from cnntune.dataset.packed.folds import draw_folds, with_fold
from cnntune.dataset.packed.reader import PackedSet
from cnntune.dataset.packed.splits import Split
from cnntune.worker.contract import Assignment


@dataclass(frozen=True)
class View:
    """Equal views hold the same samples on the same sides, so trials and searches share what is made from one."""

    folder: Path
    validation: float
    test: float
    seed: int
    positive: str | None = None
    folds: int | Literal["own"] | None = None
    fold: int | None = None
    refit: bool = False

    @classmethod
    def of(cls, assignment: Assignment) -> Self:
        dataset = assignment.plan.spec.dataset
        split = dataset.validation, dataset.test, dataset.seed
        return cls(assignment.data, *split, dataset.positive, dataset.folds, assignment.fold, assignment.refit)

    def open(self) -> tuple[PackedSet, Split]:
        data = PackedSet.open(self.folder)
        data.info = data.info.model_copy(update={"positive": self.positive})
        split = data.split(self.validation, self.test, self.seed)
        if self.refit:
            return data, split._replace(train=np.union1d(split.train, split.validation))
        if self.folds and self.fold is not None:
            return data, with_fold(split, draw_folds(self.folder, split, self.folds, self.seed)[self.fold])
        return data, split
