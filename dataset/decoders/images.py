"""Decodes images as a viewer shows them, at one size and in one colour mode."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import median_low
from typing import IO

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from cnntune.dataset.context import Array, ImportContext, SampleError
from cnntune.dataset.files.streams import READ_ERRORS, raise_machine_fault
from cnntune.dataset.files.trees import Tree
from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits
from cnntune.spec.sections.dataset import ImportOptions

# Pillow knows many more, some of which run outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF")
_HEIF = re.compile(rb".{4}ftyp(hei|hev|mif1|msf1)", re.DOTALL)
_GREY_MODES = {"1", "L", "LA", "La", "I", "I;16", "I;16B", "I;16L", "I;16N", "F"}
_SMALL_FILE = 2**18
_HUGE, _STRIP = 2**25, 2**21
"""In pixels."""
_DETAIL = 4
"""A huge picture is first brought to this many times the side that is wanted."""
_MEASURED_FILES = 32
_INVISIBLE = 40
"""A shape within this many grey levels of the background can hardly be seen."""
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


def decode(file: IO[bytes], options: ImportOptions, limits: Limits, name: str) -> Array:
    """(height, width, channels) of uint8. An animation gives its first frame, and transparency the background."""
    assert options.image_size
    mode = "RGB" if options.color == "rgb" else "L"
    side, background = max(options.image_size), options.background or "white"
    image = _plain_jpeg(file, side, mode, limits) or _any_image(file, side, mode, background, limits, name)
    pixels = _fit(image, options.image_size, options.fit).tobytes("raw", mode)
    return np.frombuffer(pixels, np.uint8).reshape(*options.image_size, -1)


def _plain_jpeg(file: IO[bytes], side: int, mode: str, limits: Limits) -> Image.Image | None:
    """A small, sound JPEG with no orientation, straight through libjpeg-turbo. For these, Pillow's overhead tells."""
    data = file.read(_SMALL_FILE)
    if len(data) == _SMALL_FILE or not data.startswith(b"\xff\xd8"):
        return None
    try:
        height, width, colors, _ = simplejpeg.decode_jpeg_header(data)
        if colors not in ("YCbCr", "Gray") or height * width > limits.pixels or _has_metadata(data):
            return None
        # JPEG can decode straight to a fraction of its size, which skips most of the work.
        shrink = next((factor for factor in (8, 4, 2) if min(height, width) // factor >= side), 1)
        raw, layout = ("RGBX", "RGBX") if mode == "RGB" else ("L", "GRAY")
        pixels = simplejpeg.decode_jpeg(data, layout, min_height=-(-height // shrink), min_width=-(-width // shrink))
    except ValueError:
        return None
    return Image.frombuffer(raw, (pixels.shape[1], pixels.shape[0]), pixels, "raw", raw, 0, 1)


def _has_metadata(jpeg: bytes) -> bool:
    """Whether an APP1 segment, the home of EXIF and XMP, may come before the pixels."""
    position = 2
    while (marker := jpeg[position : position + 2]) != b"\xff\xda":
        if len(marker) < 2 or marker[0] != 0xFF or marker[1] in (0xE1, 0xFF):
            return True
        position += 2 + int.from_bytes(jpeg[position + 2 : position + 4])
    return False


def _any_image(file: IO[bytes], side: int, mode: str, background: str, limits: Limits, name: str) -> Image.Image:
    with _opened(file) as opened:
        image = opened
        limits.check("pixels", image.width * image.height, name)
        image.draft(None, (side, side))
        _match_transparency_to_depth(image)
        image.load()
        turn = _TURNS.get(_orientation(image))
        if image.width * image.height > _HUGE and image.mode != "F":
            image = _reduced(image, min(image.size) // (_DETAIL * side), mode, background)
        shown = _opaque(image if turn is None else image.transpose(turn), background)
        return shown if shown.mode == mode else shown.convert(mode)


def _reduced(image: Image.Image, factor: int, mode: str, background: str) -> Image.Image:
    """Shrinks a strip at a time, since each conversion of the whole would take a copy of it."""
    if factor < 2:
        return image
    small = Image.new(mode, (-(-image.width // factor), -(-image.height // factor)))
    lines = factor * max(1, _STRIP // (factor * image.width))
    for top in range(0, image.height, lines):
        strip = _opaque(image.crop((0, top, image.width, min(top + lines, image.height))), background)
        small.paste(strip.convert(mode).reduce(factor), (0, top // factor))
    return small


def resize_array(sample: Array, size: tuple[int, int], fit: str) -> Array:
    planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(sample, -1, 0))
    return np.stack([np.asarray(_fit(plane, size, fit)) for plane in planes], axis=-1)


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[Image.Image]:
    file.seek(0)
    head = file.read(12)
    formats: tuple[str, ...] = ("AVIF",) if head[4:11] == b"ftypavi" else _FORMATS
    if is_heif := _HEIF.match(head):
        from pi_heif import register_heif_opener

        register_heif_opener(decode_threads=1)
        formats = ("HEIF",)
    try:
        with Image.open(file, formats=formats) as image:
            yield image
    except UnidentifiedImageError as error:
        usual = "it is not a PNG, JPEG, BMP, GIF, WebP, TIFF, HEIC or AVIF image"
        raise SampleError("the HEIC image is damaged" if is_heif else usual) from error
    except InputError:
        raise
    except Exception as error:  # Pillow's decoders raise many types for damaged files.
        raise_machine_fault(error)
        raise SampleError(f"the {'HEIC ' if is_heif else ''}image is damaged ({str(error).strip()})") from error


def _orientation(image: Image.Image) -> int:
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
        image.info["transparency"] = key * (85 if stored == "L;2" else 17)
    elif stored == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in key)


def _opaque(image: Image.Image, background: str) -> Image.Image:
    if image.mode[0] in "IF":
        return _to_eight_bits(image)
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns most 16-bit images white."""
    values = np.nan_to_num(np.asarray(image, np.float32))
    white = 65535 if image.mode != "F" else next((top for top in (1, 255) if values.max() < top * 1.5), 65535)
    if "transparency" in image.info:
        values = np.where(values == image.info["transparency"], white, values)
    return Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))


def _fit(image: Image.Image, size: tuple[int, int], fit: str) -> Image.Image:
    height, width = size
    if image.size == (width, height):
        return image
    if fit == "stretch":
        return image.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=3)
    if fit == "crop":
        return ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR)
    ratio = min(width / image.width, height / image.height)
    inner = _fit(image, (max(1, round(image.height * ratio)), max(1, round(image.width * ratio))), "stretch")
    canvas = Image.new(image.mode, (width, height))
    canvas.paste(inner, ((width - inner.width) // 2, (height - inner.height) // 2))
    return canvas


def choose_background(tree: Tree, paths: list[str], context: ImportContext) -> None:
    """White, unless a shape that lies only in the transparency would vanish against it."""
    levels = []
    for path in paths:
        with suppress(SampleError, *READ_ERRORS), tree.open(path) as file, _opened(file) as image:
            if image.has_transparency_data and image.width * image.height <= context.limits.pixels:
                small = image.resize((32, 32), Image.Resampling.NEAREST).convert("RGBA")
                level, alpha = np.asarray(small.convert("LA")).reshape(-1, 2).T
                if alpha.min() < 128 and alpha.any():
                    levels.append(np.quantile(level[alpha >= alpha.max() / 2], (0.1, 0.9)))
    if any(darkest > 255 - _INVISIBLE for darkest, _ in levels):
        has_dark_shapes = any(lightest < _INVISIBLE for _, lightest in levels)
        context.choose(background="grey" if has_dark_shapes else "black")


def thumbnail(file: IO[bytes], side: int, limits: Limits) -> tuple[Array, tuple[int, int]]:
    """Some of a picture's pixels, unblended and as grey levels from 0 to 1, with the picture's own size."""
    with _opened(file) as image:
        if image.width * image.height > limits.pixels:
            raise SampleError("it is too large")
        size = image.size
        image.draft(None, (4 * side, 4 * side))
        small = image.resize((min(side, size[0]), min(side, size[1])), Image.Resampling.NEAREST)
        levels = np.asarray(small if small.mode[0] in "IFLP" and len(small.getbands()) == 1 else small.convert("L"))
    return levels / max(float(levels.max()), 1e-30), size


def usual_aspect(tree: Tree, paths: list[str]) -> float | None:
    """The median width over height, as a viewer shows them, from the headers of a few files."""
    aspects = []
    for path in paths[:: max(1, len(paths) // _MEASURED_FILES)]:
        with suppress(SampleError, *READ_ERRORS), tree.open(path) as file, _opened(file) as image:
            is_sideways = _orientation(image) in (5, 6, 7, 8)
            aspects.append(image.height / image.width if is_sideways else image.width / image.height)
    return median_low(aspects) if aspects else None


def choose_size_and_color(tree: Tree, paths: list[str], context: ImportContext, default_side: int) -> None:
    """Reads headers only until both are settled, which for colour photos is after the first."""
    default = (default_side, default_side)
    size, color, common = context.options.image_size, context.options.color, None
    for path in paths:
        if size and color:
            break
        try:
            with tree.open(path) as file, _opened(file) as image:
                own, grey = (image.height, image.width), image.mode in _GREY_MODES
        except (SampleError, *READ_ERRORS):
            continue
        common = common or own
        context.photo_side = max(context.photo_side or 0, min(own))
        if size is None and (own != common or max(own) > default_side):
            size = default
        if color is None and not grey:
            color = "rgb"
    size = size or common or default
    context.choose(image_size=size, color=color or "grayscale")
