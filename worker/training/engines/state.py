"""What a checkpoint holds besides the model's and the optimizer's variables."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from cnntune.worker.contract import Arrays

VERSION = 1


def require_version(state: Arrays, newest_known: int) -> None:
    if state["version"].item() > newest_known:
        raise ValueError("A newer cnntune wrote this trial's checkpoint. Upgrade this worker.")


@dataclass
class LoopState:
    """Measured choices are kept too, so that another trainer goes on with the same curve."""

    batch_size: int
    half_precision: bool
    xla: bool
    first_loss: float = 0.0
    scores: list[float] = field(default_factory=list)
    """The objective after each finished epoch."""

    def arrays(self) -> Arrays:
        return {
            "version": np.array(VERSION),
            "batch_size": np.array(self.batch_size),
            "half_precision": np.array(self.half_precision),
            "xla": np.array(self.xla),
            "first_loss": np.array(self.first_loss),
            "scores": np.array(self.scores),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        require_version(arrays, VERSION)
        values = {name: arrays[name].item() for name in ("batch_size", "half_precision", "xla", "first_loss")}
        return cls(**values, scores=arrays["scores"].tolist())
