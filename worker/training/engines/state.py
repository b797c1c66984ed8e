"""What a checkpoint holds besides its engine's own state."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from cnntune.worker.contract import Arrays

VERSION = 2
"""A checkpoint of version 1 names no engine: `evolution` wrote it if it has genes, and else it has `fast`'s layout."""


@dataclass
class LoopState:
    """The epoch loop's part of a checkpoint."""

    engine: str = ""
    first_loss: float = 0.0
    scores: list[float] = field(default_factory=list)
    """The objective after each finished epoch."""
    monitored: list[float] = field(default_factory=list)
    """After each finished epoch, the metric that early stopping goes by. Empty if that is the objective."""

    def arrays(self) -> Arrays:
        arrays = {
            "version": np.array(VERSION),
            "engine": np.array(self.engine),
            "first_loss": np.array(self.first_loss),
            "scores": np.array(self.scores),
        }
        if self.monitored:
            arrays["monitored"] = np.array(self.monitored)
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays | None) -> Self:
        if arrays is None:
            return cls()
        if arrays["version"].item() > VERSION:
            raise ValueError("A newer cnntune wrote this trial's checkpoint. Upgrade this worker.")
        names = ("engine", "first_loss", "scores", "monitored")
        # Of a single value, `tolist` gives that value.
        return cls(**{name: arrays[name].tolist() for name in names if name in arrays})
