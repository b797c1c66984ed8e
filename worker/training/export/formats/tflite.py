"""LiteRT, with built-in operators only, so that it runs without TensorFlow."""

import os
import re
import tempfile
import warnings
import zipfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from ai_edge_litert.schema_py_generated import TensorType
from ai_edge_litert.tools import flatbuffer_utils
from numpy.typing import NDArray

from cnntune.runtime.model_file import add_card
from cnntune.spec.wire.model_card import CARD_NAME, ModelCard
from cnntune.worker.training.export.formats import FEWEST_ROUNDED, Forward, Runner
from cnntune.worker.training.export.frontend import EXACT_LAYERS
from cnntune.worker.training.export.integers.dead_channels import with_room_for_bias
from cnntune.worker.training.export.integers.ranges import BYTES, Range, choose_ranges
from cnntune.worker.training.export.parts import all_layers
from cnntune.worker.training.export.standalone import open_tflite

_FLOAT = TensorType.FLOAT32
_CHANNEL_AXES = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0}
"""The operators that take an input, a kernel and a bias, each with the axis of its kernel's output channels."""


def write(model: keras.Model, card: ModelCard, path: Path, *, int8: bool) -> None:
    """Converts the model. With `int8`, the weights of its large layers are rounded to 8 bits."""
    # The built-in operators hold a recurrent layer's loop only for a batch of known size.
    is_recurrent = any(isinstance(layer, keras.layers.RNN) for layer in all_layers(model))
    batch = 1 if is_recurrent else None
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(
        "serving_default",
        lambda samples: {"output": model(samples, training=False)},
        input_signature=[tf.TensorSpec((batch, *card.data.input_shape), name="input")],
    )
    with tempfile.TemporaryDirectory() as saved:
        archive.write_out(saved, verbose=False)
        converted = _converted(tf.lite.TFLiteConverter.from_saved_model(saved))
    if int8:
        converted = _with_rounded_weights(converted)
    path.write_bytes(converted)
    # LiteRT's own metadata tools also append their files as a zip archive.
    add_card(path, card)


def write_integers(
    forward: Forward, card: ModelCard, path: Path, samples: NDArray[Any], keep_floats: Path | None = None
) -> None:
    """Writes a whole-integer file, calibrated on `samples`.

    It takes a batch of one sample, so that no shape is computed at run time.
    """
    from ai_edge_quantizer import Quantizer, recipe

    signature = tf.TensorSpec((1, *card.data.input_shape), name="input")
    traced = tf.function(lambda batch: {"output": forward(batch)}, autograph=False).get_concrete_function(signature)
    # The converter wants an object that holds the function's variables.
    owner = tf.Module()
    owner.used = list(traced.variables)
    floats = _converted(tf.lite.TFLiteConverter.from_concrete_functions([traced], owner))
    if keep_floats:
        keep_floats.write_bytes(floats)
        add_card(keep_floats, card)
    ranges = _ranges(floats, samples, takes_bytes=card.data.dtype == "uint8")
    quantizer = Quantizer(_with_room_for_biases(floats, ranges))
    quantizer.load_quantization_recipe(recipe.static_wi8_ai8())
    calibration = {
        name: {"min": np.array([low], np.float32), "max": np.array([high], np.float32)}
        for name, (low, high) in ranges.items()
    }
    integers = quantizer.quantize(calibration, enable_progress_bar=False, enable_progress_report=False).quantized_model
    graph = flatbuffer_utils.read_model_from_bytearray(bytearray(integers))
    if names := _operators_on_floats(graph):
        raise ValueError(f"LiteRT's quantiser has no integer form of {', '.join(names)}.")
    _shorten_names(graph)
    path.write_bytes(flatbuffer_utils.convert_object_to_bytearray(graph))
    add_card(path, card)


def replace_card(path: Path, card: ModelCard) -> None:
    with zipfile.ZipFile(path) as archive:
        start = archive.getinfo(CARD_NAME).header_offset
    os.truncate(path, start)
    add_card(path, card)


def run(path: Path) -> Runner:
    return open_tflite(path, threads=1)[0]


def _converted(converter: tf.lite.TFLiteConverter) -> bytes:
    try:
        return bytes(converter.convert())
    except Exception as error:
        if unknown := sorted(set(re.findall(r"'tf\.(\w+)' op is neither", str(error)))):
            raise ValueError(f"LiteRT has no operator for TensorFlow's {', '.join(unknown)}.") from error
        raise


