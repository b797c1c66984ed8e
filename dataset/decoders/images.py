"""Decodes images as a viewer shows them, at one size and in one colour mode."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from cnntune.dataset.context import Array, SampleError
from cnntune.dataset.files.streams import raise_machine_fault
from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits
from cnntune.spec.sections.dataset import ImportOptions

# Pillow knows many more, some of which run outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF")
_HEIF = re.compile(rb".{4}ftyp(hei|hev|mif1|msf1)", re.DOTALL)
_SMALL_FILE = 2**18
"""In bytes."""
_HUGE = 2**25
"""A picture with more pixels is shrunk in strips, to bound the memory."""
_STRIP = 2**21
"""The pixels in one strip."""
_DETAIL_FACTOR = 4
"""A huge picture is first brought to this many times the side that is wanted."""
_REDUCING_GAP = 3
"""Pillow first shrinks by a whole factor, to no less than this many times the size, which is faster."""
_WHITE_HEADROOM = 1.5
"""Floats may overshoot their white, 1 or 255, by this factor."""

# JPEG's markers.
_START_OF_IMAGE = b"\xff\xd8"
_START_OF_SCAN = b"\xff\xda"
_APP1 = 0xE1

# What undoes each EXIF orientation.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Image.MAX_IMAGE_PIXELS = None  # `Limits.pixels` takes its place.
# Pillow warns of odd metadata without naming the file.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")


class Unscaled(NamedTuple):
    """A picture that is decoded, and not yet brought to a size."""

    pixels: Array
    """(height, width, bands): bytes as a viewer shows them, or a raster's values as they are stored."""
    own_pixel_count: int
    """Its width times its height in the file."""
    largest_side: float = math.inf
    """A decoder skips detail that the wanted side does not need. Up to this side, it would have given these pixels."""
    is_raster: bool = False


def load(file: IO[bytes], side: int, options: ImportOptions, limits: Limits, name: str) -> Unscaled:
    """Decodes in enough detail for `side`. An animation gives its first frame, and transparency the background."""
    mode = "RGB" if options.color == "rgb" else "L"
    background = options.background or "white"
    return _plain_jpeg(file, side, mode, limits) or _any_image(file, side, mode, background, limits, name)


def scaled(pixels: Array, size: tuple[int, int], fit: str) -> Array:
    """A loaded picture at `size`, as (height, width, channels) of uint8."""
    height, width, channels = pixels.shape
    if (height, width) == size:
        return pixels
    image = Image.frombytes("RGB" if channels == 3 else "L", (width, height), pixels.data)
    return _as_array(_fit(image, size, fit))


def _as_array(image: Image.Image) -> Array:
    return np.frombuffer(image.tobytes(), np.uint8).reshape(image.height, image.width, -1)


