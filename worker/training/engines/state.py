"""What a checkpoint holds besides its engine's own state."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from cnntune.worker.contract import Arrays

VERSION = 2
"""Version 1 names no engine: it is `evolution` if it has genes, and else laid out as `fast` lays it out."""


@dataclass
class LoopState:
    engine: str = ""
    first_loss: float = 0.0
    scores: list[float] = field(default_factory=list)
    """The objective after each finished epoch."""
    monitored: list[float] = field(default_factory=list)
    """The same for the metric that early stopping goes by, if that is another."""

    def arrays(self) -> Arrays:
        return {
            "version": np.array(VERSION),
            "engine": np.array(self.engine),
            "first_loss": np.array(self.first_loss),
            "scores": np.array(self.scores),
            **({"monitored": np.array(self.monitored)} if self.monitored else {}),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays | None) -> Self:
        if arrays is None:
            return cls()
        if arrays["version"].item() > VERSION:
            raise ValueError("A newer cnntune wrote this trial's checkpoint. Upgrade this worker.")
        values = {name: arrays[name].item() for name in ("engine", "first_loss") if name in arrays}
        return cls(**values, **{name: arrays[name].tolist() for name in ("scores", "monitored") if name in arrays})
