"""Packs image files at one size, with the same bands, and on one scale."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

import numpy as np

from cnntune.dataset.context import PIXEL_SCALING, Array, ImportContext, Listing, Packed, SampleError
from cnntune.dataset.decoders import image_survey, images, rasters
from cnntune.dataset.decoders.arrays import LUMA
from cnntune.dataset.decoders.parallel import read_samples
from cnntune.dataset.files.names import suffix
from cnntune.dataset.files.streams import READ_ERRORS
from cnntune.dataset.files.trees import Tree
from cnntune.dataset.packed.unlabelled import MOST_UNLABELLED, write_unlabelled
from cnntune.dataset.packed.writer import Writer
from cnntune.spec.errors import TooLargeError
from cnntune.spec.limits import Limits
from cnntune.spec.sections.dataset import DatasetInfo, ImportOptions, Scaling

_DEFAULT_SIDE = 64
_COLORS = {1: "grayscale", 3: "rgb"}
"""The option `color` for each number of bands that has one."""
_WHITES = (1, 255, 1023, 4095, 16383, 65535)
"""The full scales of floats, and of 8, 10, 12, 14 and 16 bits."""
_PICTURE_WHITES = (1, 255, 65535)
"""Those that ordinary pictures have."""
_SURVEYED_FILES = 300
"""About how many files are opened to look for rasters, and for transparency."""
_MEASURED_VALUES = 2**14
"""About how many of a raster's values its range is taken from."""
_RANGE_QUANTILES = (0.001, 0.999)
"""A raster's low and high value. A few hot pixels must not set the scale."""
_BYTES_PER_MEASUREMENT = 2**15
"""Given to `read_samples` as the size of a result. It sets how many files make one task."""


@dataclass(frozen=True)
class ImageReader:
    """Reads an image file at a data set's size, bands and scale, in the import and for a prediction."""

    options: ImportOptions
    bands: int
    levels: tuple[float, float] | None = None
    """Black and white in a raster's own units. Without them, every file is read as a viewer shows it."""
    dtype: str = "uint8"
    """As uint8, `levels` become 0 and 255. As float32, values stay in their own units."""

    def read(self, file: IO[bytes], limits: Limits, name: str) -> Array:
        """The file's pixels, as (height, width, bands). `name` is what an error calls the file."""
        assert self.options.image_size
        if self.levels is None:
            return images.decode(file, self.options, limits, name)
        if rasters.is_raster(file):
            stored = rasters.read_raster(file, limits, name)
            values = self._with_bands(stored)
        elif self.bands in (1, 3):
            stored = images.decode(file, self.options, limits, name)
            values = stored.astype(np.float32)
        else:
            raise SampleError(f"it is an ordinary picture, where the data set's have {self.bands} bands")
        black, white = self.levels
        # A file of bytes among deeper ones spans its own range.
        own_black, own_white = self.levels
        if stored.dtype == np.uint8:
            own_black, own_white = 0, 255
        own_range = own_white - own_black
        above_black = np.nan_to_num(values - own_black, nan=0, posinf=own_range, neginf=0)
        # Black is 0 while the picture is resized, so that any padding is black.
        if self.dtype == "uint8":
            above_black *= 255 / own_range
            pixels = above_black.round().clip(0, 255).astype(np.uint8)
            return images.resize_array(pixels, self.options.image_size, self.options.fit)
        above_black *= (white - black) / own_range
        return images.resize_array(above_black, self.options.image_size, self.options.fit) + black

    def _with_bands(self, values: Array) -> Array:
        """A raster as float32, with the data set's number of bands."""
        own_bands = values.shape[2]
        if own_bands != self.bands and self.bands not in (1, 3):
            raise SampleError(f"it has {own_bands} bands, where the data set's have {self.bands}")
        if own_bands != self.bands and rasters.has_alpha(rasters.alpha_share(values)):
            values = rasters.over_white(values)
        values = values.astype(np.float32)
        if values.shape[2] == self.bands:
            return values
        if values.shape[2] < 3:
            return values[..., :1].repeat(self.bands, axis=2)
        if self.bands == 3:
            return values[..., :3]
        return np.asarray(values[..., :3] @ LUMA)


