"""How a file becomes a delivered model's input, for someone who has only the model and its card."""

from typing import Literal

from cnntune.spec.base import Payload
from cnntune.spec.sections.dataset import DatasetInfo, Scaling

_FITS = {
    "stretch": "Stretch all of it to {size}",
    "crop": "Cut out the largest centred part that has the proportions of {size}, and resize it to that",
    "pad": "Resize it to fit inside {size}, and centre it on black",
}
_FILTER = "The filter is Pillow's BILINEAR, which averages as it shrinks. OpenCV's and TensorFlow's defaults do not."


class InputSteps(Payload):
    """The steps from a file to a model's input, in words. They are the `input` of the model's card.

    >>> InputSteps.of(card.data).steps[0]
    'Turn the picture upright by its EXIF orientation, and lay any transparency over white.'
    """

    reads: Literal["picture", "sound", "array"]
    """The kind of file that the program beside an exported model takes."""
    pixel_divisor: int = 1
    """255 for a model that was trained on arrays of pixels from 0 to 1."""
    steps: tuple[str, ...]

    @classmethod
    def of(cls, info: DatasetInfo, *, as_integers: bool = False) -> "InputSteps":
        """The steps for a model of this data set. `as_integers` is for a file whose input is int8."""
        shape = ", ".join(map(str, info.input_shape))
        given = f"Give float32 of shape (batch, {shape})."
        if as_integers:
            given = f"Give int8 of shape (1, {shape}): round(value / scale) + zero point, as the input tensor has them."
        last = f"{given} Apply no mean and no other scaling: the model does its own."
        if info.audio:
            return cls(reads="sound", steps=(*_sound_steps(info), last))
        if info.kind == "images" and not info.levels and info.shape[2] in (1, 3):
            return cls(reads="picture", pixel_divisor=pixel_divisor(info), steps=(*_picture_steps(info), last))
        return cls(reads="array", steps=(*_array_steps(info), last))


def pixel_divisor(info: DatasetInfo) -> int:
    """What a picture file's pixels are divided by, before a model of this set of images takes them.

    Only arrays of pixels from 0 to 1 are packed without a scaling, and their model expects that range. A raster is read
    straight into the units of its `levels`.
    """
    if info.scaling == Scaling() and not info.levels:
        return 255
    return 1


def _picture_steps(info: DatasetInfo) -> list[str]:
    background = info.options.background or "white"
    colors = "Convert it to grey, as Pillow's mode L."
    if info.shape[2] == 3:
        colors = "Convert it to RGB, in that order."
    values = "Keep the values from 0 to 255."
    if pixel_divisor(info) != 1:
        values = f"Divide the values by {pixel_divisor(info)}."
    return [
        f"Turn the picture upright by its EXIF orientation, and lay any transparency over {background}.",
        colors,
        _resizing(info),
        values,
    ]


def _sound_steps(info: DatasetInfo) -> list[str]:
    assert info.audio
    rate, length = info.audio.sample_rate, info.audio.length
    return [
        "Read the sound as values from -1 to 1, and average its channels.",
        f"Resample it to {rate} Hz with a low-pass filter, as SciPy's resample_poly does.",
        f"Pad a short clip with zeros at its end, to {length} values. Cut a long one into windows of that length.",
    ]


def _array_steps(info: DatasetInfo) -> list[str]:
    if info.levels and info.dtype == "uint8":
        black, white = info.levels
        return [f"Map the raster's values from {black:g} to {white:g} onto 0 to 255, and clip them.", _resizing(info)]
    if info.levels:
        return ["Keep the raster's values in their own units, with the bands last.", _resizing(info)]
    if info.table:
        rows = "one row"
        if info.table.stride:
            rows = f"{info.shape[0]} rows in a row"
        return [f"From {rows}, take the columns of `data.table.columns`, in that order and in their own units."]
    return ["Keep the values in the units of the training data, with any channels last."]


def _resizing(info: DatasetInfo) -> str:
    height, width = info.shape[:2]
    fitting = _FITS[info.options.fit].format(size=f"{width} pixels wide by {height} high")
    return f"{fitting}. {_FILTER}"
