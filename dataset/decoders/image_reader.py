"""Reads one image file as a data set's pictures are read: in the import, in training and for a prediction."""

from dataclasses import dataclass
from typing import IO, Self

import numpy as np

from cnntune.dataset.context import Array, SampleError
from cnntune.dataset.decoders import images, rasters
from cnntune.dataset.decoders.arrays import LUMA
from cnntune.dataset.decoders.images import Unscaled
from cnntune.spec.limits import Limits
from cnntune.spec.sections.dataset import DatasetInfo, ImportOptions


@dataclass(frozen=True)
class ImageReader:
    """Reads an image file at a data set's size, bands and scale."""

    options: ImportOptions
    bands: int
    levels: tuple[float, float] | None = None
    """Black and white in a raster's own units. Without them, every file is read as a viewer shows it."""
    dtype: str = "uint8"
    """As uint8, `levels` become 0 and 255. As float32, values stay in their own units."""

    @classmethod
    def of(cls, info: DatasetInfo) -> Self:
        """The reader that gives samples like those of this data set."""
        height, width, bands = info.shape
        color = "rgb" if bands == 3 else "grayscale"
        options = info.options.model_copy(update={"image_size": (height, width), "color": color})
        return cls(options, bands, info.levels, info.dtype)

    @property
    def size(self) -> tuple[int, int]:
        """Height and width."""
        assert self.options.image_size
        return self.options.image_size

    def read(self, file: IO[bytes], limits: Limits, name: str) -> Array:
        """The file's pixels, as (height, width, bands). `name` is what an error calls the file."""
        return self.scaled(self.load(file, max(self.size), limits, name), self.size)

    def load(self, file: IO[bytes], side: int, limits: Limits, name: str) -> Unscaled:
        """The first half of `read`: it decodes the file, in enough detail for that side."""
        if self.levels and (values := rasters.read_raster(file, limits, name)) is not None:
            return Unscaled(values, values.shape[0] * values.shape[1], is_raster=True)
        if self.bands not in (1, 3):
            raise SampleError(f"it is an ordinary picture, where the data set's have {self.bands} bands")
        return images.load(file, side, self.options, limits, name)

    def scaled(self, picture: Unscaled, size: tuple[int, int]) -> Array:
        """The second half of `read`: it brings the picture to that size, and to the data set's bands and scale."""
        if picture.is_raster:
            return self._on_scale(self._with_bands(picture.pixels), picture.pixels.dtype == np.uint8, size)
        pixels = images.scaled(picture.pixels, size, self.options.fit)
        if self.levels is None:
            return pixels
        return self._on_scale(pixels.astype(np.float32), True, size)

    def _on_scale(self, values: Array, are_bytes: bool, size: tuple[int, int]) -> Array:
        assert self.levels
        black, white = self.levels
        # A file of bytes among deeper ones spans its own range.
        own_black, own_white = self.levels
        if are_bytes:
            own_black, own_white = 0, 255
        own_range = own_white - own_black
        above_black = np.nan_to_num(values - own_black, nan=0, posinf=own_range, neginf=0)
        # Black is 0 while the picture is resized, so that any padding is black.
        if self.dtype == "uint8":
            above_black *= 255 / own_range
            pixels = above_black.round().clip(0, 255).astype(np.uint8)
            return images.resize_array(pixels, size, self.options.fit)
        above_black *= (white - black) / own_range
        return images.resize_array(above_black, size, self.options.fit) + black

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
