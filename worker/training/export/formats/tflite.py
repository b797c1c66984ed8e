"""LiteRT, with built-in operators only, so that it runs without TensorFlow."""

import re
import tempfile
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray

from cnntune.runtime.model_file import add_card
from cnntune.spec.wire.model_card import ModelCard
from cnntune.worker.training.export.formats import FEWEST_ROUNDED, Runner
from cnntune.worker.training.export.frontend import EXACT_LAYERS
from cnntune.worker.training.export.parts import all_layers


def write(model: keras.Model, card: ModelCard, path: Path, *, int8: bool) -> None:
    # The built-in operators hold a recurrent layer's loop only for a batch of known size.
    batch = 1 if any(isinstance(layer, keras.layers.RNN) for layer in all_layers(model)) else None
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint(
        "serving_default",
        lambda samples: {"output": model(samples, training=False)},
        input_signature=[tf.TensorSpec((batch, *card.data.input_shape), name="input")],
    )
    with tempfile.TemporaryDirectory() as saved:
        archive.write_out(saved, verbose=False)
        try:
            converted = tf.lite.TFLiteConverter.from_saved_model(saved).convert()
        except Exception as error:
            if unknown := sorted(set(re.findall(r"'tf\.(\w+)' op is neither", str(error)))):
                raise ValueError(f"LiteRT has no operator for TensorFlow's {', '.join(unknown)}.") from error
            raise
    path.write_bytes(_with_rounded_weights(converted) if int8 else converted)
    # LiteRT's own metadata tools also append their files as a zip archive.
    add_card(path, card)


def run(path: Path) -> Runner:
    serve = Interpreter(str(path), num_threads=1).get_signature_runner()

    def outputs(samples: NDArray[Any]) -> NDArray[Any]:
        return serve(input=samples)["output"]  # type: ignore[no-any-return]

    return outputs


def _with_rounded_weights(converted: bytes) -> bytes:
    """The converter's own option also rounds the activations, and cannot spare a layer."""
    from ai_edge_quantizer import Quantizer, qtyping

    weights_only = qtyping.OpQuantizationConfig(
        weight_tensor_config=qtyping.TensorQuantizationConfig(8, granularity=qtyping.QuantGranularity.CHANNELWISE),
        compute_precision=qtyping.ComputePrecision.FLOAT,
        explicit_dequantize=True,
        min_weight_elements=FEWEST_ROUNDED,
    )
    quantizer, operations = Quantizer(bytearray(converted)), qtyping.TFLOperationName
    for operation in (operations.CONV_2D, operations.DEPTHWISE_CONV_2D, operations.FULLY_CONNECTED):
        quantizer.update_quantization_recipe(f"^(?!.*({EXACT_LAYERS}))", operation, weights_only)
    return bytes(quantizer.quantize(enable_progress_bar=False, enable_progress_report=False).quantized_model)
