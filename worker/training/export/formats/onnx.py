"""ONNX, with standard operators only."""

import gc
import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from cnntune.spec.wire.model_card import CARD_NAME, ModelCard
from cnntune.worker.training.export.formats import FEWEST_ROUNDED, Forward, Runner
from cnntune.worker.training.export.frontend import EXACT_LAYERS, without_fft
from cnntune.worker.training.export.integers.dead_channels import with_room_for_bias
from cnntune.worker.training.export.integers.ranges import BYTES, Range, choose_ranges

_OPSET = 17
_INPUT, _OUTPUT = "input", "output"
_INT8_MAX = 127
_OUTPUT_CHANNEL_AXES = {"Conv": 0, "MatMul": -1, "Gemm": -1}
"""For each operator with weights: the axis of those weights that runs over its output channels."""
_GC_THRESHOLDS = (700, 3, 3)
"""For `gc.set_threshold`: an older generation is collected after 3 collections of the younger, not Python's 10."""
_JUST_OVER_ONE = np.float32(1 + 3e-7)
"""A few steps of float32 above 1."""


def write(model: keras.Model, card: ModelCard, path: Path, *, int8: bool) -> None:
    """Converts the model. With `int8`, the weights of its large layers are rounded to 8 bits."""
    network = without_fft(model, card.data)
    converted = _converted(lambda batch: network(batch, training=False), card)
    if int8:
        _round_weights(converted.graph)
    _save(converted, card, path)


def write_integers(
    forward: Forward, card: ModelCard, path: Path, samples: NDArray[Any], keep_floats: Path | None = None
) -> None:
    """Writes a whole-integer file, calibrated on `samples`. The file takes and gives floats.

    It has ONNX's standard form, in which each operator lies between a DequantizeLinear and a QuantizeLinear. The
    runtime fuses those three into one operator on integers.
    """
    _onnxruntime()
    from onnxruntime import quantization

    floats = _converted(forward, card)
    _shorten_names(floats.graph)
    if keep_floats:
        onnx.save(floats, keep_floats)
    ranges = _ranges(floats, samples)
    if card.data.dtype == "uint8":
        ranges[_INPUT] = BYTES
    _make_room_for_biases(floats.graph, ranges)
    overrides = {name: [{"rmin": np.float32(low), "rmax": np.float32(high)}] for name, (low, high) in ranges.items()}
    # The quantiser insists on data to calibrate with, though the overrides replace what it measures.
    batches = iter([{_INPUT: samples[:2]}])
    reader = SimpleNamespace(get_next=lambda: next(batches, None))
    with _without_advice():
        quantization.quantize_static(
            floats,
            path,
            reader,
            per_channel=True,
            # With signed weights, the runtime's sums overflow on x86 processors that lack VNNI.
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QUInt8,
            extra_options={"TensorQuantOverrides": overrides},
        )
    _save(onnx.load(path), card, path)


def replace_card(path: Path, card: ModelCard) -> None:
    _save(onnx.load(path), card, path)


def run(path: Path) -> Runner:
    session = _session(path)
    return lambda samples: session.run([_OUTPUT], {_INPUT: samples})[0]


def _make_room_for_biases(graph: onnx.GraphProto, ranges: dict[str, Range]) -> None:
    """Applies `with_room_for_bias` to each kernel that has a bias."""
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for node in graph.node:
        is_constant = [name in constants for name in node.input]
        if node.op_type not in ("Conv", "Gemm") or is_constant != [False, True, True] or node.input[0] not in ranges:
            continue
        source, kernel, bias = node.input
        is_transposed = any(each.name == "transB" and each.i for each in node.attribute)
        axis = 0 if node.op_type == "Conv" or is_transposed else 1
        weights, offsets = (numpy_helper.to_array(constants[name]) for name in (kernel, bias))
        if offsets.shape == (weights.shape[axis],):
            raised = with_room_for_bias(weights, axis, offsets, ranges[source])
            constants[kernel].CopyFrom(numpy_helper.from_array(raised, kernel))


def _onnxruntime() -> Any:
    # ONNX Runtime reads this variable as it is imported. Without it, it sends telemetry.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def _session(model: Path | bytes) -> Any:
    options = _onnxruntime().SessionOptions()
    options.intra_op_num_threads = 1
    return _onnxruntime().InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _converted(forward: Forward, card: ModelCard) -> onnx.ModelProto:
    """Traces `forward`, converts it with tf2onnx, and mends what tf2onnx gets wrong."""

    def named(samples: tf.Tensor) -> dict[str, tf.Tensor]:
        with _inlining():
            return {_OUTPUT: forward(samples)}

    signature = [tf.TensorSpec((None, *card.data.input_shape), name=_INPUT)]
    function = tf.function(named)
    with _collecting_often():
        converted, _ = tf2onnx.convert.from_function(function, signature, opset=_OPSET)
    graph = converted.graph
    _embed_captures(graph, function.get_concrete_function(*signature).graph)
    _replace_erfc(graph)
    _round_scales_up(graph)
    # The converter only logs what it cannot translate.
    if unknown := sorted({node.op_type for node in graph.node if not onnx.defs.has(node.op_type, node.domain)}):
        raise ValueError(f"ONNX has no operator for TensorFlow's {', '.join(unknown)}.")
    return converted  # type: ignore[no-any-return]


def _save(model: onnx.ModelProto, card: ModelCard, path: Path) -> None:
    for end in (*model.graph.input, *model.graph.output):
        end.type.tensor_type.shape.dim[0].dim_param = "batch"
    helper.set_model_props(model, {CARD_NAME: card.to_json()})
    onnx.save(model, path)