class _Measures(NamedTuple):
    """What was measured of a data set's rasters. Each field has a number for every raster."""

    low: Array
    high: Array
    """The values at `_RANGE_QUANTILES`."""
    highest: Array
    height: Array
    width: Array
    bands: Array
    alpha_share: Array
    is_bytes: Array


def pack_images(tree: Tree, listing: Listing, context: ImportContext, unlabelled: Sequence[str] = ()) -> Packed:
    """Packs the listed image files, and beside them the files at `unlabelled`."""
    reader = _choose_reader(tree, listing.paths, context)
    context.photo_aspect = image_survey.usual_aspect(tree, listing.paths)
    assert reader.options.image_size
    shape = (*reader.options.image_size, reader.bands)
    context.limits.check("pixels", shape[0] * shape[1], "image_size")

    def read(path: str) -> Array:
        with _opened(tree, path) as file:
            return reader.read(file, context.limits, "it")

    scaling = PIXEL_SCALING
    if reader.levels and reader.dtype == "float32":
        black, white = reader.levels
        scaling = Scaling(scale=1 / (white - black), offset=(0 - black) / (white - black))
    with Writer(context, shape, reader.dtype, scaling) as writer:
        writer.expect(len(listing.paths))
        sample_bytes = shape[0] * shape[1] * max(3, reader.bands * np.dtype(reader.dtype).itemsize)
        for position, pixels in read_samples(read, listing.paths, context, sample_bytes):
            writer.add_sample(position, pixels[None])
        packed = replace(writer.finish("images"), levels=reader.levels)
    if unlabelled:
        others = list(unlabelled[:: math.ceil(len(unlabelled) / MOST_UNLABELLED)])
        writer.expect(len(listing.paths) + len(others))
        pictures = (pixels for _, pixels in read_samples(read, others, _unreported(context), sample_bytes))
        packed.unlabelled = write_unlabelled(context.folder, pictures, len(others))
    return packed


def _unreported(context: ImportContext) -> ImportContext:
    """A context for reading files whose faults and progress are not to be reported."""
    return ImportContext(context.options, context.limits, context.folder, lambda done, _: None, context.cores)


@contextmanager
def _opened(tree: Tree, path: str) -> Iterator[IO[bytes]]:
    """Opens a file. A picture over the pixel limit then counts as one unusable sample, and does not end the import."""
    try:
        with tree.open(path) as file:
            yield file
    except TooLargeError as error:
        raise SampleError(str(error).rstrip(".")) from error


