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
    """Draws an image as it is, a spectrogram or many channels as a heat map, and a few channels as lines."""
    if sample.ndim == 3:
        return _drawn_plane(sample, info)
    if sample.ndim == 2 and sample.shape[1] > len(_LINE_COLORS):
        return _heat_map(sample.T).resize(_PLOT_SIZE, Image.Resampling.BOX)
    return _lines(sample.reshape(len(sample), -1))


def _drawn_plane(sample: Array, info: DatasetInfo) -> Image.Image:
    if info.audio:
        # Time runs to the right, and frequency upwards.
        return _heat_map(sample[..., 0].T[::-1])
    if info.kind == "images":
        return _photo(sample * np.multiply(info.scaling.scale, 255) + np.multiply(info.scaling.offset, 255))
    return _photo(_full_range(sample))


def as_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def _full_range(values: Array) -> Array:
    """Scales the values so that the lowest is 0 and the highest 255."""
    return np.asarray((values - values.min()) * (255 / (float(np.ptp(values)) or 1)))


def _photo(levels: Array) -> Image.Image:
    pixels = levels.round().clip(0, 255).astype(np.uint8)
    if pixels.shape[2] >= 3:
        return Image.fromarray(pixels[..., :3])
    return Image.fromarray(pixels[..., 0])


def _heat_map(values: Array) -> Image.Image:
    return ImageOps.colorize(_photo(_full_range(values)[..., None]), black="#0b0724", mid="#b5367a", white="#fcf6b8")


def _lines(channels: Array) -> Image.Image:
    width, height = _PLOT_SIZE
    image = Image.new("RGB", _PLOT_SIZE, "white")
    across = np.linspace(0, width - 1, len(channels))
    for levels, color in zip(_full_range(channels).T, _LINE_COLORS, strict=False):
        down = (height - 3) * (1 - levels / 255) + 1  # It leaves a pixel free above and below.
        points = np.stack([across, down], axis=1)
        ImageDraw.Draw(image).line(points.ravel().tolist(), fill=color)
    return image
