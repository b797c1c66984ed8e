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
    def size(self, params: Params) -> ModelSize | None:
        """None if there is no model at this point."""

    def build(self, params: Params, seed: int, stored: Arrays | None = None) -> Network:
        """With fresh weights. `stored` is the checkpoint or the weights that are about to be loaded into it."""


def source_for(workspace: Workspace, plan: SearchPlan) -> Source:
    if isinstance(plan.source, Backbones):
        # It builds on this package's modules.
        from cnntune.worker.training.backbones.source import BackbonesSource

        return BackbonesSource(plan, workspace)
    return HypermodelSource(workspace, plan) if plan.source.is_code else LayersSource(plan)
