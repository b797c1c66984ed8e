"""Backbones as stock Keras layers, so that an exported model needs nothing but Keras."""

import math
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from cnntune.spec.backbones import operations as op
from cnntune.spec.backbones.block_range import BlockRange, InputAdapter
from cnntune.worker.training.backbones.tensors import Affine, Array, Tensors

Tensor = Any


class Builder:
    """Applies one backbone's layers, with their pretrained weights, to Keras tensors."""

    def __init__(self, tensors: Tensors, prefix: str) -> None:
        self._tensors = tensors
        self._prefix = prefix
        self._trainable = False
        self.taps: list[Tensor] = []
        """The outputs of the `Tap` operations so far."""
        self.folded: dict[str, Array | float] = {}
        """By layer name: what each output channel of its last kernel was multiplied by."""

    def adapter(self, x: Tensor, adapter: InputAdapter, side: int) -> Tensor:
        """Turns raw samples into the backbone's input, of `side` by `side` pixels."""
        if adapter.is_speech:
            return layers.Reshape(adapter.shape[:2], name=self._name("frames"))(x)
        if any(adapter.margins):
            x = layers.Cropping2D(adapter.margins, name=self._name("zoom"))(x)
        if (window := adapter.pooling(side)) != (1, 1):
            x = layers.AveragePooling2D(window, name=self._name("shrink"))(x)
        if tuple(x.shape[1:3]) != (side, side):
            x = layers.Resizing(side, side, name=self._name("resize"))(x)
        if x.shape[-1] == 1:
            x = layers.Concatenate(name=self._name("colour"))([x, x, x])
        return layers.Rescaling(list(adapter.scale), list(adapter.offset), name=self._name("standardise"))(x)

    def block_range(self, block_range: BlockRange, x: Tensor, *, trainable: bool = False) -> Tensor:
        self._trainable = trainable
        return self._through(block_range.operations, x)

    def row(self, x: Tensor) -> Tensor:
        """One row of features for each sample: the taps so far, and then `x`, flattened."""
        if len(x.shape) != 2:
            x = layers.Flatten(name=self._name("flat"))(x)
        if not self.taps:
            return x
        return layers.Concatenate(name=self._name("features"))([*self.taps, x])

    def _through(self, block: op.Block, x: Tensor) -> Tensor:
        for operation in block:
            if isinstance(operation, op.Tap):
                self.taps.append(Builder(self._tensors, self._name(operation.key))._through(operation.body, x))
            else:
                x = self._apply(operation, x)
        return x

    def _apply(self, operation: op.Operation, x: Tensor) -> Tensor:  # noqa: C901 - a case each
        key = operation.key
        match operation:
            case op.Conv():
                return self._conv(operation, x)
            case op.TimeConv():
                conv = layers.Conv1D(
                    operation.filters, 3, operation.stride, activation=operation.activation, **self._options(key)
                )
                padded = layers.ZeroPadding1D(1, **self._options(f"{key}.pad"))(x)
                return self._affine(conv, padded, self._tensors.time_conv(operation))
            case op.Positions():
                return self._with_positions(x, key, self._tensors[f"{key}.weight"][: x.shape[1]])
            case op.Dense(activation="gelu_tanh"):
                return ops.gelu(self._apply(replace(operation, activation=None), x), approximate=True)
            case op.Dense():
                dense = layers.Dense(operation.units, operation.activation, **self._options(key))
                return self._affine(dense, x, self._tensors.dense(key, operation.layer_scale))
            case op.LayerNorm():
                norm = layers.LayerNormalization(epsilon=op.NORM_EPSILON, **self._options(key))
                return loaded(norm, self._tensors.norm(operation), x)
            case op.MaxPool():
                # No value is below zero here, so zeros pad as well as minus infinity would.
                return layers.MaxPooling2D(3, 2, **self._options(key))(self._padded(x, 1, key))
            case op.Residual():
                return self._residual(operation, x)
            case op.Gate():
                means = layers.GlobalAveragePooling2D(keepdims=True, **self._options(f"{key}.pool"))(x)
                return layers.Multiply(**self._options(key))([x, self._through(operation.body, means)])
            case op.Tokens():
                return self._tokens(operation, x)
            case op.Attention():
                return self._attention(operation, x, x)
            case op.AttentionPool():
                # The query's kernel is zero, so any one token can stand in for it.
                any_token = layers.Cropping1D((0, x.shape[1] - 1), **self._options(f"{key}.query"))(x)
                return layers.Flatten(**self._options(f"{key}.flat"))(self._attention(operation, any_token, x))
            case op.Covariance():
                return self._covariance(operation, x)
            case op.Pool() if len(x.shape) == 4:
                return layers.GlobalAveragePooling2D(**self._options(key))(x)
            case op.Pool(has_class_token=False):
                return layers.GlobalAveragePooling1D(**self._options(key))(x)
        return self._class_token_and_mean(key, x)

    def _residual(self, residual: op.Residual, x: Tensor) -> Tensor:
        key, activation = residual.key, residual.activation
        x = layers.Add(**self._options(key))([self._through(residual.body, x), self._through(residual.shortcut, x)])
        if activation is None:
            return x
        return layers.Activation(activation, **self._options(f"{key}.{activation}"))(x)

    def _class_token_and_mean(self, key: str, x: Tensor) -> Tensor:
        cuts = {f"{key}.class": (0, x.shape[1] - 1), f"{key}.patches": (1, 0)}
        parts = {name: layers.Cropping1D(cut, **self._options(name))(x) for name, cut in cuts.items()}
        pooled = [layers.GlobalAveragePooling1D(**self._options(f"{name}.mean"))(part) for name, part in parts.items()]
        return layers.Concatenate(**self._options(key))(pooled)

    def _conv(self, conv: op.Conv, x: Tensor) -> Tensor:
        layer, x = self._conv_layer(conv, x, activation=conv.activation)
        return self._affine(layer, x, self._tensors.conv(conv))

    def _conv_layer(self, conv: op.Conv, x: Tensor, **options: Any) -> tuple[keras.Layer, Tensor]:
        """The layer, and its input with any padding that the layer does not add itself."""
        # With a stride, Keras' `same` pads one side only.
        if conv.stride == 1:
            padding = "same"
        else:
            padding = "valid"
            x = self._padded(x, conv.padding, conv.key)
        options |= {"strides": conv.stride, "padding": padding, **self._options(conv.key)}
        if conv.filters is None:
            return layers.DepthwiseConv2D(conv.kernel, **options), x
        return layers.Conv2D(conv.filters, conv.kernel, **options), x

    def _tokens(self, tokens: op.Tokens, x: Tensor) -> Tensor:
        _, side, _, channels = x.shape
        x = layers.Reshape((side**2, channels), **self._options(f"{tokens.key}.patches"))(x)
        if tokens.has_class_token:
            x = layers.ZeroPadding1D((1, 0), **self._options(f"{tokens.key}.class"))(x)
        return self._with_positions(x, tokens.key, self._tensors.positions(tokens, side))

    def _with_positions(self, x: Tensor, key: str, positions: Array) -> Tensor:
        # No other stock layer has a bias for each position.
        add = layers.EinsumDense("btc,cd->btd", x.shape[1:], bias_axes="td", **self._options(key))
        return loaded(add, [np.eye(x.shape[-1]), positions], x)

    def _attention(self, attention: op.Attention | op.AttentionPool, queries: Tensor, x: Tensor) -> Tensor:
        layer = layers.MultiHeadAttention(
            attention.heads, x.shape[-1] // attention.heads, **self._options(attention.key)
        )
        projections = self._tensors.attention(attention)
        self.folded[layer.name] = projections[-1].folded
        return loaded(layer, [array for each in projections for array in (each.kernel, each.bias)], queries, x)

    def _covariance(self, covariance: op.Covariance, x: Tensor) -> Tensor:
        places, channels = math.prod(x.shape[1:-1]), covariance.channels
        x = ops.reshape(x, (-1, places, x.shape[-1]))[:, :, :channels]
        x = x - ops.mean(x, axis=1, keepdims=True)
        matrix = ops.matmul(ops.transpose(x, (0, 2, 1)), x) / places
        pairs = ops.take(ops.reshape(matrix, (-1, channels**2)), np.array(covariance.pairs, np.int32), axis=1)
        return pairs * ops.rsqrt(ops.abs(pairs) + op.ROOT_EPSILON)

    def _affine(self, layer: keras.Layer, x: Tensor, weights: Affine) -> Tensor:
        self.folded[layer.name] = weights.folded
        return loaded(layer, [weights.kernel, weights.bias], x)

    def _padded(self, x: Tensor, padding: int, key: str) -> Tensor:
        if not padding:
            return x
        return layers.ZeroPadding2D(padding, **self._options(f"{key}.pad"))(x)

    def _options(self, key: str) -> dict[str, Any]:
        return {"name": self._name(key), "trainable": self._trainable}

    def _name(self, key: str) -> str:
        return f"{self._prefix}_{key.replace('.', '_')}"


def loaded(layer: keras.Layer, arrays: Any, *inputs: Tensor) -> Tensor:
    """Applies a new layer to `inputs`, gives it `arrays` as its weights, and returns its output."""
    # Random first weights would take most of the time, so the layer is built with zeros. Its initializers are then
    # put back, so that its saved config is the usual one.
    initializers = {name: value for name, value in vars(layer).items() if name.endswith("initializer") and value}
    vars(layer).update(dict.fromkeys(initializers, keras.initializers.Zeros()))
    output = layer(*inputs)
    vars(layer).update(initializers)
    for weight, array in zip(layer.weights, arrays, strict=True):
        weight.assign(np.reshape(array, weight.shape))
    return output
