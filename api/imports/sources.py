"""Finds the data set that a request means, and waits for its import."""

import hashlib
import os
from pathlib import Path

from fastapi.concurrency import run_in_threadpool

from cnntune.api.service import Service, poll
from cnntune.models import datasets
from cnntune.models.tables import DatasetRow, Json
from cnntune.spec.errors import Fault, InputError, NotFoundError, TooLargeError
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.states import ImportState
from cnntune.spec.wire.bundles import bundled_with


def register(service: Service, source: str, options: ImportOptions) -> DatasetRow:
    """Options that the request leaves out are those of the stored data set that it names."""
    given = options.given()
    if source.startswith("builtin:"):
        return start_import(service, source, given, source.removeprefix("builtin:"))
    with service.database.read() as session:
        if source.startswith("sha256:"):
            if (twin := datasets.holding(session, source)) is None:
                raise NotFoundError("No upload has this hash.")
            return start_import(service, source, given, twin.name)
        try:
            stored = datasets.find(session, source.removeprefix("stored:"))
        except NotFoundError:
            if not Path(source).is_absolute():
                raise
            stored = None
    if stored:
        return start_import(service, stored.content, stored.options | given, stored.name, stored.path)
    path = _allowed(service, Path(source))
    return start_import(service, _content_of(service, path), given, path.stem, str(path))


def start_import(service: Service, content: str, options: Json, name: str, path: str | None = None) -> DatasetRow:
    # Naming a default must not make another data set.
    options = ImportOptions.model_validate(options).model_dump(mode="json", exclude_defaults=True)
    dataset = datasets.register(service.database, content, options, name, path)
    if dataset.state is ImportState.IMPORTING:
        service.importer.tend()
    return dataset


async def imported(service: Service, dataset_id: str) -> DatasetRow:
    """Raises the import's own error if it was refused."""

    def look() -> DatasetRow | None:
        with service.database.read() as session:
            dataset = datasets.find(session, dataset_id)
        return None if dataset.state is ImportState.IMPORTING else dataset

    dataset = await poll(look)
    if dataset.error:
        raise import_error(dataset.error)
    return dataset


async def for_search(service: Service, source: str, options: ImportOptions) -> DatasetRow:
    try:
        dataset = await run_in_threadpool(register, service, source, options)
    except NotFoundError as error:
        raise InputError(f"{error} To use your own files, upload them first.", "dataset.source") from None
    return await imported(service, dataset.id)


def import_error(stored: Json) -> InputError:
    kind = TooLargeError if stored.get("too_large") else InputError
    return kind(faults=[Fault.model_validate(fault) for fault in stored["faults"]])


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
