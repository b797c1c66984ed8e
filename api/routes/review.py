"""After a search: scoring its model on other data, seeing why it answers as it does, and mending the labels."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path as FilePath
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from cnntune.api import attachments, handovers, reviews, stored_models
from cnntune.api.bodies import FILE_BODY, received
from cnntune.api.imports import packs, sources
from cnntune.api.routes.datasets import described, packed_dataset
from cnntune.api.routes.models import FileName, as_download, received_sample
from cnntune.api.routes.results import as_table
from cnntune.api.service import Service, TheService
from cnntune.api.statuses import brief_status, with_details
from cnntune.models.tables import DatasetRow
from cnntune.runtime.store import download, scratch, upload_key
from cnntune.spec.errors import ConflictError, NotFoundError
from cnntune.spec.sections.dataset import ATTACHED_OPTIONS
from cnntune.spec.text.spreadsheets import csv_text
from cnntune.spec.wire.corrections import CorrectionRequest, corrections_csv
from cnntune.spec.wire.datasets import StoredDataset
from cnntune.spec.wire.reports import Assessment

router = APIRouter(prefix="/v1", tags=["review"])

_SUSPECT_COLUMNS = ("path", "label", "suggested", "side", "doubt")
Label = Annotated[str | None, Query(max_length=1000, description="The class, tag or target. Left out, its answer.")]


@router.post("/attachments", status_code=201, openapi_extra=FILE_BODY)
async def add_attachment(request: Request, service: TheService) -> dict[str, str]:
    """Stores a table of corrections or a `handover.npz`. A spec names it by the `id` in the answer."""
    check_size = partial(service.settings.limits.check, "upload_bytes", subject="This upload")
    async with received(service, request, check_size, "a table of corrections, or a handover.npz") as body:
        return {"id": await run_in_threadpool(attachments.keep, service, body.path)}


@router.get("/searches/{search_id}/handover.npz", response_class=StreamingResponse)
def download_handover(service: TheService, search_id: str) -> StreamingResponse:
    """What `search.continue_from` needs to go on from this search on another server."""
    with scratch(service.store) as draft:
        handovers.write_handover(service, search_id, draft)
        return as_download(draft, "handover.npz")


@router.get("/searches/{search_id}/suspects.csv", response_class=Response)
def download_suspects(service: TheService, search_id: str) -> Response:
    """The labels that are probably wrong, the worst first. It has no rows until the search has ended."""
    evaluation = with_details(service, brief_status(service, search_id)).evaluation
    rows = (
        [getattr(each, column) for column in _SUSPECT_COLUMNS] for each in (evaluation.suspects if evaluation else ())
    )
    return as_table(csv_text([_SUSPECT_COLUMNS, *rows]), "suspects.csv")


@router.get("/searches/{search_id}/corrections.csv", response_class=Response)
def download_corrections(service: TheService, search_id: str) -> Response:
    """Those that the search's data came with, and those that were saved for it since."""
    return as_table(corrections_csv(reviews.corrections_of(service, search_id)), "corrections.csv")


@router.post("/searches/{search_id}/corrections", status_code=201)
async def save_corrections(service: TheService, search_id: str, review: CorrectionRequest) -> StoredDataset:
    """Makes a new data set of the same files. A search that continues this one gets the corrections too."""
    dataset, corrections = await run_in_threadpool(reviews.start_import, service, search_id, review)
    await sources.imported(service, dataset.id)
    name = review.name or dataset.name
    await run_in_threadpool(reviews.finish, service, search_id, dataset.id, name, corrections)
    return await run_in_threadpool(described, service, dataset.id, name)


@router.post("/searches/{search_id}/evaluate")
async def evaluate(
    service: TheService,
    search_id: str,
    dataset: Annotated[str, Query(max_length=200, description="A stored data set's name or id.")],
    against: Annotated[str | None, Query(max_length=200, description="Another search's id, to compare with.")] = None,
) -> Assessment:
    """Scores the winner on all of a stored data set. The answer is that of `cnntune evaluate --json`."""
    models = [await stored_models.winner_model(service, each) for each in (search_id, against) if each]
    row, _ = await run_in_threadpool(packed_dataset, service, dataset.removeprefix("stored:"))
    return await run_in_threadpool(_evaluate, service, models, row)


@router.post("/searches/{search_id}/explain", response_class=Response, openapi_extra=FILE_BODY)
async def explain_file(
    request: Request, service: TheService, search_id: str, name: FileName = "upload", label: Label = None
) -> Response:
    """A PNG of the file in the body, with a heat map of the evidence for the winner's answer."""
    async with received_sample(service, request, name) as body:
        model = await stored_models.winner_model(service, search_id)
        png = await run_in_threadpool(service.models.explain, model, body.path, name, label, service.settings.limits)
    return Response(png, media_type="image/png")


@router.get("/searches/{search_id}/samples/{index}/explanation", response_class=Response)
async def explain_sample(
    service: TheService, search_id: str, index: Annotated[int, Path(ge=0)], label: Label = None
) -> Response:
    """The same for one of the search's own samples, such as a mistake."""
    model = await stored_models.winner_model(service, search_id)

    def explain() -> bytes:
        dataset, info = packed_dataset(service, stored_models.with_winner(service, search_id).dataset_id)
        if index >= info["samples"]:
            raise NotFoundError(f"This data set has {info['samples']} samples, counted from 0.")
        with packs.pack_with(service, dataset, index) as (folder, place):
            return service.models.explain_sample(model, folder, place, label)

    return Response(await run_in_threadpool(explain), media_type="image/png")


@router.post("/searches/{search_id}/least-sure", openapi_extra=FILE_BODY)
async def least_sure(
    request: Request, service: TheService, search_id: str, count: Annotated[int, Query(ge=1, le=10_000)] = 20
) -> list[dict[str, Any]]:
    """Of the files in the body, a zip or tar archive: the answers for those that are most worth labelling."""
    check_size = partial(service.settings.limits.check, "upload_bytes", subject="This upload")
    async with received(service, request, check_size, "a zip or tar archive") as body:
        model = await stored_models.winner_model(service, search_id)
        return await run_in_threadpool(service.models.least_sure, model, body.path, count, service.settings.limits)


def _evaluate(service: Service, models: list[FilePath], dataset: DatasetRow) -> Assessment:
    """Its files are read again, as each model needs them."""
    if not packs.has_source(service.store, dataset):
        raise ConflictError("The store no longer holds this data set's upload. Upload the data again.")
    options = {key: value for key, value in dataset.options.items() if key not in ATTACHED_OPTIONS}
    if corrections := dataset.options.get("corrections"):
        options["corrections"] = str(attachments.local_path(service, corrections, "dataset"))
    with ExitStack() as stack:
        source = dataset.path or dataset.content
        if dataset.content.startswith("sha256:"):
            if (file := service.store.local_path(upload_key(dataset.content))) is None:
                download(
                    service.store, upload_key(dataset.content), file := stack.enter_context(scratch(service.store))
                )
            source = str(file)
        return service.models.evaluate(models, source, options, service.settings.limits)
