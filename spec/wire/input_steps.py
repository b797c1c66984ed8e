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
    """The card's `input`.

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
        shape = ", ".join(map(str, info.input_shape))
        given = f"Give float32 of shape (batch, {shape})."
        if as_integers:
            given = f"Give int8 of shape (1, {shape}): round(value / scale) + zero point, as the input tensor has them."
        last = f"{given} Apply no mean and no other scaling: the model does its own."
        if info.audio:
            return cls(reads="sound", steps=(*_sound_steps(info), last))
        if info.kind == "images" and not info.levels and info.shape[2] in (1, 3):
            divisor = 255 if info.scaling == Scaling() else 1
            return cls(reads="picture", pixel_divisor=divisor, steps=(*_picture_steps(info, divisor), last))
        return cls(reads="array", steps=(*_array_steps(info), last))


def _picture_steps(info: DatasetInfo, divisor: int) -> list[str]:
    background = info.options.background or "white"
    return [
        f"Turn the picture upright by its EXIF orientation, and lay any transparency over {background}.",
        "Convert it to RGB, in that order." if info.shape[2] == 3 else "Convert it to grey, as Pillow's mode L.",
        _resizing(info),
        "Keep the values from 0 to 255." if divisor == 1 else "Divide the values by 255.",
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
        rows = f"{info.shape[0]} rows in a row" if info.table.stride else "one row"
        return [f"From {rows}, take the columns of `data.table.columns`, in that order and in their own units."]
    return ["Keep the values in the units of the training data, with any channels last."]


def _resizing(info: DatasetInfo) -> str:
    height, width = info.shape[:2]
    return f"{_FITS[info.options.fit].format(size=f'{width} pixels wide by {height} high')}. {_FILTER}"
