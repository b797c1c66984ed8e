"""Where a search's Keras models come from: the spec's layers or backbones, or a user's hypermodel."""

from typing import Protocol

from cnntune.spec.backbones.source import Backbones
from cnntune.spec.base import Params
from cnntune.spec.footprint import ModelSize
from cnntune.spec.plan import SearchPlan
from cnntune.worker.contract import Arrays, Workspace
from cnntune.worker.training.sources.layers import LayersSource
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.user_code.hypermodel import HypermodelSource


class Source(Protocol):
    """Sizes and builds the model at each point of a search's space."""

    def size(self, params: Params) -> ModelSize | None:
        """The size of the model at this point, or None if the point has no model."""

    def build(self, params: Params, seed: int, stored: Arrays | None = None) -> Network:
        """Builds the network with fresh weights. `stored` is the checkpoint or the weights that it is about to load."""


def source_for(workspace: Workspace, plan: SearchPlan) -> Source:
    if isinstance(plan.source, Backbones):
        # Imported here to avoid a cycle: that module imports this package.
        from cnntune.worker.training.backbones.source import BackbonesSource

        return BackbonesSource(plan, workspace)
    if plan.source.is_code:
        return HypermodelSource(workspace, plan)
    return LayersSource(plan)
