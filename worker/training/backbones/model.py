"""A pretrained model in its three parts: frozen features, the blocks above them that are trained, and the head."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from cnntune.spec.backbones.sections import ChosenBackbone, Pretrained
from cnntune.spec.backbones.source import Backbones
from cnntune.spec.backbones.stretch import Intake
from cnntune.spec.base import Params
from cnntune.spec.plan import SearchPlan
from cnntune.worker.contract import Arrays, Workspace
from cnntune.worker.training.backbones.features import Features
from cnntune.worker.training.backbones.solving import Standardiser, blocks
from cnntune.worker.training.backbones.tensors import Array, Tensors
from cnntune.worker.training.backbones.tuned import FoldedBlocks, LiveBlocks, TunedBlocks
from cnntune.worker.training.cached_output import Progress
from cnntune.worker.training.data.feed import Feed

_TUNED_BATCH, _FROZEN_BATCH = 16, 512
_ADAPTING_BATCHES = 24
"""After these, under a tenth of the pretrained statistics is left."""


def pretrained_at(plan: SearchPlan, params: Params) -> Pretrained | None:
    return plan.source.model(params) if isinstance(plan.source, Backbones) else None


def intake_of(plan: SearchPlan, backbone: ChosenBackbone) -> Intake:
    assert isinstance(plan.source, Backbones)
    return replace(Intake.of(plan.info, plan.source.scale), zoom=backbone.zoom)


def prefix_of(index: int, backbone: ChosenBackbone) -> str:
    """It starts the names of that backbone's layers, and so of their stored weights."""
    return f"{backbone.architecture}_{index + 1}"


class Body:
    """All of a model's backbones on one data set: from sample indices to the head's input."""

    def __init__(
        self, plan: SearchPlan, params: Params, feed: Feed, workspace: Workspace, threads: int, trained: Arrays | None
    ) -> None:
        """With `trained`, the tuned blocks start from those stored weights in place of the publisher's."""
        model = pretrained_at(plan, params)
        assert model is not None
        half = plan.recipe(params).mixed_precision is not False
        self.frozen = [
            Features(each, intake_of(plan, each), feed, workspace, half=half, threads=threads)
            for each in model.backbones
        ]
        self.tuned: dict[int, TunedBlocks] = {}
        for index, each in enumerate(model.backbones):
            if not each.fine_tune:
                continue
            parts = each, Tensors(workspace.weights(each.name)), prefix_of(index, each)
            if each.has_live_norms and trained is None:
                self.tuned[index] = LiveBlocks(*parts, onednn=feed.device.onednn)
            else:
                self.tuned[index] = folded = FoldedBlocks(*parts)
                if trained:
                    folded.load(trained)
        self.is_live = any(each.statistics for each in self.tuned.values())
        self.widths = [each.whole.size.width for each in model.backbones]
        self._traced = tf.function(self.above, reduce_retracing=True, autograph=False)

    @contextmanager
    def opened(self) -> Iterator[None]:
        with ExitStack() as stack:
            for features in self.frozen:
                stack.enter_context(features.opened())
            yield

    def prepare(self, rows: Array, progress: Progress) -> None:
        for features in self.frozen:
            features.prepare(rows, progress)

    def above(self, frozen: list[Any], training: bool = False) -> Any:
        parts = [
            self.tuned[at](rows, training=training) if at in self.tuned else rows for at, rows in enumerate(frozen)
        ]
        return tf.concat(parts, 1)

    def adapt_statistics(self, rows: Array, show_life: Any) -> None:
        """Live batch normalisation moves the features far. That has to happen before a head is solved on them."""
        if self.is_live:
            for batch in blocks(np.resize(rows, _ADAPTING_BATCHES * _TUNED_BATCH), _TUNED_BATCH):
                self._traced([features.read(batch) for features in self.frozen], True)
                show_life()

    def read(self, rows: Array, show_life: Any) -> Array:
        parts = []
        for batch in blocks(rows, _TUNED_BATCH if self.tuned else _FROZEN_BATCH):
            frozen = [features.read(batch) for features in self.frozen]
            parts.append(self._traced(frozen).numpy() if self.tuned else np.hstack(frozen))
            show_life()
        return np.concatenate(parts)

    def scores(self, head: Arrays, rows: Array, show_life: Any) -> Array:
        standardise, parts = Standardiser(head["mean"], head["spread"]), []
        for batch in blocks(rows):
            x = standardise(self.read(batch, show_life))
            if "hidden_kernel" in head:
                x = np.maximum(x @ head["hidden_kernel"] + head["hidden_bias"], 0)
            parts.append(x @ head["kernel"] + head["bias"])
        return np.concatenate(parts)
