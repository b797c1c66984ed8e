"""What is known of a model after its conversion to another format."""

from pathlib import PurePath
from typing import Literal

from cnntune.spec.base import Payload

Format = Literal["onnx", "tflite", "saved_model"]
FORMAT_NAMES: dict[Format, str] = {"onnx": "ONNX", "tflite": "LiteRT", "saved_model": "SavedModel"}


def format_of(path: PurePath) -> Format:
    by_suffix: dict[str, Format] = {".onnx": "onnx", ".tflite": "tflite"}
    return by_suffix.get(path.suffix.lower(), "saved_model")


class Conversion(Payload):
    """Measured by running the converted model in its own runtime, on the CPU."""

    format: Format
    int8: bool
    integer: bool = False
    bytes: int
    milliseconds: float
    """The median time for one sample."""
    samples: int
    """How many it was compared with Keras on."""
    difference: float
    """The largest between its outputs and Keras'."""
    same_labels: int | None = None
    """How many of the samples got the label that Keras gives them. None for a regression."""