def _ranges(floats: bytes, samples: NDArray[Any], *, takes_bytes: bool) -> dict[str, Range]:
    """The range to quantise each tensor to, by its name.

    The quantiser's own calibration averages the samples' extremes, which clips half of them.
    """
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(floats))
    graph = model.subgraphs[0]
    [entry] = graph.inputs
    readers = defaultdict(set)
    for operator in graph.operators:
        for index in operator.inputs:
            readers[index].add(_operator_name(model, operator))
    written = [entry, *(index for operator in graph.operators for index in operator.outputs)]
    names = {index: graph.tensors[index].name.decode() for index in written if graph.tensors[index].type == _FLOAT}
    # The interpreter warns that keeping every tensor is meant for debugging.
    with warnings.catch_warnings(action="ignore"):
        interpreter = Interpreter(
            model_content=floats,
            experimental_preserve_all_tensors=True,
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
    interpreter.allocate_tensors()

    def tensors_for(sample: NDArray[Any]) -> dict[str, NDArray[Any]]:
        interpreter.set_tensor(int(entry), sample[None])
        interpreter.invoke()
        return {name: interpreter.get_tensor(int(index)) for index, name in names.items()}

    ranges = choose_ranges(
        map(tensors_for, samples),
        logits={name for index, name in names.items() if readers[index] == {"SOFTMAX"}},
        sigmoid_inputs={name for index, name in names.items() if readers[index] == {"LOGISTIC"}},
    )
    if takes_bytes:
        ranges[names[entry]] = BYTES
    return ranges


def _with_room_for_biases(floats: bytes, ranges: dict[str, Range]) -> bytearray:
    """The model with `with_room_for_bias` applied to each kernel that has a bias."""
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(floats))
    graph = model.subgraphs[0]

    def values(tensor: Any) -> NDArray[Any]:
        return np.frombuffer(model.buffers[tensor.buffer].data, np.float32).reshape(tensor.shape)

    for operator in graph.operators:
        axis = _CHANNEL_AXES.get(_operator_name(model, operator))
        # An input that is left out has the index -1.
        inputs = [graph.tensors[index] for index in operator.inputs if index >= 0]
        is_computed = [tensor.name.decode() in ranges for tensor in inputs]
        if axis is None or is_computed != [True, False, False]:
            continue
        source, kernel, bias = inputs
        raised = with_room_for_bias(values(kernel), axis, values(bias), ranges[source.name.decode()])
        model.buffers[kernel.buffer].data = raised.ravel().view(np.uint8)
    return bytearray(flatbuffer_utils.convert_object_to_bytearray(model))


def _operators_on_floats(model: Any) -> list[str]:
    """The operators that the quantiser did not know, and so left in floats between two conversions."""
    names = {
        _operator_name(model, operator)
        for graph in model.subgraphs
        for operator in graph.operators
        if any(index >= 0 and graph.tensors[index].type == _FLOAT for index in (*operator.inputs, *operator.outputs))
    }
    without_conversions = names - {"QUANTIZE", "DEQUANTIZE"}
    return sorted(without_conversions or names)


def _operator_name(model: Any, operator: Any) -> str:
    return str(flatbuffer_utils.opcode_to_name(model, operator.opcodeIndex))


def _shorten_names(model: Any) -> None:
    """A tensor's name lists every layer that was fused into it. Together they take a twentieth of a small file."""
    for graph in model.subgraphs:
        for index, tensor in enumerate(graph.tensors):
            if index in graph.inputs:
                tensor.name = b"input"
            elif index in graph.outputs:
                tensor.name = b"output"
            else:
                tensor.name = b"%d" % index


def _with_rounded_weights(converted: bytes) -> bytes:
    """Rounds large weights to 8 bits. The converter's own option rounds the activations too, and spares no layer."""
    from ai_edge_quantizer import Quantizer, qtyping

    weights_only = qtyping.OpQuantizationConfig(
        weight_tensor_config=qtyping.TensorQuantizationConfig(8, granularity=qtyping.QuantGranularity.CHANNELWISE),
        compute_precision=qtyping.ComputePrecision.FLOAT,
        explicit_dequantize=True,
        min_weight_elements=FEWEST_ROUNDED,
    )
    quantizer = Quantizer(bytearray(converted))
    operations = qtyping.TFLOperationName
    all_but_exact_layers = f"^(?!.*({EXACT_LAYERS}))"
    for operation in (operations.CONV_2D, operations.DEPTHWISE_CONV_2D, operations.FULLY_CONNECTED):
        quantizer.update_quantization_recipe(all_but_exact_layers, operation, weights_only)
    return bytes(quantizer.quantize(enable_progress_bar=False, enable_progress_report=False).quantized_model)
