"""/v1/datasets"""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from cnntune.api.bodies import FILE_BODY, received
from cnntune.api.imports import packs, sources
from cnntune.api.payloads import dataset_payloads
from cnntune.api.routes.paging import Cursor, Limit
from cnntune.api.service import Service, TheService
from cnntune.models import dataset_names, datasets, listings
from cnntune.models.tables import DatasetRow, Json
from cnntune.runtime.store import upload_key
from cnntune.spec.errors import ConflictError, NotFoundError, UnavailableError
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.states import ImportState
from cnntune.spec.tasks import TASKS
from cnntune.spec.text.document import read_document
from cnntune.spec.text.validation import validate
from cnntune.spec.wire.datasets import Renaming, StoredDataset
from cnntune.spec.wire.payloads import Page

router = APIRouter(prefix="/v1/datasets", tags=["data sets"])


@router.post("", status_code=201, openapi_extra=FILE_BODY)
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
    view: Annotated[bool, Query(description="True is for a spec: only new files, or a new name, get listed.")] = False,
) -> StoredDataset:
    """Stores and imports the body: a zip or tar archive, or an `.npz` file."""
    given = _parse_options(options)
    if source:
        dataset = await run_in_threadpool(sources.register, service, source, given, for_spec=view, name=name)
    else:
        content = await _store_upload(service, request)
        label = name or content[7:19]
        dataset = await run_in_threadpool(sources.start_import, service, content, given, label, for_spec=view, of=name)
    if name and not dataset.owner_id:
        await run_in_threadpool(dataset_names.give, service.database, dataset.id, name, replace=replace)
    if wait:
        await sources.imported(service, dataset.id)
    return await run_in_threadpool(described, service, dataset.id, name or (source or "").removeprefix("stored:"))


@router.get("")
def list_datasets(
    service: TheService,
    limit: Limit = 100,
    cursor: Cursor = None,
    name: Annotated[str | None, Query(max_length=200, description="Only the one with this name.")] = None,
    classes: Annotated[bool, Query(description="False leaves out each class's name and size.")] = True,
) -> Page[StoredDataset]:
    with service.database.read() as session:
        rows, next_cursor = listings.dataset_page(session, limit, cursor, name)
        items = dataset_payloads(session, rows, "skipped", *([] if classes else ["classes"]))
    return Page(items=items, next_cursor=next_cursor)


@router.get("/{dataset_id}")
def get_dataset(service: TheService, dataset_id: str) -> StoredDataset:
    """By id or by name."""
    return described(service, dataset_id, dataset_id)


@router.patch("/{dataset_id}")
def rename_dataset(service: TheService, dataset_id: str, renaming: Renaming) -> StoredDataset:
    """Refused if another data set has the name, unless `replace` is true."""
    renamed = dataset_names.rename(service.database, dataset_id, renaming.name, replace=renaming.replace)
    return get_dataset(service, renamed.id)


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(service: TheService, dataset_id: str) -> None:
    """Frees its files and its views, and the upload with its last data set. Refused while a search uses it.

    Given one of a data set's several names, it deletes only that name.
    """
    service.store.require_right_to_delete()
    service.importer.free(datasets.remove(service.database, dataset_id))


@router.get("/{dataset_id}/samples/{index}/picture", response_class=Response)
def get_picture(service: TheService, dataset_id: str, index: Annotated[int, Path(ge=0)]) -> Response:
    """One sample as training sees it, as a PNG."""
    dataset, info = packed_dataset(service, dataset_id)
    if index >= info["samples"]:
        raise NotFoundError(f"This data set has {info['samples']} samples, counted from 0.")
    png = packs.sample_picture(service, dataset, index)
    return Response(png, media_type="image/png", headers={"Cache-Control": "private, max-age=3600"})


@router.get("/{dataset_id}/samples")
def list_examples(
    service: TheService, dataset_id: str, each: Annotated[int, Query(ge=1, le=50)] = 6
) -> dict[str, list[int]]:
    """A few samples' indices for each class or tag, or under "" for a regression, by rising target."""
    dataset, info = packed_dataset(service, dataset_id)
    if not info["classes"]:
        return {"": packs.across_targets(packs.labels(service, dataset), each)}
    return dict(
        zip(info["classes"], packs.examples(service, dataset, info["task"], len(info["classes"]), each), strict=True)
    )


@router.get("/{dataset_id}/tags")
def list_tags(
    service: TheService, dataset_id: str, each: Annotated[int, Query(ge=1, le=50)] = 6
) -> dict[int, list[str]]:
    """For multi-label data: all the tags of each sample that `/samples` gives."""
    dataset, info = packed_dataset(service, dataset_id)
    if not TASKS[info["task"]].is_independent:
        return {}
    names, labels = list(info["classes"]), packs.labels(service, dataset)
    samples = {index for some in packs.examples(service, dataset, info["task"], len(names), each) for index in some}
    return {index: [names[tag] for tag in labels[index].nonzero()[0]] for index in sorted(samples)}


@router.get("/{dataset_id}/targets")
def list_targets(
    service: TheService, dataset_id: str, each: Annotated[int, Query(ge=1, le=50)] = 6
) -> dict[int, list[float]]:
    """For a regression: the targets of each sample that `/samples` gives."""
    dataset, info = packed_dataset(service, dataset_id)
    if TASKS[info["task"]].has_classes:
        return {}
    labels = packs.labels(service, dataset)
    return {index: labels[index].tolist() for index in packs.across_targets(labels, each)}


def _parse_options(text: str) -> Json:
    """Null stays, since it unsets an option of the stored data set."""
    written = read_document(text) or {}
    unset = {key: None for key in written if written[key] is None} if isinstance(written, dict) else {}
    kept = {key: written[key] for key in written if key not in unset} if unset else written
    return unset | validate(ImportOptions, kept, "options").given()


def described(service: Service, reference: str, typed: str) -> StoredDataset:
    """Of its several names, it goes by the one that the request used."""
    with service.database.read() as session:
        dataset = dataset_names.find(session, reference)
        name = dataset_names.title(session, dataset, typed)
        return dataset_payloads(session, [dataset])[0].model_copy(update={"name": name})


def packed_dataset(service: Service, dataset_id: str) -> tuple[DatasetRow, Json]:
    with service.database.read() as session:
        dataset = dataset_names.find(session, dataset_id)
    if dataset.pack_key is None or dataset.info is None or dataset.state is ImportState.FAILED:
        raise ConflictError("This data set has not been imported.")
    if packs.mend_if_damaged(service, dataset):
        raise UnavailableError("This data set's files were damaged, and it is being imported again.")
    return dataset, dataset.info


async def _store_upload(service: Service, request: Request) -> str:
    """Streams the body into the store, under its hash."""
    check_size = partial(service.settings.limits.check, "upload_bytes", subject="This upload")
    async with received(service, request, check_size, "a zip or tar archive, or an .npz file") as body:
        content = f"sha256:{body.sha256}"
        await run_in_threadpool(service.store.put, upload_key(content), body.path)
    return content
