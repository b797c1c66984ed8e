"""A glance: one throwaway epoch on fewer samples or smaller pictures, to see if a point merits a real one."""

import math
from dataclasses import dataclass

from cnntune.spec.base import Shape
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sources import Hypermodel, Layers

_SHARE, _LARGEST_SHARE = 0.1, 0.25
_FEWEST_SAMPLES, _MOST_SAMPLES = 4000, 16_000
"""Fewer than about a hundred steps say little of a point."""
_SMALLEST_SIDE = 48
_MOST_VALUES = 200_000_000
"""A glance's samples are held in memory."""


@dataclass(frozen=True)
class Glance:
    share: float = 1.0
    """Of the training samples."""
    shrink: int = 1
    """What a picture's height and width are divided by."""

    @property
    def cost(self) -> float:
        """In epochs."""
        return self.share / self.shrink**2

    @property
    def worth(self) -> float:
        """The part of an epoch after which real training is taken to score alike."""
        return self.share / self.shrink

    def shape(self, whole: Shape) -> Shape:
        return whole if self.shrink == 1 else (whole[0] // self.shrink, whole[1] // self.shrink, whole[2])

    def plan(self, whole: SearchPlan) -> SearchPlan:
        if self.shrink == 1:
            return whole
        return SearchPlan(whole.spec, whole.info.model_copy(update={"shape": self.shape(whole.info.shape)}))


def glance_for(plan: SearchPlan) -> Glance | None:
    """None where an epoch is short anyway."""
    spec, info = plan.spec, plan.info
    is_plain = spec.fit_count == 1 and spec.training.get("method") != "genetic" and info.kind != "sequences"
    if not is_plain or spec.training.keys() & {"preparation", "pipeline", "callbacks"}:
        return None
    if not isinstance(plan.source, Layers | Hypermodel):
        return None
    train = max(info.own_split.get("train", info.samples * (1 - spec.dataset.test)) * (1 - spec.dataset.validation), 1)
    share = min(max(_SHARE * train, _FEWEST_SAMPLES), _MOST_SAMPLES) / train
    # A user's own model may have the size of its input written into it.
    scales = isinstance(plan.source, Layers) and len(info.shape) == 3 and info.kind != "audio"
    shrink = max(min(info.shape[:2]) // _SMALLEST_SIDE, 1) if scales else 1
    glance = Glance(share if share <= _LARGEST_SHARE else 1.0, shrink)
    fits = glance.share * info.samples * math.prod(glance.shape(info.shape)) <= _MOST_VALUES
    return glance if glance.cost < 1 and fits else None
