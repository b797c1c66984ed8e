"""Reads rasters: image files of measurements, with over 8 bits, floats, or bands other than red, green and blue."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np
from PIL import Image

from cnntune.dataset.context import Array, SampleError
from cnntune.dataset.files.streams import raise_machine_fault
from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits

_TIFF = re.compile(rb"II[*+]\0|MM\0[*+]")
_DEEP_PGM = re.compile(rb"P5\s+[0-9]+\s+[0-9]+\s+([0-9]{4,5}|25[6-9]|2[6-9][0-9]|[3-9][0-9]{2})\s")
"""The header of a PGM file whose greatest value is above 255."""
_HEAD_BYTES = 32
_PNG_BIT_DEPTH = slice(24, 25)
"""Where a PNG's header has its bits for each value."""

# TIFF's photometric interpretations, and two of its tags.
_WHITE_IS_ZERO = 0
_GREY = (_WHITE_IS_ZERO, 1)
_RGB = 2
_ORIENTATION = 274
_NO_DATA = 42113

# These libraries report odd tags without naming the file.
for _name in ("tifffile", "imagecodecs", "PIL.TiffImagePlugin"):
    logging.getLogger(_name).disabled = True


def is_raster(file: IO[bytes]) -> bool:
    """Whether a viewer's reading of the file could lose values or bands."""
    head = _head(file)
    if not _TIFF.match(head):
        return _is_deep(head)
    with suppress(SampleError), _tiff(file) as tiff:
        return _is_measured(tiff)
    return False


def read_raster(file: IO[bytes], limits: Limits, name: str) -> Array | None:
    """(height, width, bands) as stored, or None if the file is no raster. What a TIFF marks as missing is NaN."""
    head = _head(file)
    if _TIFF.match(head):
        return _read_tiff(file, limits, name)
    if not _is_deep(head):
        return None
    with _reporting_damage(), Image.open(file, formats=("PNG", "PPM")) as image:
        limits.check("pixels", image.width * image.height, name)
        if image.mode.startswith("I"):
            return np.asarray(image).astype(np.uint16)[..., None]
        # Pillow drops the low byte of colour.
        import imagecodecs

        file.seek(0)
        values = np.asarray(imagecodecs.png_decode(file.read()))
    if values.shape[2] in (2, 4):
        return over_white(values).round().astype(np.uint16)
    return values


def has_alpha(share: float) -> bool:
    """Whether a last band with this `alpha_share` is transparency. The tags cannot tell: infrared is often "alpha"."""
    return bool(share > 0.5)


def alpha_share(values: Array) -> float:
    """The share of the pixels whose last band, of two or four, is fully opaque or fully clear."""
    if values.shape[2] not in (2, 4):
        return 0.0
    last_band = values[..., -1]
    return float(((last_band == 0) | (last_band == _full_scale(values))).mean())


def over_white(values: Array) -> Array:
    """Lays the other bands over white, with the last band as their opacity."""
    colors = values[..., :-1]
    white = _full_scale(values)
    opacity = values[..., -1:].astype(np.float32) / white
    if not opacity.any():
        return colors  # A band that is nothing but zeros is padding.
    return np.asarray(colors * opacity + white * (1 - opacity))


def _full_scale(values: Array) -> float:
    if values.dtype.kind == "f":
        return 1.0
    return float(np.iinfo(values.dtype).max)


def _head(file: IO[bytes]) -> bytes:
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    return head


def _is_deep(head: bytes) -> bool:
    """Whether these first bytes are those of a PNG or a PGM with over 8 bits."""
    is_16_bit_png = head.startswith(b"\x89PNG") and head[_PNG_BIT_DEPTH] == bytes([16])
    return is_16_bit_png or _DEEP_PGM.match(head) is not None


def _is_measured(tiff: Any) -> bool:
    page = tiff.pages.first
    usual_bands = 1 if page.photometric in _GREY else 3
    is_measured = page.dtype.itemsize > 1 or page.samplesperpixel != usual_bands or _stack(tiff) is not None
    return bool(page.photometric in (*_GREY, _RGB) and is_measured)


def _read_tiff(file: IO[bytes], limits: Limits, name: str) -> Array | None:
    is_measured = False
    try:
        with _tiff(file) as tiff:
            if is_measured := _is_measured(tiff):
                return _tiff_values(tiff, limits, name)
    except SampleError:
        # Tags that tifffile cannot follow may still be good enough for a viewer.
        if is_measured:
            raise
    return None


def _tiff_values(tiff: Any, limits: Limits, name: str) -> Array:
    page = tiff.pages.first
    stored = _stack(tiff) or page
    if len(stored.shape) > 3:
        raise SampleError(f"it holds {stored.shape} values, where an image has height, width and bands")
    # Four values count as one pixel, as in an RGBA picture, so that many bands cannot get round the limit.
    limits.check("pixels", max(page.imagelength * page.imagewidth, math.prod(stored.shape) // 4), name)
    values = stored.asarray(maxworkers=1)
    if values.dtype.kind not in "iuf":
        raise SampleError(f"it holds {values.dtype} values")
    values = _bands_last(values, stored.axes)
    if page.photometric == _WHITE_IS_ZERO and values.dtype.kind == "u":
        values = (2**page.bitspersample - 1 - values).astype(values.dtype)
    missing = float(page.tags.valueof(_NO_DATA) or 0)
    if missing != 0 and values.dtype.itemsize > 1:
        values = np.where(values == missing, np.nan, values.astype(np.float32))
    return _upright(values, int(page.tags.valueof(_ORIENTATION, 1)))


def _bands_last(values: Array, axes: str) -> Array:
    """`axes` has tifffile's letter for each axis: S for bands, and Q for an axis without a name."""
    if values.ndim == 2:
        return values[..., None]
    # An array that was saved without naming its axes has its bands on the shorter end.
    if axes.endswith("S") or (axes.startswith("Q") and values.shape[-1] < values.shape[0]):
        return values
    return np.moveaxis(values, 0, -1)


def _stack(tiff: Any) -> Any:
    """The pages as one array, if the file says that they are one. None for a file of which the first page is read."""
    is_described = tiff.is_shaped or tiff.is_imagej or tiff.is_ome
    if tiff.is_ome and "FileName" in tiff.pages.first.description:
        return None  # The array goes on in other files.
    if is_described and len(tiff.series[0].shape) > len(tiff.pages.first.shape):
        return tiff.series[0]
    return None


def _upright(values: Array, orientation: int) -> Array:
    """Undoes an EXIF orientation, from 1 to 8."""
    if orientation > 4:
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values


@contextmanager
def _tiff(file: IO[bytes]) -> Iterator[Any]:
    import tifffile

    try:
        with _reporting_damage(), tifffile.TiffFile(file, name="image.tif") as tiff:
            yield tiff
    finally:
        file.seek(0)


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (InputError, SampleError):
        raise
    except Exception as error:  # Decoders raise many types for damaged files.
        raise_machine_fault(error)
        raise SampleError(f"the image is damaged ({error})") from error
