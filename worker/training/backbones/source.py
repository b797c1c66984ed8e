"""`model: {backbone: ...}`: a trained point as one Keras model that takes raw samples."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce

import keras
import numpy as np
from keras import layers, ops

from cnntune.runtime.hardware import usable_cores
from cnntune.spec.backbones.sections import Mirror, Pretrained
from cnntune.spec.backbones.source import Backbones
from cnntune.spec.base import Params
from cnntune.spec.footprint import ModelSize
from cnntune.worker.contract import Arrays, Workspace
from cnntune.worker.training.backbones.layers import Builder, Tensor, loaded
from cnntune.worker.training.backbones.model import FeatureExtractor, adapter_for, prefix_of, pretrained_at
from cnntune.worker.training.backbones.tensors import Array, Tensors
from cnntune.worker.training.backbones.tuned import stored_name
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.sources.layers import LayersSource
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.tasks import task_for

_EPSILON = 1e-12
"""Batch normalisation adds this to the variance, so `_head` takes it off first."""


@dataclass
class BackbonesSource(LayersSource):
    """The model source for `model.backbone`. It leaves the points of `model.scratch` to its base class."""

    workspace: Workspace

    def size(self, params: Params) -> ModelSize:
        assert isinstance(self.plan.source, Backbones)
        return self.plan.source.size(params, lambda _: None)

    def build(self, params: Params, seed: int, stored: Arrays | None = None) -> Network:
        """A pretrained point exists as a network only once it is trained: `stored` holds all that training changed."""
        if (model := pretrained_at(self.plan, params)) is None:
            return super().build(params, seed, stored)
        assert stored is not None
        scorer = partial(self._scores, params, stored)
        return Network(self._whole(model, stored), task_for(self.plan.info), is_loaded=True, scorer=scorer)

    def _whole(self, model: Pretrained, stored: Arrays) -> keras.Model:
        """The model that is delivered: the input adapters, every backbone and the head."""
        info = self.plan.info
        inputs = keras.Input(info.shape, name="input")
        mirrors = model.head.averaged_mirrors
        samples = _with_mirror_images(inputs, mirrors)
        rows = []
        for index, backbone in enumerate(model.backbones):
            builder = Builder(Tensors(self.workspace.weights(backbone.name)), prefix_of(index, backbone))
            x = builder.adapter(samples, adapter_for(self.plan, backbone), backbone.whole.side)
            x = builder.block_range(backbone.frozen, x)
            x = builder.block_range(backbone.tuned, x, trainable=True)
            rows.append(builder.row(x))
            self.workspace.show_life()
        features = rows[0]
        if len(rows) > 1:
            features = layers.Concatenate(name="features")(rows)
        if len(mirrors) > 1:
            features = ops.mean(ops.reshape(features, (len(mirrors), -1, features.shape[1])), axis=0)
        whole = keras.Model(inputs, _head(features, stored, info.rules.activation), name="network")
        for layer in whole.layers:
            if stored_name(layer, 0) in stored:
                layer.set_weights([stored[stored_name(layer, index)] for index in range(len(layer.weights))])
        return whole

    def _scores(self, params: Params, stored: Arrays, feed: Feed, rows: Array, show_life: Callable[[], None]) -> Array:
        """The model's scores from the cached features, which is far quicker than running all of it."""
        # The search is over, so the other workers' cores are free.
        extractor = FeatureExtractor(self.plan, params, feed, self.workspace, usable_cores(), stored)
        with extractor.opened():
            extractor.prepare(rows[:0], rows, lambda *_: show_life())
            return extractor.scores(stored, rows, show_life)


def _with_mirror_images(samples: Tensor, mirrors: tuple[Mirror, ...]) -> Tensor:
    """Joins the samples' mirror images into one longer batch, so that they all pass through the same layers."""
    images = [reduce(ops.flip, mirror, samples) for mirror in mirrors]
    if len(images) == 1:
        return samples
    return ops.concatenate(images, axis=0)


def _head(x: Tensor, head: Arrays, activation: str | None) -> Tensor:
    """A head's arrays as Keras layers. A frozen batch normalisation does the work of the `Standardiser`."""
    fixed = layers.BatchNormalization(center=False, scale=False, epsilon=_EPSILON, trainable=False, name="standardised")
    x = loaded(fixed, [head["mean"], np.maximum(head["spread"] ** 2 - _EPSILON, 0)], x)
    if "hidden_kernel" in head:
        hidden = layers.Dense(len(head["hidden_bias"]), "relu", name="hidden")
        x = loaded(hidden, [head["hidden_kernel"], head["hidden_bias"]], x)
    return loaded(layers.Dense(len(head["bias"]), activation, name="output"), [head["kernel"], head["bias"]], x)
