"""Packs image files at one size, with the same bands, and on one scale."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

import numpy as np

from cnntune.dataset.context import PIXEL_SCALING, Array, ImportContext, Listing, Packed, SampleError
from cnntune.dataset.decoders import images, rasters
from cnntune.dataset.decoders.parallel import read_samples
from cnntune.dataset.files.names import suffix
from cnntune.dataset.files.streams import READ_ERRORS
from cnntune.dataset.files.trees import Tree
from cnntune.dataset.packed.unlabelled import MOST_UNLABELLED, write_unlabelled
from cnntune.dataset.packed.writer import Writer
from cnntune.spec.errors import TooLargeError
from cnntune.spec.limits import Limits
from cnntune.spec.sections.dataset import ImportOptions, Scaling

_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_GLANCES = 300
_DEFAULT_SIDE = 64
_LUMA = np.array([[0.299], [0.587], [0.114]], np.float32)


@dataclass(frozen=True)
class Look:
    """What every image of a data set is brought to, in the import and for a prediction."""

    options: ImportOptions
    bands: int
    levels: tuple[float, float] | None = None
    """Black and white in a raster's own units. Without them, every file is read as a viewer shows it."""
    dtype: str = "uint8"
    """As uint8, `levels` become 0 and 255. As float32, values stay in their own units."""

    def read(self, file: IO[bytes], limits: Limits, name: str) -> Array:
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
        own_black, own_white = (0, 255) if stored.dtype == np.uint8 else self.levels
        above_black = np.nan_to_num(values - own_black, nan=0, posinf=own_white - own_black, neginf=0)
        above_black *= (255 if self.dtype == "uint8" else white - black) / (own_white - own_black)
        if self.dtype == "uint8":
            above_black, black = above_black.round().clip(0, 255).astype(np.uint8), 0
        return images.resize_array(above_black, self.options.image_size, self.options.fit) + black

    def _with_bands(self, values: Array) -> Array:
        own = values.shape[2]
        if own != self.bands and self.bands not in (1, 3):
            raise SampleError(f"it has {own} bands, where the data set's have {self.bands}")
        if own != self.bands and rasters.alpha_share(values) > 0.5:
            values = rasters.over_white(values)
        values = values.astype(np.float32)
        if values.shape[2] == self.bands:
            return values
        if values.shape[2] < 3:
            return values[..., :1].repeat(self.bands, axis=2)
        return values[..., :3] if self.bands == 3 else values[..., :3] @ _LUMA


class _Measures(NamedTuple):
    """Each is an array, with a value for every raster."""

    low: Array
    high: Array
    highest: Array
    height: Array
    width: Array
    bands: Array
    alpha_share: Array
    is_bytes: Array


