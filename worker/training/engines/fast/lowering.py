"""Runs a Keras model's layers as the fastest TensorFlow operations that compute the same thing.

The common layers are lowered here, and Keras' other layers are simply called.
`understanding` says which models may come here.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import activations, layers

from cnntune.worker.training.device import cpu_has_bfloat16
from cnntune.worker.training.engines.fast import kernels
from cnntune.worker.training.engines.fast.cropping import cropped, needed_extents
from cnntune.worker.training.engines.fast.dropout import Noise
from cnntune.worker.training.engines.fast.gates import GATED
from cnntune.worker.training.engines.fast.normalization import normalize_batch
from cnntune.worker.training.internals.keras import nodes_of
from cnntune.worker.training.lone_samples import SLOW_ALONE, at_least_two
from cnntune.worker.training.sources.network import Network
from cnntune.worker.training.sources.structure import leaves

_NON_DECREASING = (
    activations.linear, activations.relu, activations.relu6, activations.leaky_relu, activations.elu, activations.selu,
    activations.tanh, activations.sigmoid, activations.softplus,
)  # fmt: skip
"""Max pooling gives the same result before and after these, and before them it leaves less to compute."""
_FEWEST_HALF_PRECISION_FILTERS = 16
"""A narrower convolution stays in float32: it has little arithmetic to save, and the casts cost time too."""
_LARGE_KERNEL = 150_000
"""From this many weights, a Dense layer's time goes to its arithmetic and not to its operations' overhead."""


@dataclass(frozen=True)
class Speedups:
    """How a model is lowered. Remembered timings are filed under its `repr`."""

    onednn: bool = False
    half_precision: bool = False
    xla: bool = False
    pairs_lone_samples: bool = False
    """See `lone_samples`. It costs every step a little, so it is on only where some batch holds one sample."""


@dataclass
class Deferred:
    """`activation(x + bias)`, not yet computed: max pooling can go first, and a loss wants the logits."""

    x: Any
    bias: Any = None
    activation: Callable[[Any], Any] = activations.linear

    @cached_property
    def logits(self) -> Any:
        if self.bias is None:
            return self.x
        return kernels.add_bias(self.x, self.bias)

    @cached_property
    def value(self) -> Any:
        if self.activation is activations.relu:
            return tf.raw_ops.Relu(features=self.logits)
        if self.activation in GATED and self.x.dtype == tf.float32:
            return GATED[self.activation](self.logits)
        return self.activation(self.logits)


def dropout_layers(model: keras.Model) -> list[keras.Layer]:
    """The layers whose rates a traced step takes as values."""
    return [layer for layer in leaves(model) if type(layer) is layers.Dropout and layer.rate and not layer.noise_shape]


class Forward:
    """One pass through a model, in a graph that is being traced. It is a training pass if it has `noise`.

    Each method that `_LOWERED` names runs one kind of layer. It returns None for settings that it does not cover, and
    the layer is then called as Keras would call it.
    """

    def __init__(self, speedups: Speedups, noise: Noise | None = None) -> None:
        self._speedups = speedups
        self._noise = noise
        self._training = noise is not None
        self._last_dense: keras.Layer | None = None

    def __call__(self, model: keras.Model, x: Any) -> Deferred:
        dense_layers = [layer for layer in leaves(model) if type(layer) is layers.Dense]
        self._last_dense = dense_layers[-1] if dense_layers else None
        output = self._model(model, Deferred(kernels.cast(x, tf.float32)))
        if output.x.dtype != tf.float32:
            return Deferred(tf.cast(output.logits, tf.float32), None, output.activation)
        return output

    def scored(self, network: Network, x: Any) -> tuple[Any, Any]:
        """The network's output, and its scores."""
        output = self(network.whole, x)
        logits = None
        if output.activation is network.readout.activation:
            logits = output.logits
        return output.value, network.readout.scores(output.value, logits)

    def _model(self, model: keras.Model, x: Deferred) -> Deferred:
        # The values so far, by the id of the symbolic tensor that each stands for.
        known = {id(model.inputs[0]): x}
        nodes = nodes_of(model)
        extents = needed_extents(model, nodes)
        for node in nodes:
            args, kwargs = node.arguments.fill_in(known)
            if extent := extents.get(id(node)):
                args = [Deferred(cropped(args[0].value, extent))]
            outputs = self._operation(node.operation, args, kwargs)
            known.update(zip(map(id, node.outputs), keras.tree.flatten(outputs), strict=True))
        return known[id(model.outputs[0])]

    def _operation(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if len(args) == 1 and isinstance(operation, keras.Layer):
            if isinstance(operation, keras.Model) and isinstance(args[0], Deferred):
                return self._model(operation, args[0])
            lower = _LOWERED.get(type(operation))
            if lower and _is_ordinary(operation):
                output = lower(self, operation, args[0])
                if output is not None:
                    return output
        return self._call(operation, *args, **kwargs)

    def _call(self, operation: Any, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = keras.tree.map_structure(_as_tensor, (args, kwargs))
        if isinstance(operation, keras.Layer):
            kwargs["training"] = self._training
        if self._speedups.pairs_lone_samples and isinstance(operation, SLOW_ALONE):
            operation = partial(at_least_two, operation)
        return keras.tree.map_structure(Deferred, operation(*args, **kwargs))

    def _rescale(self, layer: Any, x: Deferred) -> Deferred:
        scaled = kernels.cast(x.value, tf.float32) * tf.constant(layer.scale, tf.float32)
        if np.any(layer.offset):
            scaled += tf.constant(layer.offset, tf.float32)
        return Deferred(scaled)

    def _convolve(self, layer: Any, x: Deferred) -> Deferred | None:
        if layer.groups > 1 or max(layer.dilation_rate) > 1 or layer.padding == "causal":
            return None
        dtype = tf.float32
        if self._speedups.half_precision and layer.filters >= _FEWEST_HALF_PRECISION_FILTERS:
            dtype = tf.bfloat16
        batch = kernels.cast(x.value, dtype)
        kernel = kernels.cast(kernels.read(layer.kernel), dtype)
        convolve: Callable[..., Any] = kernels.convolve
        if self._speedups.pairs_lone_samples:
            convolve = partial(at_least_two, convolve)
        output = convolve(batch, kernel, layer.strides, layer.padding, onednn=self._speedups.onednn)
        return _before_bias(output, layer)

    def _convolve_depthwise(self, layer: Any, x: Deferred) -> Deferred | None:
        output = self._depthwise(layer, x, layer.kernel)
        if output is None:
            return None
        return _before_bias(output, layer)

    def _convolve_separably(self, layer: Any, x: Deferred) -> Deferred | None:
        channels = self._depthwise(layer, x, layer.depthwise_kernel)
        if channels is None:
            return None
        pointwise = kernels.read(layer.pointwise_kernel)
        return _before_bias(kernels.convolve(channels, pointwise, [1, 1], "valid", onednn=self._speedups.onednn), layer)

    def _depthwise(self, layer: Any, x: Deferred, kernel: keras.Variable) -> Any:
        if max(layer.dilation_rate) > 1 or len(set(layer.strides)) > 1:
            return None
        batch = kernels.cast(x.value, tf.float32)
        onednn = self._speedups.onednn
        return kernels.convolve_depthwise(batch, kernels.read(kernel), layer.strides, layer.padding, onednn=onednn)

    def _dense(self, layer: Any, x: Deferred) -> Deferred:
        kernel = kernels.read(layer.kernel)
        if x.x.shape.rank != 2:
            return _before_bias(kernels.multiply_channels(kernels.cast(x.value, tf.float32), kernel), layer)
        is_large = kernel.shape.num_elements() >= _LARGE_KERNEL
        # The 8 significant bits of bfloat16 are too few for the output: a number near 1,500 would move in steps of 8.
        if is_large and self._speedups.half_precision and layer is not self._last_dense:
            halves = kernels.cast(x.value, tf.bfloat16), kernels.cast(kernel, tf.bfloat16)
            output = tf.cast(kernels.multiply_matrices(*halves), tf.float32)
        elif is_large and self._speedups.onednn:
            output = kernels.multiply_by_large_kernel(kernels.cast(x.value, tf.float32), kernel)
        else:
            output = kernels.multiply_matrices(kernels.cast(x.value, tf.float32), kernel)
        return _before_bias(output, layer)

    def _max_pool(self, layer: Any, x: Deferred) -> Deferred:
        if x.activation not in _NON_DECREASING:
            x = Deferred(x.value)
        is_supported = x.x.dtype == tf.float32 or (x.x.dtype == tf.bfloat16 and cpu_has_bfloat16())
        onednn = self._training and self._speedups.onednn and is_supported
        pooled = kernels.max_pool(x.x, layer.pool_size, layer.strides, layer.padding, onednn=onednn)
        return Deferred(pooled, x.bias, x.activation)

    def _global_average(self, layer: Any, x: Deferred) -> Deferred:
        means = kernels.global_average(x.value)
        if layer.keepdims:
            means = kernels.reshape(means, [*(1 for _ in x.x.shape[1:-1]), x.x.shape[-1]])
        return Deferred(means)

    def _normalize(self, layer: Any, x: Deferred) -> Deferred | None:
        if layer.axis not in (-1, x.x.shape.rank - 1) or layer.synchronized or getattr(layer, "renorm", False):
            return None
        if x.activation is not activations.linear:
            x = Deferred(x.value)
        training = self._training and layer.trainable
        return Deferred(*normalize_batch(layer, x.x, x.bias, training=training, onednn=self._speedups.onednn))

    def _drop(self, layer: Any, x: Deferred) -> Deferred | None:
        if self._noise is None or not layer.rate:
            return x
        if not self._noise.covers(layer):
            return None
        return Deferred(self._noise.drop(layer, x.value))

    def _flatten(self, _: Any, x: Deferred) -> Deferred:
        return Deferred(kernels.reshape(x.value, [math.prod(x.x.shape[1:])]))

    def _activate(self, layer: Any, x: Deferred) -> Deferred:
        return _then(x, layer.activation)

    def _rectify(self, layer: Any, x: Deferred) -> Deferred | None:
        if layer.max_value is not None or layer.negative_slope or layer.threshold:
            return None
        return _then(x, activations.relu)

    def _softmax(self, layer: Any, x: Deferred) -> Deferred | None:
        if layer.axis != -1:
            return None
        return _then(x, activations.softmax)

    def _add(self, _: Any, terms: list[Deferred]) -> Deferred | None:
        if any(term.x.shape[1:] != terms[0].x.shape[1:] for term in terms):
            return None
        return Deferred(tf.add_n([kernels.cast(term.value, terms[0].x.dtype) for term in terms]))


_LOWERED: dict[type, Callable[[Forward, Any, Any], Deferred | None]] = {
    layers.Rescaling: Forward._rescale,
    layers.Conv1D: Forward._convolve,
    layers.Conv2D: Forward._convolve,
    layers.DepthwiseConv2D: Forward._convolve_depthwise,
    layers.SeparableConv2D: Forward._convolve_separably,
    layers.Dense: Forward._dense,
    layers.MaxPooling1D: Forward._max_pool,
    layers.MaxPooling2D: Forward._max_pool,
    layers.GlobalAveragePooling1D: Forward._global_average,
    layers.GlobalAveragePooling2D: Forward._global_average,
    layers.BatchNormalization: Forward._normalize,
    layers.Dropout: Forward._drop,
    layers.Flatten: Forward._flatten,
    layers.Activation: Forward._activate,
    layers.ReLU: Forward._rectify,
    layers.Softmax: Forward._softmax,
    layers.Add: Forward._add,
}


def _before_bias(product: Any, layer: Any) -> Deferred:
    """The output of a convolution or a Dense layer, given the product of its input and its kernel."""
    bias = kernels.read(layer.bias) if layer.use_bias else None
    return Deferred(product, bias, layer.activation)


def _then(x: Deferred, activation: Callable[[Any], Any]) -> Deferred:
    """`activation(x)`, still deferred."""
    if x.activation is activations.linear:
        return Deferred(x.x, x.bias, activation)
    return Deferred(x.value, None, activation)


def _is_ordinary(layer: keras.Layer) -> bool:
    return (
        layer.activity_regularizer is None
        and getattr(layer, "data_format", "channels_last") == "channels_last"
        and not getattr(layer, "lora_enabled", False)
    )


def _as_tensor(value: Any) -> Any:
    if not isinstance(value, Deferred):
        return value
    if value.x.dtype == tf.bfloat16:
        return tf.cast(value.value, tf.float32)
    return value.value
