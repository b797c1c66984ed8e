"""/v1/datasets"""

import hashlib
from pathlib import Path as FilePath
from typing import IO, Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from cnntune.api.imports import sources
from cnntune.api.routes.paging import Cursor, Limit
from cnntune.api.service import Service, TheService
from cnntune.api.views import dataset_view
from cnntune.models import datasets, listings
from cnntune.runtime.store import scratch, upload_key
from cnntune.spec.errors import ConflictError, InputError, NotFoundError
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.text.document import read_document
from cnntune.spec.text.validation import validate
from cnntune.spec.wire.payloads import Page, StoredDataset

router = APIRouter(prefix="/v1/datasets", tags=["data sets"])

_FILE_BODY = {
    "requestBody": {"content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}
}
_WRITE_BYTES = 4 << 20


@router.post("", status_code=201, openapi_extra=_FILE_BODY)
async def add_dataset(
    request: Request,
    service: TheService,
    name: Annotated[str | None, Query(min_length=1, max_length=200)] = None,
    options: Annotated[str, Query(description='As under a spec\'s `dataset`: {"image_size": [64, 64]}')] = "{}",
    source: Annotated[
        str | None,
        Query(description="In place of a body: `builtin:NAME`, `sha256:HEX`, a stored data set, or an allowed path."),
    ] = None,
    replace: Annotated[bool, Query(description="False leaves a name that is taken with its data set.")] = True,
    wait: Annotated[bool, Query(description="False answers at once; poll the data set for progress.")] = True,
) -> StoredDataset:
    """Stores and imports the body: a zip or tar archive, or an `.npz` file."""
    parsed = validate(ImportOptions, read_document(options) or {}, "options")
    if source:
        dataset = await run_in_threadpool(sources.register, service, source, parsed)
    else:
        content = await _receive(service, request)
        given = parsed.given()
        dataset = await run_in_threadpool(sources.start_import, service, content, given, name or content[7:19])
    if name:
        await run_in_threadpool(datasets.give_name, service.database, dataset.id, name, replace=replace)
    if wait:
        await sources.imported(service, dataset.id)
    return await run_in_threadpool(get_dataset, service, dataset.id)


@router.get("")
def list_datasets(service: TheService, limit: Limit = 100, cursor: Cursor = None) -> Page[StoredDataset]:
    with service.database.read() as session:
        rows, next_cursor = listings.dataset_page(session, limit, cursor)
    return Page(items=[dataset_view(row, brief=True) for row in rows], next_cursor=next_cursor)


@router.get("/{dataset_id}")
def get_dataset(service: TheService, dataset_id: str) -> StoredDataset:
    """By id or by name."""
    with service.database.read() as session:
        return dataset_view(datasets.find(session, dataset_id))


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(service: TheService, dataset_id: str) -> None:
    """Frees its files. Refused while a search uses it."""
    rows, content_in_use = datasets.remove(service.database, dataset_id)
    for key in filter(None, (row.pack_key for row in rows)):
        service.store.delete(key)
    if rows[0].content.startswith("sha256:") and not content_in_use:
        service.store.delete(upload_key(rows[0].content))


@router.get("/{dataset_id}/samples/{index}/picture", response_class=Response)
def get_picture(service: TheService, dataset_id: str, index: Annotated[int, Path(ge=0)]) -> Response:
    """One sample as training sees it, as a PNG."""
    from cnntune.dataset.packed.preview import picture
    from cnntune.dataset.packed.reader import PackedSet

    packed = PackedSet.open(_pack_folder(service, dataset_id))
    if index >= packed.info.samples:
        raise NotFoundError(f"This data set has {packed.info.samples} samples, counted from 0.")
    return Response(picture(packed, index), media_type="image/png", headers={"Cache-Control": "private, max-age=3600"})


@router.get("/{dataset_id}/samples")
def list_examples(
    service: TheService, dataset_id: str, each: Annotated[int, Query(ge=1, le=50)] = 6
) -> dict[str, list[int]]:
    """A few samples' indices for each class, or under "" for regression."""
    from cnntune.dataset.packed.reader import PackedSet

    packed = PackedSet.open(_pack_folder(service, dataset_id))
    examples = {
        name: (packed.y == label).nonzero()[0][:each].tolist() for label, name in enumerate(packed.info.classes)
    }
    return examples or {"": list(range(min(each, packed.info.samples)))}


def _pack_folder(service: Service, dataset_id: str) -> FilePath:
    with service.database.read() as session:
        dataset = datasets.find(session, dataset_id)
    if dataset.pack_key is None:
        raise ConflictError("This data set has not been imported.")
    return service.packs.folder(dataset.pack_key)


async def _receive(service: Service, request: Request) -> str:
    """Streams the body into the store, under its hash."""
    limits, declared = service.settings.limits, request.headers.get("content-length", "0")
    limits.check("upload_bytes", int(declared) if declared.isdecimal() else 0, "This upload")
    if request.headers.get("content-type", "").startswith("multipart/"):
        raise InputError("Send the file itself as the body, not a form: `curl --data-binary @FILE`, not `-F`.", "body")
    digest, size, pending = hashlib.sha256(), 0, bytearray()
    with scratch(service.store) as path:
        with path.open("wb") as file:
            async for chunk in request.stream():
                limits.check("upload_bytes", size := size + len(chunk), "This upload")
                pending += chunk
                if len(pending) >= _WRITE_BYTES or not chunk:
                    await run_in_threadpool(_write, file, digest, pending)
        if not size:
            raise InputError("The body is empty. Send a zip or tar archive, or an .npz file.", "body")
        content = f"sha256:{digest.hexdigest()}"
        await run_in_threadpool(service.store.put, upload_key(content), path)
    return content


def _write(file: IO[bytes], digest: "hashlib._Hash", pending: bytearray) -> None:
    digest.update(pending)
    file.write(pending)
    pending.clear()
