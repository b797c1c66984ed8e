"""A pretrained model in its three parts: frozen features, the blocks above them that are trained, and the head."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import tensorflow as tf

from cnntune.spec.backbones.block_range import InputAdapter
from cnntune.spec.backbones.catalogue import CATALOGUE
from cnntune.spec.backbones.sections import ChosenBackbone, Pretrained
from cnntune.spec.backbones.source import Backbones
from cnntune.spec.base import Params
from cnntune.spec.plan import SearchPlan
from cnntune.worker.contract import Arrays, Workspace
from cnntune.worker.training.backbones.features import FrozenFeatures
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


def adapter_for(plan: SearchPlan, backbone: ChosenBackbone) -> InputAdapter:
    assert isinstance(plan.source, Backbones)
    return replace(
        InputAdapter.of(plan.info, CATALOGUE[backbone.architecture], plan.source.scale), zoom=backbone.zooms(plan.info)
    )


def prefix_of(index: int, backbone: ChosenBackbone) -> str:
    """It starts the names of that backbone's layers, and so of their stored weights."""
    return f"{backbone.architecture}_{index + 1}"


class FeatureExtractor:
    """All of a model's backbones on one data set: from sample indices to the head's input."""

    def __init__(
        self, plan: SearchPlan, params: Params, feed: Feed, workspace: Workspace, threads: int, trained: Arrays | None
    ) -> None:
        """With `trained`, the tuned blocks start from those stored weights in place of the publisher's."""
        model = pretrained_at(plan, params)
        assert model is not None
        half = plan.recipe(params).mixed_precision is not False
        self.frozen = [
            [
                FrozenFeatures(each, adapter_for(plan, each), mirror, feed, workspace, half=half, threads=threads)
                for each in model.backbones
            ]
            for mirror in model.head.mirrors
        ]
        """For each mirror image, each backbone's."""
        self._averaged = len(model.head.averaged_mirrors)
        self.copies = len(self.frozen) // self._averaged
        """How many rows each sample gives a solved head to learn from."""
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
            for features in chain(*self.frozen):
                stack.enter_context(features.opened())
            yield

    def prepare(self, trained_on: Array, predicted: Array, progress: Progress) -> None:
        """Computes the frozen features that those samples need."""
        for place, of_backbones in enumerate(self.frozen):
            for features in of_backbones:
                features.prepare(np.union1d(trained_on, predicted) if place < self._averaged else trained_on, progress)

    @property
    def frozen_seconds(self) -> float:
        """As measured, for one prediction."""
        return sum(features.seconds_a_sample for features in chain(*self.frozen[: self._averaged]))

    def frozen_for_step(self, rows: Array, augmented: Array | None, mirrors: Array) -> list[Array]:
        """Each backbone's frozen features, of the mirror image that `mirrors` numbers for each sample.

        `augmented` samples take the place of those at `rows`, and are not cached.
        """
        batches = [np.empty((len(rows), features.width), np.float32) for features in self.frozen[0]]
        for mirror in np.unique(mirrors):
            chosen = mirrors == mirror
            for batch, features in zip(batches, self.frozen[mirror], strict=True):
                batch[chosen] = features.read(rows[chosen]) if augmented is None else features.of(augmented[chosen])
        return batches

    def above(self, frozen: list[Any], training: bool = False) -> Any:
        parts = [
            self.tuned[at](rows, training=training) if at in self.tuned else rows for at, rows in enumerate(frozen)
        ]
        return tf.concat(parts, 1)

    def adapt_statistics(self, rows: Array, show_life: Any) -> None:
        """Live batch normalisation moves the features far. That has to happen before a head is solved on them."""
        if self.is_live:
            for batch in blocks(np.resize(rows, _ADAPTING_BATCHES * _TUNED_BATCH), _TUNED_BATCH):
                self._traced([features.read(batch) for features in self.frozen[0]], True)
                show_life()

    def read(self, rows: Array, show_life: Any) -> Array:
        """The head's input in a prediction."""
        mirrored = [self._read(rows, mirror, show_life) for mirror in range(self._averaged)]
        return np.mean(mirrored, axis=0) if len(mirrored) > 1 else mirrored[0]

    def read_plain(self, rows: Array, show_life: Any) -> Array:
        return self._read(rows, 0, show_life)

    def read_copies(self, rows: Array, show_life: Any) -> Array:
        """What a solved head learns from: `copies` rows in a row for each sample."""
        if self.copies == 1:
            return self.read(rows, show_life)
        mirrored = [self._read(rows, mirror, show_life) for mirror in range(self.copies)]
        return np.stack(mirrored, axis=1).reshape(len(rows) * self.copies, -1)

    def copies_of(self, samples: Array) -> Array:
        """As `read_copies`, for samples that are in no data set."""
        mirrored = np.stack([np.hstack([each.of(samples) for each in of_backbones]) for of_backbones in self.frozen], 1)
        return np.asarray(mirrored.mean(axis=1) if self.copies == 1 else mirrored.reshape(-1, mirrored.shape[-1]))

    def scores(self, head: Arrays, rows: Array, show_life: Any) -> Array:
        standardise, parts = Standardiser(head["mean"], head["spread"]), []
        for batch in blocks(rows):
            x = standardise(self.read(batch, show_life))
            if "hidden_kernel" in head:
                x = np.maximum(x @ head["hidden_kernel"] + head["hidden_bias"], 0)
            parts.append(x @ head["kernel"] + head["bias"])
        return np.concatenate(parts)

    def _read(self, rows: Array, mirror: int, show_life: Any) -> Array:
        parts = []
        for batch in blocks(rows, _TUNED_BATCH if self.tuned else _FROZEN_BATCH):
            frozen = [features.read(batch) for features in self.frozen[mirror]]
            parts.append(self._traced(frozen).numpy() if self.tuned else np.hstack(frozen))
            show_life()
        return np.concatenate(parts)
