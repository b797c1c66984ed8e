"""A pretrained model in its three parts: frozen features, the blocks above them that are trained, and the head."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.spec.backbones.sections import ChosenBackbone, Pretrained
from cnntune.spec.backbones.source import Backbones
from cnntune.spec.backbones.stretch import Intake
from cnntune.spec.base import Params
from cnntune.spec.plan import SearchPlan
from cnntune.worker.contract import Arrays, Workspace
from cnntune.worker.training.backbones.features import Features
from cnntune.worker.training.backbones.layers import Builder
from cnntune.worker.training.backbones.solving import Standardiser, blocks
from cnntune.worker.training.backbones.tensors import Array, Tensors
from cnntune.worker.training.cached_output import Progress
from cnntune.worker.training.data.feed import Feed
from cnntune.worker.training.lone_samples import at_least_two

_TUNED_BATCH, _FROZEN_BATCH = 16, 512
_SMALLEST_FOLD = 1e-12


def pretrained_at(plan: SearchPlan, params: Params) -> Pretrained | None:
    return plan.source.model(params) if isinstance(plan.source, Backbones) else None


def intake_of(plan: SearchPlan) -> Intake:
    assert isinstance(plan.source, Backbones)
    return Intake.of(plan.info, plan.source.scale)


def prefix_of(index: int, backbone: ChosenBackbone) -> str:
    """It starts the names of that backbone's layers, and so of their stored weights."""
    return f"{backbone.architecture}_{index + 1}"


def stored_name(layer: keras.Layer, index: int) -> str:
    return f"{layer.name}_{index}"


class TunedBlocks:
    """From a row of frozen features to the backbone's own.

    Its variables are the kernels as the publisher trained them, without what is folded in: an optimizer's step would
    be far too long for a kernel that a small scale has been folded into.
    """

    def __init__(self, backbone: ChosenBackbone, tensors: Tensors, prefix: str) -> None:
        self._below = backbone.frozen.size
        builder, inputs = Builder(tensors, prefix), keras.Input(self._below.shape)
        self._model = keras.Model(inputs, builder.row(builder.stretch(backbone.tuned, inputs, trainable=True)))
        names: dict[int, str] = {}
        folds = {}
        for layer in self._model.layers:
            names |= {id(weight): stored_name(layer, index) for index, weight in enumerate(layer.weights)}
            if np.ndim(fold := builder.folded.get(layer.name, 1.0)):
                shape = (-1, 1) if isinstance(layer, keras.layers.DepthwiseConv2D) else (-1,)
                folds[id(layer.weights[-2])] = np.where(np.abs(fold) < _SMALLEST_FOLD, 1, fold).reshape(shape)
        weights = self._model.trainable_variables
        self._names = [names[id(weight)] for weight in weights]
        self._folds = [folds.get(id(weight), np.float32(1)) for weight in weights]
        self.variables = [keras.Variable(w.numpy() / fold) for w, fold in zip(weights, self._folds, strict=True)]

    def __call__(self, rows: Any) -> Any:
        taps, flat = tf.split(rows, [self._below.tapped, math.prod(self._below.shape)], 1)
        others = [variable.value for variable in self._model.non_trainable_variables]
        maps = tf.reshape(flat, [-1, *self._below.shape])
        above = at_least_two(lambda x: self._model.stateless_call(self._folded(), others, x)[0], maps)
        return tf.concat([taps, above], 1)

    def weights(self) -> Arrays:
        return {name: weight.numpy() for name, weight in zip(self._names, self._folded(), strict=True)}

    def load(self, weights: Arrays) -> None:
        for name, variable, fold in zip(self._names, self.variables, self._folds, strict=True):
            variable.assign(weights[name] / fold)

    def _folded(self) -> list[Any]:
        return [variable.value * fold for variable, fold in zip(self.variables, self._folds, strict=True)]


class Body:
    """All of a model's backbones on one data set: from sample indices to the head's input."""

    def __init__(self, plan: SearchPlan, params: Params, feed: Feed, workspace: Workspace, threads: int) -> None:
        model, intake = pretrained_at(plan, params), intake_of(plan)
        assert model is not None
        half = plan.recipe(params).mixed_precision is not False
        self.frozen = [Features(each, intake, feed, workspace, half=half, threads=threads) for each in model.backbones]
        self.tuned = {
            index: TunedBlocks(each, Tensors(workspace.weights(each.name)), prefix_of(index, each))
            for index, each in enumerate(model.backbones)
            if each.fine_tune
        }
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

    def above(self, frozen: list[Any]) -> Any:
        return tf.concat([self.tuned[at](rows) if at in self.tuned else rows for at, rows in enumerate(frozen)], 1)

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
