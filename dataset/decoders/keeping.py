"""Keeps image files as they came, so that no picture is enlarged and another size needs no second pass over them.

Each file is decoded once, in no more detail than a thumbnail needs. That shows it to be readable, and gives what the
search for copies compares. `packed.pictures` describes the records that are written.
"""

import hashlib
import io
from array import array
from collections.abc import Iterable
from dataclasses import replace
from typing import IO, NamedTuple

import numpy as np

from cnntune.dataset.context import Array, ImportContext, Packed
from cnntune.dataset.decoders.image_reader import ImageReader
from cnntune.dataset.decoders.images import Unscaled
from cnntune.dataset.grouping import sketches
from cnntune.dataset.packed import layout
from cnntune.dataset.packed.pictures import REDUCED
from cnntune.dataset.packed.unlabelled import write_unlabelled
from cnntune.dataset.packed.writer import Writer
from cnntune.spec.limits import Limits
from cnntune.spec.sections.dataset import SMALL_SIDE, Scaling

_MOST_KEPT_PIXELS = 2**22
"""A picture with more is reduced however small its file is, which bounds what decoding a record can cost."""
_MOST_SKETCHED_SIDE = 256
"""A larger picture is scaled down before its thumbnail is made."""


class KeptFile(NamedTuple):
    """What the import takes from one file."""

    record: bytes
    thumbnail: Array
    digest: bytes
    """It is the same at every size."""


class Keeper:
    """Makes the records of a data set's files. `sizes` are those that a large file is reduced to, smallest first."""

    def __init__(self, reader: ImageReader, sizes: tuple[tuple[int, int], ...], limits: Limits) -> None:
        self.reader = reader
        self.sizes = sizes
        self._limits = limits
        values = sum(height * width for height, width in sizes) * reader.bands
        self.most_bytes = len(REDUCED) + values * np.dtype(reader.dtype).itemsize
        """The size of a reduced record. A file is kept unless it is larger."""
        levels = reader.levels if reader.dtype == "uint8" else None
        self._treatment = f"{reader.options.fit} {levels and np.array(levels, float).tolist()}"
        """All that shapes a sample after it is decoded, but for its size."""

    def read(self, file: IO[bytes]) -> KeptFile:
        """Raises SampleError if the file cannot be used."""
        record = file.read(self.most_bytes + 1)
        is_small = len(record) <= self.most_bytes
        if is_small:
            file = io.BytesIO(record)
        picture = self._load(file, SMALL_SIDE)
        if not is_small or picture.own_pixel_count > _MOST_KEPT_PIXELS:
            record = REDUCED + b"".join(self._reduced(file, picture, size).tobytes() for size in self.sizes)
        return KeptFile(record, self._thumbnail(picture), self._digest(picture))

    def _load(self, file: IO[bytes], side: int) -> Unscaled:
        file.seek(0)
        return self.reader.load(file, side, self._limits, "it")

    def _reduced(self, file: IO[bytes], picture: Unscaled, size: tuple[int, int]) -> Array:
        """The pixels that a prediction gets at this size. Only a JPEG of middling size is decoded again for them."""
        if not SMALL_SIDE <= max(size) <= picture.largest_side:
            picture = self._load(file, max(size))
        return self.reader.scaled(picture, size).astype(self.reader.dtype, copy=False)

    def _thumbnail(self, picture: Unscaled) -> Array:
        pixels = picture.pixels
        # A sketch is the same however a picture is stretched, which spares most photos the scaling.
        is_only_stretched = self.reader.options.fit == "stretch" and not self.reader.levels
        if not is_only_stretched or max(pixels.shape) > _MOST_SKETCHED_SIDE:
            pixels = self.reader.scaled(picture, (SMALL_SIDE, SMALL_SIDE))
        return sketches.thumbnail(pixels)

    def _digest(self, picture: Unscaled) -> bytes:
        """Of the pixels and not of the file, so that other metadata or another lossless format does not change it."""
        pixels = np.ascontiguousarray(picture.pixels)
        digest = hashlib.sha256(f"{self._treatment} {pixels.shape} {pixels.dtype.str}".encode())
        digest.update(pixels.data)
        return digest.digest()


def write_kept_files(
    keeper: Keeper,
    samples: Iterable[tuple[int, KeptFile]],
    unlabelled: Iterable[KeptFile],
    unlabelled_count: int,
    scaling: Scaling,
    context: ImportContext,
) -> Packed:
    """Writes the records of the `samples`, which come with their places in the listing, and then the `unlabelled`."""
    reader = keeper.reader
    ends = array("q", [0])
    has_reduced = False
    with (context.folder / layout.PICTURES).open("wb", buffering=2**20) as records:

        def write(kept: KeptFile) -> Array:
            nonlocal has_reduced
            has_reduced |= kept.record.startswith(REDUCED)
            ends.append(ends[-1] + records.write(kept.record))
            context.limits.check("unpacked_bytes", ends[-1], "The packed data set")
            return kept.thumbnail

        with Writer(context, (sketches.FINE, sketches.FINE, 1), np.float32, scaling) as thumbnails:
            for position, kept in samples:
                thumbnails.add_sample(position, write(kept)[None], kept.digest)
            packed = thumbnails.finish("images")
        rows = np.arange(len(packed.kept))
        if unlabelled_count:
            places = write_unlabelled(context.folder, map(write, unlabelled), unlabelled_count)
            (context.folder / layout.UNLABELLED).unlink(missing_ok=True)  # It holds only thumbnails.
            packed.unlabelled = len(places)
            rows = np.append(rows, len(rows) + places)
    np.save(context.folder / layout.SPANS, np.array(ends)[np.column_stack([rows, rows + 1])])
    reduced_to = keeper.sizes if has_reduced else ()
    shape = (*reader.size, reader.bands)
    return replace(packed, shape=shape, dtype=np.dtype(reader.dtype), keeps_files=True, reduced_to=reduced_to)
