"""Packs image files at one size, with the same bands, and on one scale."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from cnntune.dataset.context import PIXEL_SCALING, Array, ImportContext, Listing, Packed, SampleError
from cnntune.dataset.decoders import image_survey, rasters
from cnntune.dataset.decoders.image_reader import ImageReader
from cnntune.dataset.decoders.keeping import Keeper, KeptFile, write_kept_files
from cnntune.dataset.decoders.parallel import read_samples
from cnntune.dataset.files.names import suffix
from cnntune.dataset.files.streams import READ_ERRORS
from cnntune.dataset.files.trees import Tree
from cnntune.dataset.packed.handover import Handover
from cnntune.dataset.packed.unlabelled import MOST_UNLABELLED, write_unlabelled
from cnntune.dataset.packed.writer import Writer
from cnntune.spec.errors import TooLargeError
from cnntune.spec.sections.dataset import BACKBONE_SIDE, SMALL_SIDE, DatasetInfo, Scaling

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
    is_size_given = context.options.image_size is not None
    image_survey.measure_photos(tree, listing.paths, context)
    reader = _choose_reader(tree, listing.paths, context)
    context.limits.check("pixels", math.prod(reader.size), "image_size")
    others = list(unlabelled[:: max(1, math.ceil(len(unlabelled) / MOST_UNLABELLED))])
    if _keeps_files(reader, context, is_size_given=is_size_given):
        sizes = (reader.size,) if is_size_given else (reader.size, (BACKBONE_SIDE, BACKBONE_SIDE))
        packed = _pack_as_files(tree, listing.paths, others, Keeper(reader, sizes, context.limits), context)
    else:
        packed = _pack_as_pixels(tree, listing.paths, others, reader, context)
    return replace(packed, levels=reader.levels)


def _keeps_files(reader: ImageReader, context: ImportContext, *, is_size_given: bool) -> bool:
    """Small pictures are packed as their pixels, unless a search may want them at another size."""
    # The two forms have other digests, so data that is to be recognised in earlier data takes that one's form.
    if context.like:
        return context.like.keeps_files
    if context.options.sides_from:
        return Handover.read(Path(context.options.sides_from)).summary.data.keeps_files
    if is_size_given:
        return math.prod(reader.size) > SMALL_SIDE**2
    return not context.has_one_small_size


def _pack_as_files(tree: Tree, paths: list[str], others: list[str], keeper: Keeper, context: ImportContext) -> Packed:
    def read(path: str) -> KeptFile:
        with _opened(tree, path) as file:
            return keeper.read(file)

    # Most records are far smaller than the largest.
    usual_bytes = keeper.most_bytes // 8
    samples = read_samples(read, paths, context, usual_bytes)
    unlabelled = (kept for _, kept in read_samples(read, others, _unreported(context), usual_bytes))
    return write_kept_files(keeper, samples, unlabelled, len(others), _scaling(keeper.reader), context)


def _pack_as_pixels(
    tree: Tree, paths: list[str], others: list[str], reader: ImageReader, context: ImportContext
) -> Packed:
    def read(path: str) -> Array:
        with _opened(tree, path) as file:
            return reader.read(file, context.limits, "it")

    with Writer(context, (*reader.size, reader.bands), reader.dtype, _scaling(reader)) as writer:
        writer.expect(len(paths) + len(others))
        sample_bytes = math.prod(reader.size) * max(3, reader.bands * np.dtype(reader.dtype).itemsize)
        for position, pixels in read_samples(read, paths, context, sample_bytes):
            writer.add_sample(position, pixels[None])
        packed = writer.finish("images")
    if others:
        pictures = (pixels for _, pixels in read_samples(read, others, _unreported(context), sample_bytes))
        packed.unlabelled = len(write_unlabelled(context.folder, pictures, len(others)))
    return packed


def _scaling(reader: ImageReader) -> Scaling:
    if reader.levels and reader.dtype == "float32":
        black, white = reader.levels
        return Scaling(scale=1 / (white - black), offset=(0 - black) / (white - black))
    return PIXEL_SCALING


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
    image_survey.choose_size_and_color(tree, paths, context)
    bands = 3 if context.options.color == "rgb" else 1
    return ImageReader(context.options, bands)


def _raster_reader(measures: _Measures, usual_bands: int, context: ImportContext) -> ImageReader:
    options = context.options
    sizes = np.unique(np.stack([measures.height, measures.width], axis=1), axis=0).astype(int)
    size = (SMALL_SIDE, SMALL_SIDE)
    if len(sizes) == 1 and sizes.max() <= SMALL_SIDE:
        size = tuple(sizes[0].tolist())
        context.has_one_small_size = True
    context.photo_side = image_survey.usual_side(np.minimum(measures.height, measures.width))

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
            values = rasters.read_raster(file, context.limits, path)
        if values is None:
            raise SampleError
        return _measure(values)

    if not paths:
        return None
    surveyed = np.unique(np.linspace(0, len(paths) - 1, _SURVEYED_FILES).astype(int))
    if not any(is_raster(paths[index]) for index in surveyed):
        return None
    # Files that fail here are reported when they are packed.
    measured = read_samples(measure, paths, _unreported(context), _BYTES_PER_MEASUREMENT)
    rows = np.fromiter((row for _, row in measured), (np.float64, len(_Measures._fields)))
    if not len(rows):
        return None
    return _Measures(*rows.T)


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
