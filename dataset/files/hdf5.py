"""Reads the arrays in an HDF5 file a block at a time."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from cnntune.dataset.context import Array, SampleError
from cnntune.dataset.files.arrayfiles import Arrays, StoredArray
from cnntune.dataset.files.streams import read_failure
from cnntune.spec.limits import Limits

SUFFIXES = ("h5", "hdf5", "hdf", "he5")
MAGIC = b"\x89HDF\r\n\x1a\n"
_MOST_BLOCKS_IN_A_CHUNK = 16
"""A larger chunk is read in parts: that decompresses it several times, but bounds the memory."""
_KERAS_GROUPS = {"model_weights", "optimizer_weights", "layers", "vars"}


@dataclass
class _Dataset(StoredArray):
    values: Any

    def read(self) -> Array:
        return self._slice(())

    def blocks(self, scratch: Path) -> Iterator[Array]:
        step = self._rows_to_read()
        for start in range(0, self.shape[0], step):
            yield self._slice(slice(start, start + step))

    def _rows_to_read(self) -> int:
        """Whole chunks, or each would be decompressed once for every block that it reaches into."""
        chunk = (self.values.chunks or (1,))[0]
        most_rows = _MOST_BLOCKS_IN_A_CHUNK * self.block_rows
        if chunk > most_rows:
            return most_rows
        return max(1, self.block_rows // chunk) * chunk

    def _slice(self, rows: object) -> Array:
        try:
            values = np.asarray(self.values[rows])
        except OSError as error:
            raise SampleError(f"it is damaged, or compressed with a filter that h5py lacks ({error})") from error
        if values.dtype.hasobject:
            return values.astype("S")
        return values


def hdf5_arrays(name: str, file: IO[bytes], limits: Limits, stack: ExitStack) -> Arrays:
    """The file's arrays by their paths in it; none for a Keras model. Links to other files are never followed."""
    import h5py

    found: Arrays = {}

    def note(path: str, item: object) -> None:
        if isinstance(item, h5py.Dataset) and item.shape:
            found[f"{name}/{path}"] = partial(_open, f"{name}/{path}", item)
            limits.check("files", len(found), name)

    with read_failure(name):
        root = stack.enter_context(h5py.File(file, "r"))
        is_keras_model = _KERAS_GROUPS & set(root) or "layer_names" in root.attrs
        if not is_keras_model:
            root.visititems(note)
    return found


def _open(name: str, dataset: Any) -> StoredArray:
    import h5py

    if dataset.external or dataset.is_virtual:
        raise SampleError("its values lie in other files; copy them into this one")
    is_text = h5py.check_string_dtype(dataset.dtype) is not None
    if not is_text and dataset.dtype.kind not in "biuf":
        raise SampleError(f"it holds {dataset.dtype} values; save it as real numbers or text")
    dtype = dataset.dtype
    if dtype.hasobject:
        # Strings of any length. The width only serves to estimate the array's size.
        dtype = np.dtype("S8")
    return _Dataset(name, dataset.shape, dtype, dataset)
