"""`search.deploy`: the file that a search is to deliver, and the limits of the device that will run it."""

from typing import Literal, Self

from pydantic import model_validator

from cnntune.spec.base import Strict
from cnntune.spec.sections.quantities import Positive

FileFormat = Literal["keras", "onnx", "tflite"]
_FORMAT_NAMES = {"keras": "Keras", "onnx": "ONNX", "tflite": "LiteRT"}


class Deploy(Strict):
    """The search looks for the best model whose file is within these limits, and scores that file.

    >>> Deploy(format="tflite", integer=True, max_megabytes=2).title
    'whole-integer LiteRT file'
    """

    format: FileFormat = "keras"
    """With `onnx` or `tflite`, the results also hold `best.onnx` or `best.tflite`, and the scores are that file's."""
    integer: bool = False
    """Weights and activations are 8-bit integers, calibrated on training samples. For `onnx` and `tflite`."""
    max_megabytes: Positive | None = None
    """The file's largest size, in millions of bytes."""
    max_milliseconds: Positive | None = None
    """The longest time for one sample: in the format's own runtime, on one thread of the worker's machine."""
    teacher: bool = True
    """With no `model`: a large backbone may teach the small one, where that is expected to pay."""

    @model_validator(mode="after")
    def _can_be_integer(self) -> Self:
        if self.integer and self.format == "keras":
            raise ValueError("A Keras file holds floats. For `integer`, set `format` to tflite or onnx.")
        return self

    @property
    def title(self) -> str:
        return f"{'whole-integer ' if self.integer else ''}{_FORMAT_NAMES[self.format]} file"

    @property
    def has_limits(self) -> bool:
        return bool(self.max_megabytes or self.max_milliseconds)

    @property
    def is_selective(self) -> bool:
        """Whether a trial's file can turn out worse than the trial promised: too large, too slow or less accurate."""
        return self.integer or self.has_limits

    def exceeded_limit(self, megabytes: float, milliseconds: float) -> str | None:
        """The key that a file of this size and speed breaks."""
        if self.max_megabytes and megabytes > self.max_megabytes:
            return "max_megabytes"
        if self.max_milliseconds and milliseconds > self.max_milliseconds:
            return "max_milliseconds"
        return None
