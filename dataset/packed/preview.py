"""Draws a packed sample as a picture."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from cnntune.dataset.context import Array
from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.errors import NotFoundError
from cnntune.spec.sections.dataset import DatasetInfo

_PLOT_SIZE = (256, 96)
_LARGEST_SIDE = 512
_LINE_COLORS = ("#2563eb", "#ea580c", "#16a34a", "#9333ea")


def picture(packed: PackedSet, index: int) -> bytes:
    """One sample, as a PNG."""
    if not 0 <= index < packed.info.samples:
        raise NotFoundError(f"There is no sample {index}: the data set has {packed.info.samples}.")
    image = drawn(packed.gather([index])[0], packed.info)
    image.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    return as_png(image)


def drawn(sample: Array, info: DatasetInfo) -> Image.Image:
    """An image as it is, a spectrogram or many channels as a heat map, and a few channels as lines."""
    if sample.ndim == 3 and info.audio:
        image = _heat_map(sample[..., 0].T[::-1])
    elif sample.ndim == 3:
        scaled = sample * np.multiply(info.scaling.scale, 255) + np.multiply(info.scaling.offset, 255)
        image = _photo(scaled if info.kind == "images" else _spread(sample))
    elif sample.ndim == 2 and sample.shape[1] > len(_LINE_COLORS):
        image = _heat_map(sample.T).resize(_PLOT_SIZE, Image.Resampling.BOX)
    else:
        image = _lines(sample.reshape(len(sample), -1))
    return image


def as_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def _spread(values: Array) -> Array:
    """From 0 to 255."""
    return np.asarray((values - values.min()) * (255 / (float(np.ptp(values)) or 1)))


def _photo(levels: Array) -> Image.Image:
    pixels = levels.round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])


def _heat_map(values: Array) -> Image.Image:
    return ImageOps.colorize(_photo(_spread(values)[..., None]), black="#0b0724", mid="#b5367a", white="#fcf6b8")


def _lines(channels: Array) -> Image.Image:
    width, height = _PLOT_SIZE
    image = Image.new("RGB", _PLOT_SIZE, "white")
    across = np.linspace(0, width - 1, len(channels))
    for levels, color in zip(_spread(channels).T, _LINE_COLORS, strict=False):
        points = np.stack([across, (height - 3) * (1 - levels / 255) + 1], axis=1)
        ImageDraw.Draw(image).line(points.ravel().tolist(), fill=color)
    return image
