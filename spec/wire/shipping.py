"""What is known of a model after its conversion to another format."""

from pathlib import PurePath
from typing import Literal

from cnntune.spec.base import Payload

Format = Literal["onnx", "tflite", "saved_model"]
FORMAT_NAMES: dict[Format, str] = {"onnx": "ONNX", "tflite": "LiteRT", "saved_model": "SavedModel"}


def format_of(path: PurePath) -> Format:
    """The format that a path's suffix asks for. Any path that is not ONNX or LiteRT counts as a SavedModel."""
    by_suffix: dict[str, Format] = {".onnx": "onnx", ".tflite": "tflite"}
    return by_suffix.get(path.suffix.lower(), "saved_model")


class Conversion(Payload):
    """A converted model, as measured by running it in its own runtime, on the CPU."""

    format: Format
    int8: bool
    """Whether its weights are stored in 8 bits."""
    integer: bool = False
    """Whether it computes wholly in 8-bit integers."""
    bytes: int
    milliseconds: float
    """The median time for one sample."""
    samples: int
    """On how many samples it was compared with the Keras model."""
    difference: float
    """The largest difference between its outputs and the Keras model's."""
    same_labels: int | None = None
    """How many of the samples got the label that Keras gives them. None for a regression."""
