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

_TUNED_BATCH = 16
"""Samples in one pass through tuned blocks, whose feature maps are large."""
_FROZEN_BATCH = 512
"""Samples that are read at once where every backbone is frozen, and gives only a vector."""
_ADAPTING_BATCHES = 24
"""At the live blocks' momentum of 0.9, this many batches leave under a tenth of the pretrained statistics."""


def pretrained_at(plan: SearchPlan, params: Params) -> Pretrained | None:
    """The pretrained model at a point, or None if the point has none."""
    if isinstance(plan.source, Backbones):
        return plan.source.model(params)
    return None


def adapter_for(plan: SearchPlan, backbone: ChosenBackbone) -> InputAdapter:
    assert isinstance(plan.source, Backbones)
    adapter = InputAdapter.of(plan.info, CATALOGUE[backbone.architecture], plan.source.scale)
    return replace(adapter, zoom=backbone.zooms(plan.info))


def prefix_of(index: int, backbone: ChosenBackbone) -> str:
    """What the names of a backbone's layers start with, and so those of their stored weights."""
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
        """By mirror image, and then by backbone."""
        self._averaged = len(model.head.averaged_mirrors)
        """How many of the first mirror images a prediction averages."""
        self.copies = len(self.frozen) // self._averaged
        """How many rows each sample gives a solved head to learn from."""
        self.tuned: dict[int, TunedBlocks] = {}
        """By the backbone's index, for those that are fine-tuned."""
        for index, backbone in enumerate(model.backbones):
            if not backbone.fine_tune:
                continue
            tensors = Tensors(workspace.weights(backbone.name))
            prefix = prefix_of(index, backbone)
            if backbone.has_live_norms and trained is None:
                self.tuned[index] = LiveBlocks(backbone, tensors, prefix, onednn=feed.device.onednn)
            else:
                self.tuned[index] = FoldedBlocks(backbone, tensors, prefix, onednn=feed.device.onednn)
                if trained:
                    self.tuned[index].load(trained)
        self.is_live = any(each.statistics for each in self.tuned.values())
        """Whether any batch normalisation follows the data."""
        self.widths = [each.whole.size.width for each in model.backbones]
        self._traced = tf.function(self.above, reduce_retracing=True, autograph=False)

    @contextmanager
    def opened(self) -> Iterator[None]:
        with ExitStack() as stack:
            for features in chain(*self.frozen):
                stack.enter_context(features.opened())
            yield

    def prepare(self, trained_on: Array, predicted: Array, progress: Progress) -> None:
        """Caches the frozen features: of every mirror image for training, and of the averaged ones for predicting."""
        for mirror, of_backbones in enumerate(self.frozen):
            rows = trained_on
            if mirror < self._averaged:
                rows = np.union1d(trained_on, predicted)
            for features in of_backbones:
                features.prepare(rows, progress)

    @property
    def frozen_seconds(self) -> float:
        """What the frozen blocks take for one prediction, as measured."""
        return sum(features.seconds_a_sample for features in chain(*self.frozen[: self._averaged]))

    def frozen_for_step(self, rows: Array, augmented: Array | None, mirrors: Array) -> list[Array]:
        """Each backbone's frozen features, of the mirror image that `mirrors` numbers for each sample.

        `augmented` samples take the place of those at `rows`, and are not cached.
        """
        batches = [np.empty((len(rows), features.width), np.float32) for features in self.frozen[0]]
        for mirror in np.unique(mirrors):
            chosen = mirrors == mirror
            for batch, features in zip(batches, self.frozen[mirror], strict=True):
                if augmented is None:
                    batch[chosen] = features.read(rows[chosen])
                else:
                    batch[chosen] = features.of(augmented[chosen])
        return batches

    def above(self, frozen: list[Any], training: bool = False) -> Any:
        """The head's input, from each backbone's frozen features, through any tuned blocks above them."""
        parts = list(frozen)
        for index, tuned in self.tuned.items():
            parts[index] = tuned(frozen[index], training=training)
        return tf.concat(parts, 1)

    def adapt_statistics(self, rows: Array, show_life: Any) -> None:
        """Lets live batch normalisation settle on the data. That changes the features, so it precedes any solving."""
        if self.is_live:
            for batch in blocks(np.resize(rows, _ADAPTING_BATCHES * _TUNED_BATCH), _TUNED_BATCH):
                self._traced([features.read(batch) for features in self.frozen[0]], True)
                show_life()

    def read(self, rows: Array, show_life: Any) -> Array:
        """The head's input in a prediction."""
        mirrored = [self._read(rows, mirror, show_life) for mirror in range(self._averaged)]
        if len(mirrored) == 1:
            return mirrored[0]
        return np.asarray(np.mean(mirrored, axis=0))

    def read_plain(self, rows: Array, show_life: Any) -> Array:
        """The head's input for the samples as they are, with no mirror image."""
        return self._read(rows, 0, show_life)

    def read_copies(self, rows: Array, show_life: Any) -> Array:
        """What a solved head learns from: `copies` consecutive rows for each sample."""
        if self.copies == 1:
            return self.read(rows, show_life)
        mirrored = [self._read(rows, mirror, show_life) for mirror in range(self.copies)]
        return np.stack(mirrored, axis=1).reshape(len(rows) * self.copies, -1)

    def copies_of(self, samples: Array) -> Array:
        """As `read_copies`, for samples that are in no data set."""
        mirrored = np.stack([np.hstack([each.of(samples) for each in of_backbones]) for of_backbones in self.frozen], 1)
        if self.copies == 1:
            return np.asarray(mirrored.mean(axis=1))
        return mirrored.reshape(-1, mirrored.shape[-1])

    def scores(self, head: Arrays, rows: Array, show_life: Any) -> Array:
        """What `head` gives for the samples at `rows`."""
        standardise = Standardiser(head["mean"], head["spread"])
        parts = []
        for batch in blocks(rows):
            x = standardise(self.read(batch, show_life))
            if "hidden_kernel" in head:
                x = np.maximum(x @ head["hidden_kernel"] + head["hidden_bias"], 0)
            parts.append(x @ head["kernel"] + head["bias"])
        return np.concatenate(parts)

    def _read(self, rows: Array, mirror: int, show_life: Any) -> Array:
        parts = []
        batch_size = _TUNED_BATCH if self.tuned else _FROZEN_BATCH
        for batch in blocks(rows, batch_size):
            frozen = [features.read(batch) for features in self.frozen[mirror]]
            if self.tuned:
                parts.append(self._traced(frozen).numpy())
            else:
                parts.append(np.hstack(frozen))
            show_life()
        return np.concatenate(parts)
