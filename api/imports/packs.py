"""Reads small parts of a packed set where it is stored, and has a damaged one packed again.

NumPy is imported only when it is needed, which keeps the API's start quick.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cnntune.api.imports.stored import StoredArray, is_whole, sample_rows
from cnntune.api.service import Service
from cnntune.dataset.packed import layout
from cnntune.models import datasets
from cnntune.models.tables import DatasetRow
from cnntune.runtime.store import Store, scratch, upload_key
from cnntune.spec.errors import ConflictError
from cnntune.spec.sections.dataset import DatasetInfo, Statistics
from cnntune.spec.tasks import TaskName

if TYPE_CHECKING:
    from numpy.typing import NDArray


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
    if is_whole(service.store, str(dataset.pack_key), keeps_files=bool((dataset.info or {}).get("keeps_files"))):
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
        first, end = StoredArray.open(service.store, f"{dataset.pack_key}/{layout.OFFSETS}").rows(index, 2).tolist()
    values = sample_rows(service.store, str(dataset.pack_key), info)(first, end - first)
    with scratch(service.store) as folder:
        folder.mkdir()
        layout.write_info(folder, info.model_copy(update={"samples": 1, "skipped": (), "keeps_files": False}))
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
        offsets = StoredArray.open(service.store, f"{dataset.pack_key}/{layout.OFFSETS}").rows(0, info.samples + 1)
    rows = sample_rows(service.store, str(dataset.pack_key), info)
    return measure(info, rows, labels(service, dataset), train, offsets)
