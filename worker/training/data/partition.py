"""What a trial reads of a packed set."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import numpy as np

from cnntune.dataset.packed.folds import draw_folds, with_fold
from cnntune.dataset.packed.reader import PackedSet
from cnntune.dataset.packed.splits import Split
from cnntune.spec.sections.dataset import Statistics
from cnntune.worker.contract import Assignment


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
        )

    def open(self) -> tuple[PackedSet, Split]:
        data = PackedSet.open(self.folder)
        data.info = data.info.model_copy(update={"positive": self.positive})
        if self.statistics:
            data.info = data.info.with_statistics(self.statistics)
        split = data.split(self.validation, self.test, self.seed)
        if self.refit:
            return data, split._replace(train=np.union1d(split.train, split.validation))
        if self.folds and self.fold is not None:
            return data, with_fold(split, draw_folds(self.folder, split, self.folds, self.seed)[self.fold])
        return data, split
