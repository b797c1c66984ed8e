"""The top blocks of a backbone while they are fine-tuned: from a row of frozen features to the backbone's own.

Whichever way they train, their weights are stored with batch normalisation folded into the kernels.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from cnntune.spec.backbones import operations as op
from cnntune.spec.backbones.sections import ChosenBackbone
from cnntune.worker.contract import Arrays
from cnntune.worker.training.backbones.layers import Builder, Tensor, loaded
from cnntune.worker.training.backbones.tensors import BATCH_NORM_EPSILON, Tensors, folded
from cnntune.worker.training.engines.fast.dropout import NO_DROPOUT
from cnntune.worker.training.engines.fast.kernels import read
from cnntune.worker.training.engines.fast.lowering import Forward, Speedups
from cnntune.worker.training.lone_samples import at_least_two
from cnntune.worker.training.sources.weights import name_arrays, named_arrays

_SMALLEST_FOLD = 1e-12
"""A kernel is not divided by a folded scale that is this near to 0."""
_MOMENTUM = 0.9
"""Fine-tuning can be over in a hundred steps, too few for the statistics to settle at Keras' 0.99."""


def stored_name(layer: keras.Layer, index: int) -> str:
    """The key of one of a layer's weights among a trial's stored arrays."""
    return f"{layer.name}_{index}"


class TunedBlocks(ABC):
    """The fine-tuned blocks of one backbone. The taps of the frozen blocks below pass through unchanged."""

    variables: list[keras.Variable]
    """What the optimizer changes."""
    statistics: list[keras.Variable]
    """The moving means and variances of any live batch normalisation."""

    def __init__(self, backbone: ChosenBackbone, builder: Builder, *, onednn: bool) -> None:
        self._speedups = Speedups(onednn=onednn)
        self._below = backbone.frozen.size
        inputs = keras.Input(self._below.shape)
        self._model = keras.Model(inputs, builder.row(builder.block_range(backbone.tuned, inputs, trainable=True)))

    def __call__(self, rows: Any, *, training: bool) -> Any:
        taps, flat = tf.split(rows, [self._below.tapped, math.prod(self._below.shape)], 1)
        maps = tf.reshape(flat, [-1, *self._below.shape])
        return tf.concat([taps, at_least_two(self._forward, maps, training)], 1)

    @abstractmethod
    def weights(self) -> Arrays:
        """The weights to store, by `stored_name`."""

    @abstractmethod
    def load(self, weights: Arrays) -> None:
        """Takes over the arrays that `weights` gave."""

    def _forward(self, maps: Any, training: bool) -> Any:
        return Forward(self._speedups, NO_DROPOUT if training else None)(self._model, maps).value


class FoldedBlocks(TunedBlocks):
    """Tuned blocks whose batch normalisation keeps its pretrained statistics.

    The variables are the kernels as the publisher trained them, and each pass multiplies them by the folded scales. An
    optimizer's step would be far too long for a kernel that a small scale has been folded into.
    """

    def __init__(self, backbone: ChosenBackbone, tensors: Tensors, prefix: str, *, onednn: bool) -> None:
        builder = Builder(tensors, prefix)
        super().__init__(backbone, builder, onednn=onednn)
        names: dict[int, str] = {}
        folds = {}
        for layer in self._model.layers:
            names |= {id(weight): stored_name(layer, index) for index, weight in enumerate(layer.weights)}
            fold = builder.folded.get(layer.name, 1.0)
            if np.ndim(fold):
                fold = np.where(np.abs(fold) < _SMALLEST_FOLD, 1, fold)
                if isinstance(layer, keras.layers.DepthwiseConv2D):
                    # A depthwise kernel has its channels on the last axis but one.
                    fold = fold[:, None]
                last_kernel = layer.weights[-2]
                folds[id(last_kernel)] = fold
        weights = self._model.trainable_variables
        self._names = [names[id(weight)] for weight in weights]
        self._folds = [folds.get(id(weight), np.float32(1)) for weight in weights]
        self.variables = [keras.Variable(w.numpy() / fold) for w, fold in zip(weights, self._folds, strict=True)]
        self.statistics = []

    def weights(self) -> Arrays:
        return {name: weight.numpy() for name, weight in zip(self._names, self._folded(), strict=True)}

    def load(self, weights: Arrays) -> None:
        for name, variable, fold in zip(self._names, self.variables, self._folds, strict=True):
            variable.assign(weights[name] / fold)

    def _forward(self, maps: Any, training: bool) -> Any:
        with keras.StatelessScope(list(zip(self._model.trainable_variables, self._folded(), strict=True))):
            return super()._forward(maps, training)

    def _folded(self) -> list[Any]:
        weights = [read(variable) for variable in self.variables]
        return [weight * fold if np.ndim(fold) else weight for weight, fold in zip(weights, self._folds, strict=True)]


class LiveBlocks(TunedBlocks):
    """Tuned blocks whose batch normalisation follows the data, which allows a far higher learning rate."""

    def __init__(self, backbone: ChosenBackbone, tensors: Tensors, prefix: str, *, onednn: bool) -> None:
        builder = _LiveBuilder(tensors, prefix)
        super().__init__(backbone, builder, onednn=onednn)
        self._norms = builder.norms
        self._unfolded = f"{prefix}_unfolded"
        self.variables = self._model.trainable_variables
        self.statistics = self._model.non_trainable_variables

    def weights(self) -> Arrays:
        # The unfolded weights are stored too, for a later search that trains on from them.
        weights = name_arrays(self._unfolded, self._model.get_weights())
        for layer in self._model.layers:
            if isinstance(layer, layers.BatchNormalization):
                continue
            arrays = layer.get_weights()
            if norm := self._norms.get(layer.name):
                [kernel] = arrays
                # A depthwise kernel has its channels on the last axis but one.
                by_channel = kernel.reshape(-1, norm.gamma.shape[0])
                whole = folded(by_channel, *norm.get_weights())
                arrays = [whole.kernel.reshape(kernel.shape), whole.bias]
            weights |= {stored_name(layer, index): array for index, array in enumerate(arrays)}
        return weights

    def load(self, weights: Arrays) -> None:
        self._model.set_weights(named_arrays(self._unfolded, weights))


class _LiveBuilder(Builder):
    """Gives each batch normalisation a layer of its own, in place of folding it in."""

    def __init__(self, tensors: Tensors, prefix: str) -> None:
        super().__init__(tensors, prefix)
        self.norms: dict[str, layers.BatchNormalization] = {}
        """By the name of the convolution before each."""

    def _conv(self, conv: op.Conv, x: Tensor) -> Tensor:
        if conv.batch_norm is None:
            return super()._conv(conv, x)
        kernel, bias, _ = self._tensors.conv(replace(conv, batch_norm=None))
        layer, x = self._conv_layer(conv, x, use_bias=False)
        norm = self.norms[layer.name] = layers.BatchNormalization(momentum=_MOMENTUM, epsilon=BATCH_NORM_EPSILON)
        x = loaded(norm, self._tensors.batch_norm(conv.batch_norm, bias), loaded(layer, [kernel], x))
        if conv.activation is None:
            return x
        return layers.Activation(conv.activation)(x)
