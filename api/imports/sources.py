"""Finds the data set that a request means, and waits for its import."""

import hashlib
import os
from collections.abc import Callable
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
    """Finds or makes the data set for a source, and starts its import if it needs one.

    The source is `builtin:NAME`, `sha256:HEX`, a stored data set or a path on the server. For a stored data set,
    options that are left out keep their stored values, and a null one is unset. With `for_spec`, other options make a
    view.
    """
    start = partial(start_import, service, for_spec=for_spec)
    if source.startswith("builtin:"):
        return start(source, options, source.removeprefix("builtin:"), of=name)
    # Each read ends before anything is written: if every connection were in a read, none would be left for a write.
    if source.startswith("sha256:"):
        with service.database.read() as session:
            same_upload = datasets.holding(session, source)
        if same_upload is None or not packs.has_source(service.store, same_upload):
            raise NotFoundError("No upload has this hash.")
        return start(source, options, same_upload.name, of=name)
    try:
        with service.database.read() as session:
            stored = dataset_names.find(session, source.removeprefix("stored:"))
    except NotFoundError:
        if not Path(source).is_absolute():
            raise
        path = _allowed(service, Path(source))
        return start(_content_of(service, path), options, path.stem, str(path), of=name)
    merged = _canonical(stored.options | options)
    is_as_stored = merged == _canonical(stored.options)
    if is_as_stored and (for_spec or not stored.owner_id):
        return _started(service, datasets.take_up(service.database, stored.id))
    return start(stored.content, merged, stored.name, stored.path, of=stored.id)


def start_import(
    service: Service, content: str, options: Json, name: str, path: str | None = None, *, for_spec: bool, of: str | None
) -> DatasetRow:
    """Registers some content with its options, and starts the import. `of` is the id or name that a spec used."""
    for key in ATTACHED_OPTIONS:
        if options.get(key):
            attachments.local_path(service, options[key], f"dataset.{key}")
    options = _canonical(options)
    if for_spec:
        dataset = datasets.register_for_spec(service.database, content, options, name, path, of=of)
    else:
        dataset = datasets.register(service.database, content, options, name, path)
    return _started(service, dataset)


async def imported(service: Service, dataset_id: str) -> DatasetRow:
    """Waits until a data set's import has ended. Raises the import's own error if it failed."""

    def look() -> DatasetRow | None:
        with service.database.read() as session:
            dataset = dataset_names.find(session, dataset_id)
        if dataset.state is ImportState.IMPORTING:
            return None
        return dataset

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
    """The exception for a failure as the data set's row stores it."""
    faults = [Fault.model_validate(fault) for fault in stored["faults"]]
    if stored.get("disk_full"):
        return DiskFullError(faults[0].message)
    if stored.get("too_large"):
        return TooLargeError(faults=faults)
    return InputError(faults=faults)


def _canonical(options: Json) -> Json:
    """The options without their defaults, so that naming a default does not make another data set."""
    given = {key: value for key, value in options.items() if value is not None}
    return ImportOptions.model_validate(given).model_dump(mode="json", exclude_defaults=True)


def _started(service: Service, dataset: DatasetRow) -> DatasetRow:
    if dataset.state is ImportState.IMPORTING:
        service.importer.tend()
    else:
        packs.mend_if_damaged(service, dataset)
    return dataset


def _allowed(service: Service, path: Path) -> Path:
    """The real path, if it exists and lies under one of CNNTUNE_DATA_ROOTS. Otherwise it raises InputError."""
    real = Path(os.path.realpath(path))
    if not any(real.is_relative_to(root.resolve()) for root in service.settings.data_roots):
        mend = "Upload the data, or have the operator list its folder in CNNTUNE_DATA_ROOTS."
        raise InputError(f"The server may not read {path}. {mend}", "dataset.source")
    if not os.path.exists(real):  # noqa: PTH110 - unlike Path.exists, it does not raise for an overlong name
        raise InputError(f"{path} does not exist on the server.", "dataset.source")
    return real


def _content_of(service: Service, path: Path) -> str:
    """Hashes every file that the import may read, each of which must itself lie under a root."""
    digest = hashlib.sha256()
    belongs: Callable[[str], bool] = _everything
    folder = path
    if not path.is_dir():
        folder = path.parent
        belongs = bundled_with(path.name)
        digest.update(os.fsencode(path.name))
    count = 0
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if belongs(f"{name}/"))
        _allowed(service, Path(parent))
        for file in (Path(parent, name) for name in sorted(names) if belongs(name)):
            count += 1
            service.settings.limits.check("files", count, "This folder")
            if file.is_file():
                with _allowed(service, file).open("rb") as content:
                    file_hash = hashlib.file_digest(content, "sha256").digest()
                digest.update(os.fsencode(file.relative_to(folder)) + file_hash)
    return f"files:{digest.hexdigest()}"


def _everything(_name: str) -> bool:
    return True