def _plain_jpeg(file: IO[bytes], side: int, mode: str, limits: Limits) -> Unscaled | None:
    """Decodes a small, undamaged JPEG without metadata straight through libjpeg-turbo. None for any other file.

    For such a file, Pillow's overhead is a large part of the time.
    """
    data = file.read(_SMALL_FILE)
    if len(data) == _SMALL_FILE or not data.startswith(_START_OF_IMAGE):
        return None
    try:
        height, width, colors, _ = simplejpeg.decode_jpeg_header(data)
        if colors not in ("YCbCr", "Gray") or height * width > limits.pixels or _has_metadata(data):
            return None
        # JPEG can decode straight to a fraction of its size, which skips most of the work.
        shrink = next((factor for factor in (8, 4, 2) if min(height, width) // factor >= side), 1)
        jpeg_colors = "RGB" if mode == "RGB" else "GRAY"
        least_height, least_width = math.ceil(height / shrink), math.ceil(width / shrink)
        pixels = simplejpeg.decode_jpeg(data, jpeg_colors, min_height=least_height, min_width=least_width)
    except ValueError:
        return None
    if shrink == 1:
        return Unscaled(pixels, height * width)
    return Unscaled(pixels, height * width, min(height, width) // shrink)


def _has_metadata(jpeg: bytes) -> bool:
    """Whether an APP1 segment, the home of EXIF and XMP, may come before the pixels."""
    position = len(_START_OF_IMAGE)
    while (marker := jpeg[position : position + 2]) != _START_OF_SCAN:
        # A file whose segments cannot be followed may hide one too.
        is_irregular = len(marker) < 2 or marker[0] != 0xFF or marker[1] == 0xFF
        if is_irregular or marker[1] == _APP1:
            return True
        segment_length = int.from_bytes(jpeg[position + 2 : position + 4])
        position += len(marker) + segment_length
    return False


def _any_image(file: IO[bytes], side: int, mode: str, background: str, limits: Limits, name: str) -> Unscaled:
    with open_image(file) as opened:
        image = opened
        own_pixel_count = image.width * image.height
        limits.check("pixels", own_pixel_count, name)
        image.draft(None, (side, side))
        largest_side = math.inf
        if image.width * image.height < own_pixel_count:
            largest_side = min(image.size) - 1  # A draft's size is rounded up.
        _match_transparency_to_depth(image)
        image.load()
        turn = _TURNS.get(orientation(image))
        if image.width * image.height > _HUGE and image.mode != "F":
            image = _reduced(image, min(image.size) // (_DETAIL_FACTOR * side), mode, background)
            largest_side = side
        if turn is not None:
            image = image.transpose(turn)
        image = _opaque(image, background)
        if image.mode != mode:
            image = image.convert(mode)
        return Unscaled(_as_array(image), own_pixel_count, largest_side)


def _reduced(image: Image.Image, factor: int, mode: str, background: str) -> Image.Image:
    """Shrinks a strip at a time, since each conversion of the whole would take a copy of it."""
    if factor < 2:
        return image
    small = Image.new(mode, (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    lines = factor * max(1, _STRIP // (factor * image.width))
    for top in range(0, image.height, lines):
        strip = _opaque(image.crop((0, top, image.width, min(top + lines, image.height))), background)
        small.paste(strip.convert(mode).reduce(factor), (0, top // factor))
    return small


def resize_array(sample: Array, size: tuple[int, int], fit: str) -> Array:
    """Resizes a (height, width, channels) array as a picture file would be, one channel at a time."""
    if sample.shape[:2] == tuple(size):
        return sample
    planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(sample, -1, 0))
    return np.stack([np.asarray(_fit(plane, size, fit)) for plane in planes], axis=-1)


@contextmanager
def open_image(file: IO[bytes]) -> Iterator[Image.Image]:
    """Opens a picture by its content. An error in decoding it, also within the block, becomes a `SampleError`."""
    file.seek(0)
    head = file.read(12)
    is_heif = _HEIF.match(head) is not None
    formats: tuple[str, ...] = _FORMATS
    noun = "image"
    if is_heif:
        from pi_heif import register_heif_opener

        register_heif_opener(decode_threads=1)
        formats = ("HEIF",)
        noun = "HEIC image"
    elif head[4:11] == b"ftypavi":
        formats = ("AVIF",)
    try:
        with Image.open(file, formats=formats) as image:
            yield image
    except UnidentifiedImageError as error:
        if is_heif:
            raise SampleError("the HEIC image is damaged") from error
        raise SampleError("it is not a PNG, JPEG, BMP, GIF, WebP, TIFF, HEIC or AVIF image") from error
    except InputError:
        raise
    except Exception as error:  # Pillow's decoders raise many types for damaged files.
        raise_machine_fault(error)
        raise SampleError(f"the {noun} is damaged ({str(error).strip()})") from error


def orientation(image: Image.Image) -> int:
    """The picture's EXIF orientation, from 1 to 8. It is 1, upright, if none can be read."""
    if not image.info.keys() & {"exif", "xmp", "Raw profile type exif"}:
        return 1
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, ValueError, TypeError, OSError):
        return 1


def _match_transparency_to_depth(image: Image.Image) -> None:
    """Pillow brings these PNG pixels to 8 bits, but leaves their transparent colour at the file's depth."""
    key = image.info.get("transparency")
    if key is None or image.format != "PNG":
        return
    stored = image.tile[0].args  # type: ignore[attr-defined]
    if stored in ("L;2", "L;4") and key < 16:
        brightest = {"L;2": 3, "L;4": 15}[stored]
        image.info["transparency"] = key * (255 // brightest)
    elif stored == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in key)


def _opaque(image: Image.Image, background: str) -> Image.Image:
    """The picture with 8 bits for each value, and any transparency laid over the background."""
    if image.mode[0] in "IF":
        return _to_eight_bits(image)
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scales integers or floats to 8 bits. Pillow's conversion clips at 255, which turns most 16-bit images white."""
    values = np.nan_to_num(np.asarray(image, np.float32))
    white = 65535
    if image.mode == "F":
        white = next((usual for usual in (1, 255) if values.max() < usual * _WHITE_HEADROOM), white)
    if "transparency" in image.info:
        values = np.where(values == image.info["transparency"], white, values)
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _fit(image: Image.Image, size: tuple[int, int], fit: str) -> Image.Image:
    """Brings a picture to `size`, which is (height, width), by stretching, cropping or padding it."""
    height, width = size
    if image.size == (width, height):
        return image
    if fit == "stretch":
        return image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=_REDUCING_GAP)
    if fit == "crop":
        return ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
    ratio = min(width / image.width, height / image.height)
    inner = _fit(image, (max(1, round(image.height * ratio)), max(1, round(image.width * ratio))), "stretch")
    canvas = Image.new(image.mode, (width, height))
    canvas.paste(inner, ((width - inner.width) // 2, (height - inner.height) // 2))
    return canvas


def thumbnail(file: IO[bytes], side: int, limits: Limits) -> tuple[Array, tuple[int, int]]:
    """Some of a picture's pixels, unblended and as grey levels from 0 to 1, with the picture's own size."""
    with open_image(file) as image:
        if image.width * image.height > limits.pixels:
            raise SampleError("it is too large")
        size = image.size
        image.draft(None, (4 * side, 4 * side))
        small = image.resize((min(side, size[0]), min(side, size[1])), Image.Resampling.NEAREST)
        has_one_band_of_levels = small.mode[0] in "IFLP" and len(small.getbands()) == 1
        if not has_one_band_of_levels:
            small = small.convert("L")
        levels = np.asarray(small)
    return levels / max(float(levels.max()), 1e-30), size
