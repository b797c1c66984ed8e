"""/v1/datasets"""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from cnntune.api.bodies import FILE_BODY, received_upload
from cnntune.api.imports import packs, sources
from cnntune.api.payloads import dataset_payloads
from cnntune.api.routes.parameters import Cursor, DatasetId, Limit, SampleIndex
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
from cnntune.spec.wire.datasets import LONGEST_NAME, Renaming, StoredDataset
from cnntune.spec.wire.payloads import Page

router = APIRouter(prefix="/v1/datasets", tags=["data sets"])
Each = Annotated[
    int, Query(ge=1, le=50, description="How many samples to choose for each class or tag, or in all for a regression.")
]
_DEFAULT_NAME_DIGITS = 12
"""An upload without a name is called by the start of its hash."""


@router.post("", status_code=201, openapi_extra=FILE_BODY)
async def add_dataset(
    request: Request,
    service: TheService,
    name: Annotated[
        str | None,
        Query(min_length=1, max_length=LONGEST_NAME, description="The name that specs can call the data set by."),
    ] = None,
    options: Annotated[
        str, Query(description='Import options as JSON, as in a spec\'s `dataset`: `{"image_size": [64, 64]}`.')
    ] = "{}",
    source: Annotated[
        str | None,
        Query(
            description="What to import in place of a body: `builtin:NAME`, `sha256:HEX` of an earlier upload, a "
            "stored data set, or a path under `CNNTUNE_DATA_ROOTS`."
        ),
    ] = None,
    replace: Annotated[
        bool, Query(description="False leaves a name that is taken with the data set that has it.")
    ] = True,
    wait: Annotated[
        bool, Query(description="False answers at once, so that you can poll the data set for the import's progress.")
    ] = True,
    view: Annotated[
        bool,
        Query(
            description="True is for a spec's data: stored files with other options become a view, and only new files "
            "or a new name are listed."
        ),
    ] = False,
) -> StoredDataset:
    """Stores and imports a data set. The body is a zip or tar archive, or an `.npz` file."""
    given = _parse_options(options)
    if source:
        dataset = await run_in_threadpool(sources.register, service, source, given, for_spec=view, name=name)
    else:
        content = await _store_upload(service, request)
        label = name or content.removeprefix("sha256:")[:_DEFAULT_NAME_DIGITS]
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
    name: Annotated[
        str | None, Query(max_length=LONGEST_NAME, description="Lists only the data set with this name.")
    ] = None,
    classes: Annotated[bool, Query(description="False leaves out each class's name and size.")] = True,
) -> Page[StoredDataset]:
    """Lists the stored data sets in pages, newest first."""
    with service.database.read() as session:
        rows, next_cursor = listings.dataset_page(session, limit, cursor, name)
        omitted = ["skipped"]
        if not classes:
            omitted.append("classes")
        items = dataset_payloads(session, rows, *omitted)
    return Page(items=items, next_cursor=next_cursor)


@router.get("/{dataset_id}")
def get_dataset(service: TheService, dataset_id: DatasetId) -> StoredDataset:
    """Describes one data set, by id or by name, with the progress of its import."""
    return described(service, dataset_id, dataset_id)


@router.patch("/{dataset_id}")
def rename_dataset(service: TheService, dataset_id: DatasetId, renaming: Renaming) -> StoredDataset:
    """Renames a data set. The body is `{"name": NEW, "replace": false}`, and a name that another data set has is
    refused unless `replace` is true.
    """
    renamed = dataset_names.rename(service.database, dataset_id, renaming.name, replace=renaming.replace)
    return get_dataset(service, renamed.id)


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(service: TheService, dataset_id: DatasetId) -> None:
    """Deletes a data set that no search uses, with its files and its views. Given one of a data set's several names, it
    deletes only that name.

    An upload is deleted with its last data set.
    """
    service.store.require_right_to_delete()
    service.importer.free(datasets.remove(service.database, dataset_id))


