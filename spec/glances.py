"""A glance: one throwaway epoch on fewer samples or smaller pictures, to see if a point merits a real one.

`benchmarks/replay_glances.py` measures what glances gain.
"""

import math
from dataclasses import dataclass

from cnntune.spec.base import Shape
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sources import Hypermodel, Layers

_USUAL_SHARE = 0.1
"""The share of the training samples that a glance reads, within the next two bounds."""
_FEWEST_SAMPLES = 4000
"""Fewer than about a hundred steps say little of a point."""
_MOST_SAMPLES = 16_000
_LARGEST_SHARE = 0.25
"""A larger share would save too little, so all samples are read."""
_SMALLEST_SIDE = 48
"""Pictures are shrunk to no fewer pixels than this."""
_MOST_VALUES = 200_000_000
"""A glance's samples are held in memory."""


@dataclass(frozen=True)
class Glance:
    """How a search's glances cut its data down. The defaults cut nothing."""

    share: float = 1.0
    """The share of the training samples that is read."""
    shrink: int = 1
    """What a picture's height and width are divided by."""

    @property
    def cost(self) -> float:
        """The time that a glance takes, in real epochs."""
        return self.share / self.shrink**2

    @property
    def fidelity(self) -> float:
        """The part of a real epoch after which training is taken to score as the glance does."""
        return self.share / self.shrink

    def shape(self, whole: Shape) -> Shape:
        """A sample's shape in a glance."""
        if self.shrink == 1:
            return whole
        return whole[0] // self.shrink, whole[1] // self.shrink, whole[2]

    def plan(self, whole: SearchPlan) -> SearchPlan:
        """The plan that builds models for the shrunk samples."""
        if self.shrink == 1:
            return whole
        return SearchPlan(whole.spec, whole.info.model_copy(update={"shape": self.shape(whole.info.shape)}))


def glance_for(plan: SearchPlan) -> Glance | None:
    """The glance that a search offers. None where an epoch is short anyway, or where its training allows none."""
    if not _allows_glances(plan):
        return None
    glance = Glance(_share(plan), _shrink(plan))
    values = glance.share * plan.info.samples * math.prod(glance.shape(plan.info.shape))
    if glance.cost >= 1 or values > _MOST_VALUES:
        return None
    return glance


def _allows_glances(plan: SearchPlan) -> bool:
    """Whether a trial is one plain fit by gradient descent, of a network from scratch on the stored samples."""
    training = plan.spec.training
    return (
        plan.spec.fit_count == 1
        and training.get("method") != "genetic"
        and plan.info.kind != "sequences"
        and training.keys().isdisjoint({"preparation", "pipeline", "callbacks"})
        and isinstance(plan.source, Layers | Hypermodel)
    )


def _share(plan: SearchPlan) -> float:
    split, info = plan.spec.dataset, plan.info
    outside_test = info.own_split.get("train", info.samples * (1 - split.test))
    train = max(outside_test * (1 - split.validation), 1)
    share = min(max(_USUAL_SHARE * train, _FEWEST_SAMPLES), _MOST_SAMPLES) / train
    if share > _LARGEST_SHARE:
        return 1.0
    return share


def _shrink(plan: SearchPlan) -> int:
    is_picture = len(plan.info.shape) == 3 and plan.info.kind != "audio"
    # A user's own model may have the size of its input written into it.
    if not is_picture or not isinstance(plan.source, Layers):
        return 1
    return max(min(plan.info.shape[:2]) // _SMALLEST_SIDE, 1)
