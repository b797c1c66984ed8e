"""What a trial reads of a packed set."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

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

    @classmethod
    def of(cls, assignment: Assignment) -> Self:
        dataset = assignment.plan.spec.dataset
        return cls(assignment.data, dataset.validation, dataset.test, dataset.seed)

    def open(self) -> tuple[PackedSet, Split]:
        data = PackedSet.open(self.folder)
        return data, data.split(self.validation, self.test, self.seed)