@router.get("/{dataset_id}/samples/{index}/picture", response_class=Response)
def get_picture(service: TheService, dataset_id: DatasetId, index: SampleIndex) -> Response:
    """Draws one sample as training sees it, as a PNG."""
    dataset, info = packed_dataset(service, dataset_id)
    require_sample(info, index)
    png = packs.sample_picture(service, dataset, index)
    return Response(png, media_type="image/png", headers={"Cache-Control": "private, max-age=3600"})


@router.get("/{dataset_id}/samples")
def list_examples(service: TheService, dataset_id: DatasetId, each: Each = 6) -> dict[str, list[int]]:
    """Gives the indices of a few examples of each class or tag. For a regression they are under `""`, by
    rising target.
    """
    dataset, info = packed_dataset(service, dataset_id)
    if not info["classes"]:
        return {"": packs.across_targets(packs.labels(service, dataset), each)}
    examples = packs.examples(service, dataset, info["task"], len(info["classes"]), each)
    return dict(zip(info["classes"], examples, strict=True))


@router.get("/{dataset_id}/tags")
def list_tags(service: TheService, dataset_id: DatasetId, each: Each = 6) -> dict[int, list[str]]:
    """For multi-label data, gives all the tags of each example that `/samples` chooses."""
    dataset, info = packed_dataset(service, dataset_id)
    if not TASKS[info["task"]].is_independent:
        return {}
    names = list(info["classes"])
    labels = packs.labels(service, dataset)
    samples = {index for some in packs.examples(service, dataset, info["task"], len(names), each) for index in some}
    return {index: [names[tag] for tag in labels[index].nonzero()[0]] for index in sorted(samples)}


@router.get("/{dataset_id}/targets")
def list_targets(service: TheService, dataset_id: DatasetId, each: Each = 6) -> dict[int, list[float]]:
    """For a regression, gives the targets of each example that `/samples` chooses."""
    dataset, info = packed_dataset(service, dataset_id)
    if TASKS[info["task"]].has_classes:
        return {}
    labels = packs.labels(service, dataset)
    return {index: labels[index].tolist() for index in packs.across_targets(labels, each)}


def _parse_options(text: str) -> Json:
    """Validates the options. A null one is kept, since it unsets that option of a stored data set."""
    written = read_document(text) or {}
    unset = {}
    if isinstance(written, dict):
        unset = {key: None for key, value in written.items() if value is None}
        written = {key: value for key, value in written.items() if value is not None}
    return unset | validate(ImportOptions, written, "options").given()


def described(service: Service, reference: str, typed: str) -> StoredDataset:
    """Describes a data set under the name that the request `typed`, if that is one of its names."""
    with service.database.read() as session:
        dataset = dataset_names.find(session, reference)
        name = dataset_names.title(session, dataset, typed)
        return dataset_payloads(session, [dataset])[0].model_copy(update={"name": name})


def packed_dataset(service: Service, dataset_id: str) -> tuple[DatasetRow, Json]:
    """A data set's row and its description. Raises unless it has been imported and its packed set is whole."""
    with service.database.read() as session:
        dataset = dataset_names.find(session, dataset_id)
    if dataset.pack_key is None or dataset.info is None or dataset.state is ImportState.FAILED:
        raise ConflictError("This data set has not been imported.")
    if packs.mend_if_damaged(service, dataset):
        raise UnavailableError("This data set's files were damaged, and it is being imported again.")
    return dataset, dataset.info


def require_sample(info: Json, index: int) -> None:
    if index >= info["samples"]:
        raise NotFoundError(f"This data set has {info['samples']} samples, counted from 0.")


async def _store_upload(service: Service, request: Request) -> str:
    """Streams the body into the store, under its hash."""
    async with received_upload(service, request, "a zip or tar archive, or an .npz file") as body:
        content = f"sha256:{body.sha256}"
        await run_in_threadpool(service.store.put, upload_key(content), body.path)
    return content
