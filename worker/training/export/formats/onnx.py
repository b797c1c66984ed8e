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
from cnntune.worker.training.export.integers.ranges import BYTES, Range, choose_ranges

_OPSET = 17
_INPUT, _OUTPUT = "input", "output"


def write(model: keras.Model, card: ModelCard, path: Path, *, int8: bool) -> None:
    network = without_fft(model, card.data)
    converted = _converted(lambda batch: network(batch, training=False), card)
    if int8:
        _round_weights(converted.graph)
    _save(converted, card, path)


def write_integers(
    forward: Forward, card: ModelCard, path: Path, samples: NDArray[Any], keep_floats: Path | None = None
) -> None:
    """In ONNX's standard form: each operator lies between a DequantizeLinear and a QuantizeLinear.

    The runtime fuses each such three into one operator on integers. The file takes and gives floats.
    """
    _onnxruntime()
    from onnxruntime import quantization

    floats = _converted(forward, card)
    _shorten_names(floats.graph)
    if keep_floats:
        onnx.save(floats, keep_floats)
    ranges = _ranges(floats, samples) | ({_INPUT: BYTES} if card.data.dtype == "uint8" else {})
    overrides = {name: [{"rmin": np.float32(low), "rmax": np.float32(high)}] for name, (low, high) in ranges.items()}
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


def _onnxruntime() -> Any:
    # It reads this as it loads. Otherwise it reports its use to its makers.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def _session(model: Path | bytes) -> Any:
    options = _onnxruntime().SessionOptions()
    options.intra_op_num_threads = 1
    return _onnxruntime().InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _converted(forward: Forward, card: ModelCard) -> onnx.ModelProto:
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
    """By tensor name. The quantiser's own calibration takes the extremes, which outliers push far apart."""
    watched, readers = onnx.ModelProto(), defaultdict(set)
    watched.CopyFrom(floats)
    for node in floats.graph.node:
        watched.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.output if name != _OUTPUT)
        for name in node.input:
            readers[name].add(node.op_type)
    session = _session(watched.SerializeToString())
    # The range of probabilities is fixed.
    fixed = {name for node in floats.graph.node if node.op_type in ("Softmax", "Sigmoid") for name in node.output}
    names = [each.name for each in session.get_outputs() if each.type == "tensor(float)" and each.name not in fixed]
    return choose_ranges(
        (
            {_INPUT: sample, **dict(zip(names, session.run(names, {_INPUT: sample[None]}), strict=True))}
            for sample in samples
        ),
        logits={name for name in names if readers[name] == {"Softmax"}},
        sigmoid_inputs={name for name in names if readers[name] == {"Sigmoid"}},
    )


@contextmanager
def _without_advice() -> Iterator[None]:
    """The quantiser logs advice for its caller, which is of no use to ours."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


@contextmanager
def _inlining() -> Iterator[None]:
    """Keras wraps a grouped convolution in a function for XLA, which the converter cannot look into."""
    before = tf.config.functions_run_eagerly()
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(before)


@contextmanager
def _collecting_often() -> Iterator[None]:
    """The converter copies all weights for each of its dozens of passes, and only a full collection frees a copy."""
    thresholds = gc.get_threshold()
    # Python puts off full collections while there are many old objects. Frozen ones do not count.
    gc.freeze()
    gc.collect()
    gc.set_threshold(700, 3, 3)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        gc.unfreeze()


def _embed_captures(graph: onnx.GraphProto, traced: tf.Graph) -> None:
    """The converter makes an input of each plain tensor that a layer holds, such as a Normalization's mean."""
    captured = {placeholder.name: tensor for tensor, placeholder in traced.captures}
    for given in list(graph.input):
        if given.name in captured:
            graph.initializer.append(numpy_helper.from_array(np.asarray(captured[given.name]), given.name))
            graph.input.remove(given)


def _replace_erfc(graph: onnx.GraphProto) -> None:
    """TensorFlow writes GELU with erfc(x), which is 1 - erf(x)."""
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Erfc":
            one, erf = f"{node.name}/one", f"{node.name}/erf"
            graph.initializer.append(numpy_helper.from_array(np.ones((), np.float32), one))
            graph.node.insert(index + 1, helper.make_node("Sub", [one, erf], node.output))
            graph.node[index].CopyFrom(helper.make_node("Erf", node.input, [erf]))


def _round_scales_up(graph: onnx.GraphProto) -> None:
    """A Resize rounds its size down, and in float32 47 times 64/47 is just under 64."""
    scales = {node.input[2] for node in graph.node if node.op_type == "Resize"}
    for stored in graph.initializer:
        if stored.name in scales:
            values = numpy_helper.to_array(stored)
            raised = np.where(values == values.round(), values, values * np.float32(1 + 3e-7))
            stored.CopyFrom(numpy_helper.from_array(raised, stored.name))


def _round_weights(graph: onnx.GraphProto) -> None:
    """To 8 bits, with a scale for each output channel. A runtime turns them back to floats once, as it loads them.

    ONNX Runtime's own dynamic quantisation also rounds the activations, with one scale for a whole tensor.
    """
    channel_axes = {
        node.input[1]: 0 if node.op_type == "Conv" else -1
        for node in graph.node
        if node.op_type in ("Conv", "MatMul", "Gemm") and not re.search(EXACT_LAYERS, node.name)
    }
    for stored in list(graph.initializer):
        name, weights = stored.name, numpy_helper.to_array(stored)
        if name not in channel_axes or weights.dtype != np.float32 or weights.size < FEWEST_ROUNDED:
            continue
        others = tuple(axis for axis in range(weights.ndim) if axis != channel_axes[name] % weights.ndim)
        scale = np.maximum(np.abs(weights).max(axis=others, keepdims=True) / 127, np.finfo(np.float32).tiny)
        stored.CopyFrom(numpy_helper.from_array(np.round(weights / scale).astype(np.int8), f"{name}/int8"))
        graph.initializer.append(numpy_helper.from_array(scale, f"{name}/scale"))
        graph.node.insert(0, helper.make_node("Mul", [f"{name}/steps", f"{name}/scale"], [name]))
        graph.node.insert(0, helper.make_node("Cast", [f"{name}/int8"], [f"{name}/steps"], to=onnx.TensorProto.FLOAT))