def _choose_reader(tree: Tree, paths: list[str], context: ImportContext) -> ImageReader:
    """Chooses the size, the bands and the scale, and records them in the context."""
    if context.like:
        return _reader_like(context.like, context)
    # A JPEG has no transparency, and is never a raster.
    not_jpeg = [path for path in paths if suffix(path) not in ("jpg", "jpeg")]
    if not context.options.background:
        image_survey.choose_background(tree, not_jpeg[:: max(1, len(not_jpeg) // _SURVEYED_FILES)], context)
    measures = _measure_rasters(tree, not_jpeg, context)
    if measures is None:
        return _picture_reader(tree, paths, context)

    bands = Counter(measures.bands.astype(int).tolist()).most_common(1)[0][0]
    if bands in (2, 4) and rasters.has_alpha(measures.alpha_share[measures.bands == bands].mean()):
        bands -= 1
        if measures.is_bytes.all():
            # They are ordinary pictures with transparency.
            return _picture_reader(tree, paths, context)
    if len(measures.low) * 2 > len(paths):
        return _raster_reader(measures, bands, context)

    # A few rasters lie among ordinary pictures. If they span all 16 bits, a viewer's reading is right for them too.
    reader = _picture_reader(tree, paths, context)
    levels, _ = _levels(measures)
    if levels == (0, 65535):
        return reader
    return replace(reader, levels=levels)


def _reader_like(info: DatasetInfo, context: ImportContext) -> ImageReader:
    """Reads files as those of the data set `info` were read."""
    bands = info.shape[-1]
    context.choose(image_size=info.shape[:2], color=_COLORS.get(bands))
    if info.levels:
        return ImageReader(context.options, bands, info.levels, info.dtype)
    return ImageReader(context.options, bands)


def _picture_reader(tree: Tree, paths: list[str], context: ImportContext) -> ImageReader:
    image_survey.choose_size_and_color(tree, paths, context, _DEFAULT_SIDE)
    bands = 3 if context.options.color == "rgb" else 1
    return ImageReader(context.options, bands)


def _raster_reader(measures: _Measures, usual_bands: int, context: ImportContext) -> ImageReader:
    options = context.options
    sizes = np.unique(np.stack([measures.height, measures.width], axis=1), axis=0).astype(int)
    size = (_DEFAULT_SIDE, _DEFAULT_SIDE)
    if len(sizes) == 1 and sizes.max() <= _DEFAULT_SIDE:
        size = tuple(sizes[0].tolist())
    context.photo_side = int(sizes.min(axis=1).max())

    bands = usual_bands
    if options.color == "grayscale":
        bands = 1
    elif options.color == "rgb" or (usual_bands == 1 and (measures.bands == 3).any()):
        bands = 3
    context.choose(image_size=options.image_size or size, color=_COLORS.get(bands))
    if bands == 4:
        context.warnings.append("The images' fourth band is kept as a measurement. To leave it out, set color to rgb.")

    levels, fits_bytes = _levels(measures)
    if measures.is_bytes.all() or (fits_bytes and bands in (1, 3)):
        return ImageReader(context.options, bands, levels, "uint8")
    return ImageReader(context.options, bands, levels, "float32")


def _levels(measures: _Measures) -> tuple[tuple[float, float], bool]:
    """Black and white, and whether they are those of an ordinary picture whose values fill their range."""
    is_deep = measures.is_bytes == 0
    if not is_deep.any():
        return (0, 255), True
    low = float(measures.low[is_deep].min())
    high = float(measures.high[is_deep].max())
    white = next((white for white in _WHITES if high <= white), high)
    if low >= 0 and high - low > white / 2:
        return (0, white), white in _PICTURE_WHITES and measures.highest[is_deep].max() <= white
    if high > low:
        return (low, high), False
    # All values are the same, but black and white must differ.
    if low >= 0:
        return (0, white), False
    return (low, 0), False


def _measure_rasters(tree: Tree, paths: list[str], context: ImportContext) -> _Measures | None:
    """None unless a survey of some files finds a raster. Then all are measured, since one scale must hold for all."""

    def is_raster(path: str) -> bool:
        with suppress(*READ_ERRORS), tree.open(path) as file:
            return rasters.is_raster(file)
        return False

    def measure(path: str) -> Array:
        with _opened(tree, path) as file:
            if not rasters.is_raster(file):
                raise SampleError
            values = rasters.read_raster(file, context.limits, path)
        return _measure(values)

    if not paths:
        return None
    surveyed = np.unique(np.linspace(0, len(paths) - 1, _SURVEYED_FILES).astype(int))
    if not any(is_raster(paths[index]) for index in surveyed):
        return None
    # Files that fail here are reported when they are packed.
    rows = [row for _, row in read_samples(measure, paths, _unreported(context), _BYTES_PER_MEASUREMENT)]
    if not rows:
        return None
    return _Measures(*np.array(rows).T)


def _measure(raster: Array) -> Array:
    """One raster's numbers, in the order of the fields of `_Measures`."""
    alpha_share = rasters.alpha_share(raster)
    step = max(1, int((raster.size / _MEASURED_VALUES) ** 0.5))
    values = raster[::step, ::step]
    if rasters.has_alpha(alpha_share):
        values = values[..., :-1]
    values = values[np.isfinite(values)]
    if not values.size:
        raise SampleError
    low, high = np.quantile(values, _RANGE_QUANTILES, method="nearest")
    return np.array([low, high, values.max(), *raster.shape, alpha_share, raster.dtype == np.uint8], np.float64)
