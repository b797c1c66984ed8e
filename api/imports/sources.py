"""Finds the data set that a request means, and waits for its import."""

import hashlib
import os
from functools import partial
from pathlib import Path

from fastapi.concurrency import run_in_threadpool

from cnntune.api import attachments
from cnntune.api.imports import packs
from cnntune.api.service import Service, poll
from cnntune.models import dataset_names, datasets
from cnntune.models.tables import DatasetRow, Json
from cnntune.spec.errors import CnntuneError, DiskFullError, Fault, InputError, NotFoundError, TooLargeError
from cnntune.spec.sections.dataset import ATTACHED_OPTIONS, ImportOptions
from cnntune.spec.states import ImportState
from cnntune.spec.wire.bundles import bundled_with


def register(service: Service, source: str, options: Json, *, for_spec: bool, name: str | None = None) -> DatasetRow:
    """Options that the request leaves out are those of the stored data set that it names. A null one is unset."""
    start = partial(start_import, service, for_spec=for_spec)
    if source.startswith("builtin:"):
        return start(source, options, source.removeprefix("builtin:"), of=name)
    # Nothing else is done within a read: with every connection in one, none would be left for the writes.
    if source.startswith("sha256:"):
        with service.database.read() as session:
            twin = datasets.holding(session, source)
        if twin is None or not packs.has_source(service.store, twin):
            raise NotFoundError("No upload has this hash.")
        return start(source, options, twin.name, of=name)
    try:
        with service.database.read() as session:
            stored = dataset_names.find(session, source.removeprefix("stored:"))
    except NotFoundError:
        if not Path(source).is_absolute():
            raise
        path = _allowed(service, Path(source))
        return start(_content_of(service, path), options, path.stem, str(path), of=name)
    is_as_stored = (merged := _canonical(stored.options | options)) == _canonical(stored.options)
    if is_as_stored and (for_spec or not stored.owner_id):
        return _started(service, datasets.take_up(service.database, stored.id))
    return start(stored.content, merged, stored.name, stored.path, of=stored.id)


def start_import(
    service: Service, content: str, options: Json, name: str, path: str | None = None, *, for_spec: bool, of: str | None
) -> DatasetRow:
    """`of` is the data set that a spec means, by id or by name."""
    for key in ATTACHED_OPTIONS:
        if options.get(key):
            attachments.local_path(service, options[key], f"dataset.{key}")
    given = service.database, content, _canonical(options), name, path
    return _started(service, datasets.register_for_spec(*given, of=of) if for_spec else datasets.register(*given))


async def imported(service: Service, dataset_id: str) -> DatasetRow:
    """Raises the import's own error if it was refused."""

    def look() -> DatasetRow | None:
        with service.database.read() as session:
            dataset = dataset_names.find(session, dataset_id)
        return None if dataset.state is ImportState.IMPORTING else dataset

    dataset = await poll(look)
    if dataset.error:
        raise import_error(dataset.error)
    return dataset


async def for_search(service: Service, source: str, options: ImportOptions) -> DatasetRow:
    """The data set that the spec names or, with other options, a view of it."""
    try:
        dataset = await run_in_threadpool(register, service, source, options.given(), for_spec=True)
    except NotFoundError as error:
        raise InputError(f"{error} To use your own files, upload them first.", "dataset.source") from None
    return await imported(service, dataset.id)


def import_error(stored: Json) -> CnntuneError:
    faults = [Fault.model_validate(fault) for fault in stored["faults"]]
    if stored.get("disk_full"):
        return DiskFullError(faults[0].message)
    return (TooLargeError if stored.get("too_large") else InputError)(faults=faults)


def _canonical(options: Json) -> Json:
    """Naming a default must not make another data set."""
    given = {key: value for key, value in options.items() if value is not None}
    return ImportOptions.model_validate(given).model_dump(mode="json", exclude_defaults=True)


def _started(service: Service, dataset: DatasetRow) -> DatasetRow:
    if dataset.state is ImportState.IMPORTING:
        service.importer.tend()
    else:
        packs.mend_if_damaged(service, dataset)
    return dataset


def _allowed(service: Service, path: Path) -> Path:
    real = Path(os.path.realpath(path))
    if not any(real.is_relative_to(root.resolve()) for root in service.settings.data_roots):
        mend = "Upload the data, or have the operator list its folder in CNNTUNE_DATA_ROOTS."
        raise InputError(f"The server may not read {path}. {mend}", "dataset.source")
    if not os.path.exists(real):  # noqa: PTH110 - unlike Path.exists, it does not raise for an overlong name
        raise InputError(f"{path} does not exist on the server.", "dataset.source")
    return real


def _content_of(service: Service, path: Path) -> str:
    """Hashes every file that the import may read, each of which must itself lie under a root."""
    folder, belongs = (path, lambda _: True) if path.is_dir() else (path.parent, bundled_with(path.name))
    digest = hashlib.sha256(b"" if path.is_dir() else os.fsencode(path.name))
    count = 0
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if belongs(f"{name}/"))
        _allowed(service, Path(parent))
        for file in (Path(parent, name) for name in sorted(names) if belongs(name)):
            service.settings.limits.check("files", count := count + 1, "This folder")
            if file.is_file():
                with _allowed(service, file).open("rb") as content:
                    digest.update(
                        os.fsencode(file.relative_to(folder)) + hashlib.file_digest(content, "sha256").digest()
                    )
    return f"files:{digest.hexdigest()}"
