"""Reads the arrays and samples of a packed set in the store, without fetching the rest of it.

NumPy is imported only when it is needed, which keeps the API's start quick.
"""

import io
import math
from typing import TYPE_CHECKING, Any, NamedTuple

from cnntune.dataset.packed import layout
from cnntune.runtime.store import Store
from cnntune.spec.sections.dataset import DatasetInfo

if TYPE_CHECKING:
    from numpy import dtype
    from numpy.typing import NDArray

    from cnntune.dataset.packed.statistics import Rows

_HEADER_BYTES = 512
"""Enough for the header of any `.npy` file of a packed set."""


class StoredArray(NamedTuple):
    """An `.npy` file in the store, of which single rows can be fetched."""

    store: Store
    key: str
    start: int
    """The offset of the first row, in bytes."""
    shape: tuple[int, ...]
    type: "dtype[Any]"

    @classmethod
    def open(cls, store: Store, key: str) -> "StoredArray":
        from numpy.lib import format as npy

        header = io.BytesIO(store.read(key, 0, _HEADER_BYTES))
        if npy.read_magic(header) == (1, 0):
            shape, _, kind = npy.read_array_header_1_0(header)
        else:
            shape, _, kind = npy.read_array_header_2_0(header)
        return cls(store, key, header.tell(), shape, kind)

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.type.itemsize

    def is_whole(self) -> bool:
        return self.store.size(self.key) >= self.start + self.shape[0] * self.row_bytes

    def rows(self, first: int, count: int) -> "NDArray[Any]":
        import numpy as np

        content = self.store.read(self.key, self.start + first * self.row_bytes, count * self.row_bytes)
        return np.frombuffer(content, self.type).reshape(count, *self.shape[1:])


def sample_rows(store: Store, pack_key: str, info: DatasetInfo) -> "Rows":
    """What gives consecutive rows of the samples. Pictures are decoded: the import kept only those that it could."""
    if not info.keeps_files:
        return StoredArray.open(store, f"{pack_key}/{layout.X}").rows
    import numpy as np

    from cnntune.dataset.packed.pictures import RecordDecoder

    spans = StoredArray.open(store, f"{pack_key}/{layout.SPANS}")
    decode = RecordDecoder(info)

    def rows(first: int, count: int) -> "NDArray[Any]":
        key = f"{pack_key}/{layout.PICTURES}"
        return np.stack(
            [decode(store.read(key, start, end - start)) for start, end in spans.rows(first, count).tolist()]
        )

    return rows


def is_whole(store: Store, pack_key: str, *, keeps_files: bool) -> bool:
    """Whether the packed set's main files are there, and none is cut short."""
    names = (layout.SPANS if keeps_files else layout.X, layout.Y, layout.SPLIT)
    try:
        arrays = [StoredArray.open(store, f"{pack_key}/{name}") for name in names]
        if not store.size(f"{pack_key}/{layout.INFO}") or not all(array.is_whole() for array in arrays):
            return False
        if not keeps_files:
            return True
        spans = arrays[0]
        _, end = spans.rows(spans.shape[0] - 1, 1)[0].tolist()
        return bool(store.size(f"{pack_key}/{layout.PICTURES}") >= end)
    except (FileNotFoundError, ValueError):
        return False