def pack_images(tree: Tree, listing: Listing, context: ImportContext, unlabelled: Sequence[str] = ()) -> Packed:
    look = _choose_look(tree, listing.paths, context)
    context.photo_aspect = images.usual_aspect(tree, listing.paths)
    assert look.options.image_size
    shape = (*look.options.image_size, look.bands)
    context.limits.check("pixels", shape[0] * shape[1], "image_size")

    def read(path: str) -> Array:
        with _opened(tree, path) as file:
            return look.read(file, context.limits, "it")

    scaling = PIXEL_SCALING
    if look.levels and look.dtype == "float32":
        black, white = look.levels
        scaling = Scaling(scale=1 / (white - black), offset=(0 - black) / (white - black))
    with Writer(context, shape, look.dtype, scaling) as writer:
        writer.expect(len(listing.paths))
        size = shape[0] * shape[1] * max(3, look.bands * np.dtype(look.dtype).itemsize)
        for position, pixels in read_samples(read, listing.paths, context, size):
            writer.add_sample(position, pixels[None])
        packed = replace(writer.finish("images"), levels=look.levels)
    if others := list(unlabelled[:: -(-len(unlabelled) // MOST_UNLABELLED) or 1]):
        writer.expect(len(listing.paths) + len(others))
        pictures = (pixels for _, pixels in read_samples(read, others, _aside(context), size))
        packed.unlabelled = write_unlabelled(context.folder, pictures, len(others))
    return packed


def _aside(context: ImportContext) -> ImportContext:
    """For reading files whose faults and progress are not to be reported."""
    return ImportContext(context.options, context.limits, context.folder, lambda done, _: None, context.cores)


@contextmanager
def _opened(tree: Tree, path: str) -> Iterator[IO[bytes]]:
    """A picture over the pixel limit is one sample that cannot be used, and no fault of the whole set."""
    try:
        with tree.open(path) as file:
            yield file
    except TooLargeError as error:
        raise SampleError(str(error).rstrip(".")) from error


def _choose_look(tree: Tree, paths: list[str], context: ImportContext) -> Look:
    if like := context.like:
        context.choose(image_size=like.shape[:2], color={1: "grayscale", 3: "rgb"}.get(like.shape[-1]))
        return Look(context.options, like.shape[-1], like.levels, like.dtype if like.levels else "uint8")
    if not context.options.background:
        others = [path for path in paths if suffix(path) not in ("jpg", "jpeg")]
        images.choose_background(tree, others[:: max(1, len(others) // _GLANCES)], context)
    found = _measure(tree, paths, context)
    bands = 0 if found is None else Counter(found.bands.astype(int).tolist()).most_common(1)[0][0]
    if found is not None and bands in (2, 4) and found.alpha_share[found.bands == bands].mean() > 0.5:
        bands -= 1
        found = None if found.is_bytes.all() else found
    if found is None or len(found.low) * 2 <= len(paths):
        images.choose_size_and_color(tree, paths, context, _DEFAULT_SIDE)
        # A viewer's reading is right for the few that span all 16 bits.
        levels = None if found is None or _levels(found)[0] == (0, 65535) else _levels(found)[0]
        return Look(context.options, 3 if context.options.color == "rgb" else 1, levels)
    options, sizes = context.options, np.unique(np.stack([found.height, found.width], axis=1), axis=0).astype(int)
    own = tuple(sizes[0].tolist()) if len(sizes) == 1 and sizes.max() <= _DEFAULT_SIDE else (_DEFAULT_SIDE,) * 2
    context.photo_side = int(sizes.min(axis=1).max())
    bands = {"rgb": 3, "grayscale": 1, None: 3 if bands == 1 and (found.bands == 3).any() else bands}[options.color]
    context.choose(image_size=options.image_size or own, color={1: "grayscale", 3: "rgb"}.get(bands))
    if bands == 4:
        context.warnings.append("The images' fourth band is kept as a measurement. To leave it out, set color to rgb.")
    levels, fits_bytes = _levels(found)
    is_bytes = found.is_bytes.all() or (fits_bytes and bands in (1, 3))
    return Look(context.options, bands, levels, "uint8" if is_bytes else "float32")


def _levels(found: _Measures) -> tuple[tuple[float, float], bool]:
    """Black and white, and whether they are those of an ordinary picture whose values fill their range."""
    deep = found.is_bytes == 0
    if not deep.any():
        return (0, 255), True
    low, high, highest = float(found.low[deep].min()), float(found.high[deep].max()), found.highest[deep].max()
    white = next((white for white in _WHITES if high <= white), high)
    if low >= 0 and high - low > white / 2:
        return (0, white), white in (1, 255, 65535) and highest <= white
    return ((low, high) if high > low else (0, white) if low >= 0 else (low, 0)), False


def _measure(tree: Tree, paths: list[str], context: ImportContext) -> _Measures | None:
    """If a glance finds a raster, all are measured: one scale has to hold for the whole set."""
    paths = [path for path in paths if suffix(path) not in ("jpg", "jpeg")]

    def is_raster(path: str) -> bool:
        with suppress(*READ_ERRORS), tree.open(path) as file:
            return rasters.is_raster(file)
        return False

    def measure(path: str) -> Array:
        with _opened(tree, path) as file:
            if not rasters.is_raster(file):
                raise SampleError
            values = rasters.read_raster(file, context.limits, path)
        share, step = rasters.alpha_share(values), max(1, int((values.size / 2**14) ** 0.5))
        some = values[::step, ::step, : -1 if share > 0.5 else None]
        if not (some := some[np.isfinite(some)]).size:
            raise SampleError
        # A few hot pixels must not set the scale.
        low, high = np.quantile(some, (0.001, 0.999), method="nearest")
        return np.array([low, high, some.max(), *values.shape, share, values.dtype == np.uint8], np.float64)

    glances = np.unique(np.linspace(0, len(paths) - 1, _GLANCES).astype(int)) if paths else ()
    if not any(is_raster(paths[index]) for index in glances):
        return None
    # Files that fail here are reported when they are packed.
    rows = [row for _, row in read_samples(measure, paths, _aside(context), 2**15)]
    return _Measures(*np.array(rows).T) if rows else None