def _shorten_names(graph: onnx.GraphProto) -> None:
    """The quantiser repeats a tensor's long name a dozen times, which would take a fifth of a small file."""
    short = {_INPUT: _INPUT, _OUTPUT: _OUTPUT, "": ""}
    for number, node in enumerate(graph.node):
        node.name = f"n{number}"
        for names in (node.input, node.output):
            names[:] = [short.setdefault(name, f"t{len(short)}") for name in names]
    for tensor in (*graph.initializer, *graph.value_info):
        tensor.name = short.setdefault(tensor.name, f"t{len(short)}")


def _ranges(floats: onnx.ModelProto, samples: NDArray[Any]) -> dict[str, Range]:
    """The range to quantise each tensor to, by its name.

    The quantiser's own calibration takes the extremes, which outliers push far apart.
    """
    # A copy of the model in which every tensor is an output.
    watched = onnx.ModelProto()
    watched.CopyFrom(floats)
    readers = defaultdict(set)
    for node in floats.graph.node:
        watched.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name != _OUTPUT)
        for name in node.input:
            readers[name].add(node.op_type)
    session = _session(watched.SerializeToString())
    # The range of probabilities is fixed.
    fixed = {name for node in floats.graph.node if node.op_type in ("Softmax", "Sigmoid") for name in node.output}
    names = [each.name for each in session.get_outputs() if each.type == "tensor(float)" and each.name not in fixed]

    def tensors_for(sample: NDArray[Any]) -> dict[str, NDArray[Any]]:
        values = session.run(names, {_INPUT: sample[None]})
        return {_INPUT: sample, **dict(zip(names, values, strict=True))}

    return choose_ranges(
        map(tensors_for, samples),
        logits={name for name in names if readers[name] == {"Softmax"}},
        sigmoid_inputs={name for name in names if readers[name] == {"Sigmoid"}},
    )


@contextmanager
def _without_advice() -> Iterator[None]:
    """Hides the quantiser's warnings, which are advice for programmers and of no use to cnntune's users."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


@contextmanager
def _inlining() -> Iterator[None]:
    """Inlines nested `tf.function`s. Keras wraps a grouped convolution in one, which the converter cannot look into."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


@contextmanager
def _collecting_often() -> Iterator[None]:
    """Collects garbage often, to save memory.

    The converter copies all weights for each of its dozens of passes, and only a full collection frees a copy.
    """
    thresholds = gc.get_threshold()
    # Python puts off full collections while there are many old objects. Frozen ones do not count.
    gc.freeze()
    gc.collect()
    gc.set_threshold(*_GC_THRESHOLDS)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()


def _embed_captures(graph: onnx.GraphProto, traced: tf.Graph) -> None:
    """Stores as constants the plain tensors that layers hold, such as a Normalization's mean.

    The converter makes each of them an input of the model.
    """
    captured = {placeholder.name: tensor for tensor, placeholder in traced.captures}
    for given in list(graph.input):
        if given.name in captured:
            graph.initializer.append(numpy_helper.from_array(np.asarray(captured[given.name]), given.name))
            graph.input.remove(given)


def _replace_erfc(graph: onnx.GraphProto) -> None:
    """Writes erfc(x), which ONNX lacks and TensorFlow's GELU uses, as 1 - erf(x)."""
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Erfc":
            one, erf = f"{node.name}/one", f"{node.name}/erf"
            graph.initializer.append(numpy_helper.from_array(np.ones((), np.float32), one))
            graph.node.insert(index + 1, helper.make_node("Sub", [one, erf], node.output))
            graph.node[index].CopyFrom(helper.make_node("Erf", node.input, [erf]))


def _round_scales_up(graph: onnx.GraphProto) -> None:
    """Raises each fractional scale of a Resize a little.

    A Resize rounds its output's size down, and in float32 47 times 64/47 is just under 64.
    """
    scales = {node.input[2] for node in graph.node if node.op_type == "Resize"}
    for stored in graph.initializer:
        if stored.name in scales:
            values = numpy_helper.to_array(stored)
            raised = np.where(values == values.round(), values, values * _JUST_OVER_ONE)
            stored.CopyFrom(numpy_helper.from_array(raised, stored.name))


def _round_weights(graph: onnx.GraphProto) -> None:
    """Rounds large weights to 8 bits, with a scale for each output channel. A runtime makes floats of them on loading.

    ONNX Runtime's own dynamic quantisation also rounds the activations, with one scale for a whole tensor.
    """
    channel_axes = {
        node.input[1]: _OUTPUT_CHANNEL_AXES[node.op_type]
        for node in graph.node
        if node.op_type in _OUTPUT_CHANNEL_AXES and not re.search(EXACT_LAYERS, node.name)
    }
    for stored in list(graph.initializer):
        name, weights = stored.name, numpy_helper.to_array(stored)
        if name not in channel_axes or weights.dtype != np.float32 or weights.size < FEWEST_ROUNDED:
            continue
        others = tuple(axis for axis in range(weights.ndim) if axis != channel_axes[name] % weights.ndim)
        scale = np.maximum(np.abs(weights).max(axis=others, keepdims=True) / _INT8_MAX, np.finfo(np.float32).tiny)
        stored.CopyFrom(numpy_helper.from_array(np.round(weights / scale).astype(np.int8), f"{name}/int8"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}/scale"))
        graph.node.insert(0, helper.make_node("Mul", [f"{name}/steps", f"{name}/scale"], [name]))
        graph.node.insert(0, helper.make_node("Cast", [f"{name}/int8"], [f"{name}/steps"], to=onnx.TensorProto.FLOAT))
