"""ONNX, with standard operators only."""

import gc
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx
from onnx import helper, numpy_helper

from cnntune.spec.wire.model_card import CARD_NAME, ModelCard
from cnntune.worker.training.export.formats import FEWEST_ROUNDED, Runner
from cnntune.worker.training.export.frontend import EXACT_LAYERS, without_fft

_OPSET = 17
_INPUT, _OUTPUT = "input", "output"


def write(model: keras.Model, card: ModelCard, path: Path, *, int8: bool) -> None:
    network = without_fft(model, card.data)

    def forward(samples: tf.Tensor) -> dict[str, tf.Tensor]:
        with _inlining():
            return {_OUTPUT: network(samples, training=False)}

    signature = [tf.TensorSpec((None, *card.data.input_shape), name=_INPUT)]
    function = tf.function(forward)
    with _collecting_often():
        converted, _ = tf2onnx.convert.from_function(function, signature, opset=_OPSET)
    graph = converted.graph
    _embed_captures(graph, function.get_concrete_function(*signature).graph)
    _replace_erfc(graph)
    _round_scales_up(graph)
    # The converter only logs what it cannot translate.
    if unknown := sorted({node.op_type for node in graph.node if not onnx.defs.has(node.op_type, node.domain)}):
        raise ValueError(f"ONNX has no operator for TensorFlow's {', '.join(unknown)}.")
    if int8:
        _round_weights(graph)
    for end in (*graph.input, *graph.output):
        end.type.tensor_type.shape.dim[0].dim_param = "batch"
    helper.set_model_props(converted, {CARD_NAME: card.to_json()})
    onnx.save(converted, path)


def run(path: Path) -> Runner:
    # It reads this as it loads. Otherwise it reports its use to its makers.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda samples: session.run([_OUTPUT], {_INPUT: samples})[0]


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
