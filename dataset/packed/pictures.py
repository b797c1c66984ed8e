"""The records in which a packed set keeps image files, and the decoding of them.

A record is the file as it came, which serves for any size. A file that is large is *reduced* instead: its record is
`REDUCED`, and then its pixels at each size in the description's `reduced_to`.
"""

import errno
import io
import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cnntune.dataset.context import Array, SampleError
from cnntune.spec.limits import DEFAULT_LIMITS
from cnntune.spec.sections.dataset import DatasetInfo

if TYPE_CHECKING:
    from cnntune.dataset.decoders.image_reader import ImageReader

REDUCED = b"reduced:"
"""No picture's file begins so."""


class RecordDecoder:
    """Turns the records of one packed set into its samples."""

    def __init__(self, info: DatasetInfo) -> None:
        self._info = info

    def __call__(self, record: bytes) -> Array:
        """The sample, exactly as a prediction reads the same file."""
        try:
            if record.startswith(REDUCED):
                return self._reduced(record)
            return self._reader.read(io.BytesIO(record), DEFAULT_LIMITS, "A picture")
        except (SampleError, ValueError) as error:
            # The import has decoded every file that it kept.
            raise OSError(errno.EIO, f"A picture in the packed data set is damaged ({error})") from error

    def _reduced(self, record: bytes) -> Array:
        info = self._info
        values = np.frombuffer(record, info.dtype, offset=len(REDUCED))
        sizes_before = info.reduced_to[: info.reduced_to.index((info.shape[0], info.shape[1]))]
        start = sum(height * width for height, width in sizes_before) * info.shape[2]
        return values[start : start + math.prod(info.shape)].reshape(info.shape)

    @cached_property
    def _reader(self) -> "ImageReader":
        # Loading the image libraries takes time that other kinds of data need not spend.
        from cnntune.dataset.decoders.image_reader import ImageReader

        return ImageReader.of(self._info)
