"""Reads image files that hold measurements: over 8 bits, floats, or bands other than red, green and blue."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from PIL import Image

from cnntune.dataset.context import Array, SampleError
from cnntune.dataset.files.streams import raise_machine_fault
from cnntune.spec.errors import InputError
from cnntune.spec.limits import Limits

_TIFF = re.compile(rb"II[*+]\0|MM\0[*+]")
_DEEP_PGM = re.compile(rb"P5\s+[0-9]+\s+[0-9]+\s+([0-9]{4,5}|25[6-9]|2[6-9][0-9]|[3-9][0-9]{2})\s")
_GREY, _RGB = (0, 1), 2
_ORIENTATION, _NO_DATA = 274, 42113

# They report odd tags without naming the file.
for _name in ("tifffile", "imagecodecs", "PIL.TiffImagePlugin"):
    logging.getLogger(_name).disabled = True


def is_raster(file: IO[bytes]) -> bool:
    """Whether a viewer's reading of the file could lose values or bands."""
    head = file.read(32)
    file.seek(0)
    if not _TIFF.match(head):
        return (head.startswith(b"\x89PNG") and head[24:25] == b"\x10") or _DEEP_PGM.match(head) is not None
    try:
        with _tiff(file) as tiff:
            page = tiff.pages.first
            usual = 1 if page.photometric in _GREY else 3
            is_measured = page.dtype.itemsize > 1 or page.samplesperpixel != usual or _stack(tiff) is not None
            return bool(page.photometric in (*_GREY, _RGB) and is_measured)
    except SampleError:
        return False
    finally:
        file.seek(0)


def read_raster(file: IO[bytes], limits: Limits, name: str) -> Array:
    """(height, width, bands) as stored. What a TIFF marks as missing is NaN."""
    head = file.read(32)
    file.seek(0)
    if _TIFF.match(head):
        return _read_tiff(file, limits, name)
    with _damage(), Image.open(file, formats=("PNG", "PPM")) as image:
        limits.check("pixels", image.width * image.height, name)
        if image.mode.startswith("I"):
            return np.asarray(image).astype(np.uint16)[..., None]
        # Pillow drops the low byte of colour.
        import imagecodecs

        file.seek(0)
        values = np.asarray(imagecodecs.png_decode(file.read()))
    return over_white(values).round().astype(np.uint16) if values.shape[2] in (2, 4) else values


def alpha_share(values: Array) -> float:
    """The share of pixels whose last band is fully opaque or clear. Infrared is often tagged as alpha."""
    if values.shape[2] not in (2, 4):
        return 0.0
    return float(((values[..., -1] == 0) | (values[..., -1] == _full(values))).mean())


def over_white(values: Array) -> Array:
    opacity = values[..., -1:].astype(np.float32) / _full(values)
    # A band that is nothing but zeros is padding.
    return np.asarray(values[..., :-1] * opacity + _full(values) * (1 - opacity) if opacity.any() else values[..., :-1])


def _full(values: Array) -> float:
    return 1.0 if values.dtype.kind == "f" else float(np.iinfo(values.dtype).max)


def _read_tiff(file: IO[bytes], limits: Limits, name: str) -> Array:
    with _tiff(file) as tiff:
        page = tiff.pages.first
        stored = _stack(tiff) or page
        if len(stored.shape) > 3:
            raise SampleError(f"it holds {stored.shape} values, where an image has height, width and bands")
        limits.check("pixels", max(page.imagelength * page.imagewidth, math.prod(stored.shape) // 4), name)
        values = stored.asarray(maxworkers=1)
        if values.dtype.kind not in "iuf":
            raise SampleError(f"it holds {values.dtype} values")
        axes = stored.axes
        # An array that was saved without naming its axes has its bands on the shorter end.
        is_last = axes.endswith("S") or (axes.startswith("Q") and values.shape[-1] < values.shape[0])
        values = values[..., None] if values.ndim == 2 else values if is_last else np.moveaxis(values, 0, -1)
        if page.photometric == 0 and values.dtype.kind == "u":
            values = (2**page.bitspersample - 1 - values).astype(values.dtype)
        if (missing := page.tags.valueof(_NO_DATA)) and float(missing) != 0 and values.dtype.itemsize > 1:
            values = np.where(values == float(missing), np.nan, values.astype(np.float32))
        return _upright(values, int(page.tags.valueof(_ORIENTATION, 1)))


def _stack(tiff: Any) -> Any:
    """The pages as one array, where the file says that they are one. Other files give their first page."""
    is_described = tiff.is_shaped or tiff.is_imagej or tiff.is_ome
    if tiff.is_ome and "FileName" in tiff.pages.first.description:
        return None
    return tiff.series[0] if is_described and len(tiff.series[0].shape) > len(tiff.pages.first.shape) else None


def _upright(values: Array, orientation: int) -> Array:
    if orientation > 4:
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    return values[::-1] if orientation in (3, 4, 7, 8) else values


@contextmanager
def _tiff(file: IO[bytes]) -> Iterator[Any]:
    import tifffile

    with _damage(), tifffile.TiffFile(file, name="image.tif") as tiff:
        yield tiff


@contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except (InputError, SampleError):
        raise
    except Exception as error:  # Decoders raise many types for damaged files.
        raise_machine_fault(error)
        raise SampleError(f"the image is damaged ({error})") from error
