"""Reads small parts of a packed set where it is stored, and has a damaged one packed again.

NumPy is imported only when it is needed, which keeps the API's start quick.
"""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from cnntune.api.service import Service
from cnntune.dataset.packed import layout
from cnntune.models import datasets
from cnntune.models.tables import DatasetRow
from cnntune.runtime.store import Store, scratch, upload_key
from cnntune.spec.errors import ConflictError
from cnntune.spec.sections.dataset import DatasetInfo, Statistics
from cnntune.spec.tasks import TaskName

if TYPE_CHECKING:
    from numpy import dtype
    from numpy.typing import NDArray

_HEADER_BYTES = 512
"""Enough for the header of any `.npy` file of a packed set."""


class _StoredArray(NamedTuple):
    """An `.npy` file in the store, of which single rows can be fetched."""

    store: Store
    key: str
    start: int
    """The offset of the first row, in bytes."""
    shape: tuple[int, ...]
    type: "dtype[Any]"

    @classmethod
    def open(cls, store: Store, key: str) -> "_StoredArray":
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


def has_source(store: Store, dataset: DatasetRow) -> bool:
    """Whether the data set could be imported again: it is not an upload, or the store still holds that."""
    try:
        return not dataset.content.startswith("sha256:") or store.size(upload_key(dataset.content)) > 0
    except FileNotFoundError:
        return False


def mend_if_damaged(service: Service, dataset: DatasetRow) -> bool:
    """Imports a data set again if its packed set is damaged, and returns whether it did.

    Raises ConflictError if the packed set is damaged and cannot be made again.
    """
    if _is_whole(service.store, str(dataset.pack_key)):
        return False
    if not has_source(service.store, dataset):
        raise ConflictError("The store holds neither this data set's files nor its upload. Upload the data again.")
    if not datasets.import_again(service.database, dataset):
        mend = "Restore the store from a backup, or delete its searches."
        raise ConflictError(f"This data set's files are damaged, and another import might not be the same. {mend}")
    service.importer.tend()
    return True


def sample_picture(service: Service, dataset: DatasetRow, index: int) -> bytes:
    """One sample as a PNG."""
    from cnntune.dataset.packed.preview import picture
    from cnntune.dataset.packed.reader import PackedSet

    with pack_with(service, dataset, index) as (folder, place):
        return picture(PackedSet.open(folder), place)


@contextmanager
def pack_with(service: Service, dataset: DatasetRow, index: int) -> Iterator[tuple[Path, int]]:
    """Yields a local packed set that holds a sample, and its index there. From a remote store, only it is fetched."""
    import numpy as np

    if in_place := service.store.local_path(str(dataset.pack_key)):
        yield in_place, index
        return
    info = DatasetInfo.model_validate(dataset.info)
    first, end = index, index + 1
    if info.kind == "sequences":
        first, end = _StoredArray.open(service.store, f"{dataset.pack_key}/{layout.OFFSETS}").rows(index, 2).tolist()
    values = _StoredArray.open(service.store, f"{dataset.pack_key}/{layout.X}").rows(first, end - first)
    with scratch(service.store) as folder:
        folder.mkdir()
        layout.write_info(folder, info.model_copy(update={"samples": 1, "skipped": ()}))
        for name, array in ((layout.X, values), (layout.Y, np.zeros(1)), (layout.OFFSETS, np.array([0, len(values)]))):
            np.save(folder / name, array)
        yield folder, 0


def labels(service: Service, dataset: DatasetRow) -> "NDArray[Any]":
    """All the data set's encoded labels, memory-mapped."""
    import numpy as np

    mapped: NDArray[Any] = np.load(service.packs.folder(str(dataset.pack_key), [layout.Y]) / layout.Y, mmap_mode="r")
    return mapped


def examples(service: Service, dataset: DatasetRow, task: TaskName, classes: int, each: int) -> list[list[int]]:
    """The indices of the first `each` samples of every class or tag."""
    import numpy as np

    from cnntune.dataset.labelling.encoded import LABELS

    samples, class_numbers = LABELS[task](labels(service, dataset), {}).memberships()
    order = np.argsort(class_numbers, kind="stable")
    starts = np.searchsorted(class_numbers[order], np.arange(classes + 1))
    return [samples[order[start:end][:each]].tolist() for start, end in pairwise(starts)]


def across_targets(targets: "NDArray[Any]", count: int) -> list[int]:
    """The indices of `count` samples, evenly spread by rank from the lowest first target to the highest."""
    import numpy as np

    places = np.unique(np.linspace(0, len(targets) - 1, count).round().astype(int))
    return list(map(int, np.argsort(targets[:, 0], kind="stable")[places]))


def training_statistics(service: Service, dataset: DatasetRow, train: "NDArray[Any]") -> Statistics:
    """The statistics of the samples at `train`. Only the rows that are measured are fetched."""
    from cnntune.dataset.packed.statistics import measure

    info = DatasetInfo.model_validate(dataset.info)
    offsets = None
    if info.kind == "sequences":
        offsets = _StoredArray.open(service.store, f"{dataset.pack_key}/{layout.OFFSETS}").rows(0, info.samples + 1)
    samples = _StoredArray.open(service.store, f"{dataset.pack_key}/{layout.X}")
    return measure(info, samples.rows, labels(service, dataset), train, offsets)


def _is_whole(store: Store, pack_key: str) -> bool:
    try:
        arrays = (_StoredArray.open(store, f"{pack_key}/{name}") for name in (layout.X, layout.Y, layout.SPLIT))
        return store.size(f"{pack_key}/{layout.INFO}") > 0 and all(array.is_whole() for array in arrays)
    except (FileNotFoundError, ValueError):
        return False
