"""Runs frozen blocks with OpenVINO. The graph is written directly, which takes a tenth of the time of a conversion."""

import sys
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from cnntune.spec.backbones import operations as op
from cnntune.spec.backbones.block_range import BlockRange, InputAdapter
from cnntune.worker.training.backbones.tensors import Affine, Array, Tensors

Node = Any
_PIXELS_A_BATCH = 110_000
"""Activations of this many pixels stay in the processor's cache."""
_LARGEST_BATCH = 16
_ACTIVATION_NAMES = {"hard_silu": "hswish", "silu": "swish", "hard_sigmoid": "hsigmoid"}
"""OpenVINO's names, where they are not Keras'."""


@cache
def load_openvino() -> Any:
    """The module, or None where it is not installed."""
    # OpenVINO's converter reports each import to a server. These entries keep it and its reporter from loading.
    sys.modules.update(dict.fromkeys(("openvino.tools.ovc", "openvino_telemetry")))  # type: ignore[arg-type]
    try:
        return import_module("openvino")
    except ImportError:
        return None


class OpenVinoPass:
    """A `FrozenPass` on the CPU. Its graph has a fixed batch size, and runs one batch on each thread."""

    def __init__(
        self,
        block_range: BlockRange,
        adapter: InputAdapter,
        tensors: Tensors,
        dtype: Any,
        threads: int,
        *,
        bfloat16: bool,
    ) -> None:
        openvino = load_openvino()
        self._batch = min(max(_PIXELS_A_BATCH // block_range.side**2, 1), _LARGEST_BATCH)
        self._width = block_range.size.width
        # In bfloat16 the graph first rounds its input to 8 bits, which only bytes are sure to survive. Other samples
        # are standardised in NumPy by this adapter, and the graph's own adapter then leaves their values alone.
        self._standardised_first: InputAdapter | None = None
        if np.dtype(dtype) != np.uint8 and not adapter.is_speech:
            self._standardised_first = adapter
        # Zooming is done in NumPy too.
        self._margins = adapter.margins
        adapter = replace(adapter, shape=(*adapter.zoomed_size, adapter.shape[2]), zoom=(1.0, 1.0))
        if self._standardised_first:
            adapter = InputAdapter((*adapter.shape[:2], 3), (1.0,) * 3, (0.0,) * 3)
            dtype = np.float32
        graph = _Graph(openvino.opset13, tensors)
        samples = graph.ops.parameter([self._batch, *adapter.shape], dtype)
        x = graph.through(block_range.operations, graph.adapter(samples, adapter, block_range.side))
        model = openvino.Model([*graph.taps, graph.channels_last(x)], [samples])
        precision = "bf16" if bfloat16 else "f32"
        # A stream for each core: they share the weights, and never wait for each other.
        settings = {
            "INFERENCE_PRECISION_HINT": precision,
            "INFERENCE_NUM_THREADS": threads,
            "NUM_STREAMS": str(threads),
            "ENABLE_CPU_PINNING": False,
        }
        self._queue = openvino.AsyncInferQueue(openvino.Core().compile_model(model, "CPU", settings), threads)
        self._queue.set_callback(_keep_output)

    def __call__(self, samples: Array) -> Array:
        rows, columns = self._margins
        _, height, width, _ = samples.shape
        samples = np.ascontiguousarray(samples[:, rows : height - rows, columns : width - columns])
        if adapter := self._standardised_first:
            samples = samples * _floats(adapter.scale) + _floats(adapter.offset)
        outputs = np.empty((len(samples), self._width), np.float32)
        for start in range(0, len(samples), self._batch):
            batch = samples[start : start + self._batch]
            if len(batch) < self._batch:
                batch = np.resize(batch, (self._batch, *batch.shape[1:]))
            self._queue.start_async({0: batch}, outputs[start : start + self._batch])
        self._queue.wait_all()
        return outputs


def _keep_output(request: Any, rows: Array) -> None:
    """Copies a finished batch's taps and output into `rows`, without the samples that only filled the batch up."""
    rows[:] = np.hstack([output.data[: len(rows)].reshape(len(rows), -1) for output in request.output_tensors])


class _Graph:
    """Writes operations as OpenVINO nodes, as `Builder` writes them as Keras layers.

    Feature maps stay channels first: transposing them for dense layers took a quarter of ConvNeXt's time.
    """

    def __init__(self, ops: Any, tensors: Tensors) -> None:
        self.ops = ops
        self._tensors = tensors
        self.taps: list[Node] = []

    def channels_last(self, x: Node) -> Node:
        if len(x.shape) == 4:
            return self.ops.transpose(x, [0, 2, 3, 1])
        return x

    def adapter(self, x: Node, adapter: InputAdapter, side: int) -> Node:
        ops = self.ops
        window = list(adapter.pooling(side))
        if adapter.is_speech:
            return ops.squeeze(x, [3])
        x = ops.transpose(ops.convert(x, np.float32), [0, 3, 1, 2])
        if window != [1, 1]:
            x = ops.avg_pool(x, window, [0, 0], [0, 0], window, True)
        if list(x.shape)[2:] != [side, side]:
            x = ops.interpolate(x, np.array([side, side]), "linear_onnx", "sizes", axes=np.array([2, 3]))
        scale, offset = (_floats(values).reshape(1, 3, 1, 1) for values in (adapter.scale, adapter.offset))
        return ops.add(ops.multiply(x, scale), offset)

    def through(self, block: op.Block, x: Node) -> Node:
        for operation in block:
            if isinstance(operation, op.Tap):
                self.taps.append(self.through(operation.body, x))
            else:
                x = self._activated(self._apply(operation, x), getattr(operation, "activation", None))
        return x

    def _apply(self, operation: op.Operation, x: Node) -> Node:  # noqa: C901 - a case each
        ops = self.ops
        match operation:
            case op.Conv():
                return self._conv(operation, x)
            case op.TimeConv():
                kernel, bias, _ = self._tensors.time_conv(operation)
                x = ops.transpose(x, [0, 2, 1])
                x = ops.convolution(
                    x, _floats(kernel.T), [operation.stride], pads_begin=[1], pads_end=[1], dilations=[1]
                )
                return ops.add(ops.transpose(x, [0, 2, 1]), bias)
            case op.Positions():
                return ops.add(x, self._tensors[f"{operation.key}.weight"][: x.shape[1]])
            case op.Dense():
                return self._dense(self._tensors.dense(operation.key, operation.layer_scale), x)
            case op.LayerNorm():
                return self._layer_norm(*self._tensors.norm(operation), x)
            case op.MaxPool():
                return ops.max_pool(
                    x, strides=[2, 2], dilations=[1, 1], pads_begin=[1, 1], pads_end=[1, 1], kernel_shape=[3, 3]
                ).output(0)
            case op.Residual():
                return ops.add(self.through(operation.body, x), self.through(operation.shortcut, x))
            case op.Gate():
                return ops.multiply(x, self.through(operation.body, ops.reduce_mean(x, [2, 3], True)))
            case op.Tokens():
                batch, channels, side, _ = x.shape
                tokens = ops.reshape(self.channels_last(x), [batch, -1, channels], False)
                if operation.has_class_token:
                    tokens = ops.concat([ops.constant(np.zeros((batch, 1, channels), np.float32)), tokens], 1)
                return ops.add(tokens, self._tensors.positions(operation, side))
            case op.Attention():
                return self._attention(operation, x, x)
            case op.AttentionPool():
                # The query's kernel is zero, so any one token can stand in for it.
                any_token = ops.slice(x, start=[0], stop=[1], step=[1], axes=[1])
                return ops.squeeze(self._attention(operation, any_token, x), [1])
            case op.Covariance():
                return self._covariance(operation, x)
            case op.Pool() if len(x.shape) == 4:
                return ops.reduce_mean(x, [2, 3], False)
            case op.Pool(has_class_token=False):
                return ops.reduce_mean(x, [1], False)
        # A `Pool` with a class token: that token, and then the mean of the patches.
        parts = ops.variadic_split(x, 1, [1, -1]).outputs()
        return ops.concat([ops.reduce_mean(part, [1], False) for part in parts], 1)

    def _conv(self, conv: op.Conv, x: Node) -> Node:
        kernel, bias, _ = self._tensors.conv(conv)
        kernel = _floats(kernel.transpose(3, 2, 0, 1))
        padding = [conv.padding] * 2
        window = {"strides": [conv.stride] * 2, "pads_begin": padding, "pads_end": padding, "dilations": [1, 1]}
        if conv.filters is None:
            x = self.ops.group_convolution(x, kernel[:, None], **window)
        else:
            x = self.ops.convolution(x, kernel, **window)
        return self.ops.add(x, bias.reshape(1, -1, 1, 1))

    def _dense(self, weights: Affine, x: Node) -> Node:
        ops = self.ops
        kernel = _floats(weights.kernel.T)
        if len(x.shape) < 4:
            return ops.add(ops.matmul(x, kernel, False, True), weights.bias)
        x = ops.convolution(x, kernel[..., None, None], [1, 1], [0, 0], [0, 0], [1, 1])
        return ops.add(x, weights.bias.reshape(1, -1, 1, 1))

    def _layer_norm(self, gamma: Array, beta: Array, x: Node) -> Node:
        ops = self.ops
        if len(x.shape) < 4:
            return ops.add(ops.multiply(ops.mvn(x, np.array([-1]), True, op.NORM_EPSILON, "inside_sqrt"), gamma), beta)
        x = ops.subtract(x, ops.reduce_mean(x, [1], True))
        variance = ops.add(ops.reduce_mean(ops.multiply(x, x), [1], True), np.float32(op.NORM_EPSILON))
        x = ops.multiply(x, ops.power(variance, np.float32(-0.5)))
        return ops.add(ops.multiply(x, gamma.reshape(1, -1, 1, 1)), beta.reshape(1, -1, 1, 1))

    def _attention(self, attention: op.Attention | op.AttentionPool, queries: Node, x: Node) -> Node:
        ops = self.ops
        batch, _, channels = x.shape
        *projections, output = self._tensors.attention(attention)
        by_head = [batch, -1, attention.heads, channels // attention.heads]
        query, key, value = (
            ops.transpose(ops.reshape(self._dense(projection, tokens), by_head, False), [0, 2, 1, 3])
            for projection, tokens in zip(projections, (queries, x, x), strict=True)
        )
        mixed = ops.transpose(ops.scaled_dot_product_attention(query, key, value), [0, 2, 1, 3])
        return self._dense(output, ops.reshape(mixed, [batch, -1, channels], False))

    def _covariance(self, covariance: op.Covariance, x: Node) -> Node:
        ops = self.ops
        batch = x.shape[0]
        x = ops.slice(self._channels_by_places(x), start=[0], stop=[covariance.channels], step=[1], axes=[1])
        x = ops.subtract(x, ops.reduce_mean(x, [2], True))
        matrix = ops.divide(ops.matmul(x, x, False, True), np.float32(x.shape[2]))
        pairs = ops.gather(ops.reshape(matrix, [batch, -1], False), np.array(covariance.pairs), 1)
        return ops.divide(pairs, ops.sqrt(ops.add(ops.absolute(pairs), np.float32(op.ROOT_EPSILON))))

    def _channels_by_places(self, x: Node) -> Node:
        """A feature map or a sequence, as (batch, channels, places)."""
        if len(x.shape) == 4:
            return self.ops.reshape(x, [0, 0, -1], True)
        return self.ops.transpose(x, [0, 2, 1])

    def _activated(self, x: Node, activation: op.Activation) -> Node:
        if activation is None:
            return x
        if activation == "gelu":
            return self.ops.gelu(x, "ERF")
        if activation == "gelu_tanh":
            return self.ops.gelu(x, "TANH")
        return getattr(self.ops, _ACTIVATION_NAMES.get(activation, activation))(x)


def _floats(values: Any) -> Array:
    return np.ascontiguousarray(values, np.float32)
