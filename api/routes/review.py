"""After a search: scoring its model on other data, seeing why it answers as it does, and mending the labels."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from cnntune.api import attachments, handovers, reviews, stored_models
from cnntune.api.bodies import FILE_BODY, received_upload
from cnntune.api.imports import packs, sources
from cnntune.api.routes.datasets import described, packed_dataset, require_sample
from cnntune.api.routes.models import FileName, as_download, received_sample
from cnntune.api.routes.parameters import SampleIndex, SearchId
from cnntune.api.routes.results import as_table
from cnntune.api.service import Service, TheService
from cnntune.api.statuses import read_status
from cnntune.models.tables import DatasetRow
from cnntune.runtime.store import download, scratch, upload_key
from cnntune.spec.errors import ConflictError
from cnntune.spec.sections.dataset import ATTACHED_OPTIONS
from cnntune.spec.text.spreadsheets import csv_text
from cnntune.spec.wire.corrections import CorrectionRequest, corrections_csv
from cnntune.spec.wire.datasets import StoredDataset
from cnntune.spec.wire.reports import Assessment

router = APIRouter(prefix="/v1", tags=["review"])

_SUSPECT_COLUMNS = ("path", "label", "suggested", "side", "doubt")
Label = Annotated[
    str | None,
    Query(max_length=1000, description="The class, tag or target to explain. The default is the winner's answer."),
]


@router.post("/attachments", status_code=201, openapi_extra=FILE_BODY)
async def add_attachment(request: Request, service: TheService) -> dict[str, str]:
    """Stores the body, which is a table of corrections or a `handover.npz`. A spec names it by the `id` in
    the answer.
    """
    async with received_upload(service, request, "a table of corrections, or a handover.npz") as body:
        return {"id": await run_in_threadpool(attachments.keep, service, body.path)}


@router.get("/searches/{search_id}/handover.npz", response_class=StreamingResponse)
def download_handover(service: TheService, search_id: SearchId) -> StreamingResponse:
    """Downloads what `search.continue_from` needs to go on from this search on another server."""
    with scratch(service.store) as draft:
        handovers.write_handover(service, search_id, draft)
        return as_download(draft, "handover.npz")


@router.get("/searches/{search_id}/suspects.csv", response_class=Response)
def download_suspects(service: TheService, search_id: SearchId) -> Response:
    """Downloads a table of the labels that are probably wrong, the worst first. It has no rows until the search has
    ended.
    """
    evaluation = read_status(service, search_id).evaluation
    suspects = evaluation.suspects if evaluation else ()
    rows = ([getattr(each, column) for column in _SUSPECT_COLUMNS] for each in suspects)
    return as_table(csv_text([_SUSPECT_COLUMNS, *rows]), "suspects.csv")


@router.get("/searches/{search_id}/corrections.csv", response_class=Response)
def download_corrections(service: TheService, search_id: SearchId) -> Response:
    """Downloads a table of the corrections that the search's data came with, and of those saved for it since."""
    return as_table(corrections_csv(reviews.corrections_of(service, search_id)), "corrections.csv")


@router.post("/searches/{search_id}/corrections", status_code=201)
async def save_corrections(service: TheService, search_id: SearchId, review: CorrectionRequest) -> StoredDataset:
    """Stores the search's data again as a new data set, with the body's `corrections` and under its optional `name`. A
    search that continues this one gets the corrections too.
    """
    dataset, corrections = await run_in_threadpool(reviews.start_import, service, search_id, review)
    await sources.imported(service, dataset.id)
    name = review.name or dataset.name
    await run_in_threadpool(reviews.finish, service, search_id, dataset.id, name, corrections)
    return await run_in_threadpool(described, service, dataset.id, name)


@router.post("/searches/{search_id}/evaluate")
async def evaluate(
    service: TheService,
    search_id: SearchId,
    dataset: Annotated[str, Query(max_length=200, description="The name or id of the stored data set to score on.")],
    against: Annotated[
        str | None,
        Query(max_length=200, description="The id of another search, whose winner is compared on the same samples."),
    ] = None,
) -> Assessment:
    """Scores the winner on all of a stored data set. The answer is that of `cnntune evaluate --json`."""
    models = [await stored_models.winner_model(service, each) for each in (search_id, against) if each]
    row, _ = await run_in_threadpool(packed_dataset, service, dataset.removeprefix("stored:"))
    return await run_in_threadpool(_evaluate, service, models, row)


@router.post("/searches/{search_id}/explain", response_class=Response, openapi_extra=FILE_BODY)
async def explain_file(
    request: Request, service: TheService, search_id: SearchId, name: FileName = "upload", label: Label = None
) -> Response:
    """Draws the file in the body as a PNG, with a heat map of the parts that speak for the winner's answer."""
    async with received_sample(service, request, name) as body:
        model = await stored_models.winner_model(service, search_id)
        png = await run_in_threadpool(service.models.explain, model, body.path, name, label, service.settings.limits)
    return Response(png, media_type="image/png")


@router.get("/searches/{search_id}/samples/{index}/explanation", response_class=Response)
async def explain_sample(service: TheService, search_id: SearchId, index: SampleIndex, label: Label = None) -> Response:
    """Draws one of the search's own samples, such as a mistake, as a PNG with a heat map of the parts that speak for
    the winner's answer.
    """
    model = await stored_models.winner_model(service, search_id)

    def explain() -> bytes:
        dataset, info = packed_dataset(service, stored_models.with_winner(service, search_id).dataset_id)
        require_sample(info, index)
        with packs.pack_with(service, dataset, index) as (folder, place):
            return service.models.explain_sample(model, folder, place, label)

    return Response(await run_in_threadpool(explain), media_type="image/png")


@router.post("/searches/{search_id}/least-sure", openapi_extra=FILE_BODY)
async def least_sure(
    request: Request,
    service: TheService,
    search_id: SearchId,
    count: Annotated[int, Query(ge=1, le=10_000, description="How many files to choose.")] = 20,
) -> list[dict[str, Any]]:
    """Gives the winner's answers for the files that are most worth labelling. The body is a zip or tar archive of
    unlabelled files.
    """
    async with received_upload(service, request, "a zip or tar archive") as body:
        model = await stored_models.winner_model(service, search_id)
        return await run_in_threadpool(service.models.least_sure, model, body.path, count, service.settings.limits)


def _evaluate(service: Service, models: list[Path], dataset: DatasetRow) -> Assessment:
    """Scores the models on a data set's original files, since each model prepares them in its own way."""
    if not packs.has_source(service.store, dataset):
        raise ConflictError("The store no longer holds this data set's upload. Upload the data again.")
    options = {key: value for key, value in dataset.options.items() if key not in ATTACHED_OPTIONS}
    if corrections := dataset.options.get("corrections"):
        options["corrections"] = str(attachments.local_path(service, corrections, "dataset"))
    with ExitStack() as stack:
        source = dataset.path or dataset.content
        if dataset.content.startswith("sha256:"):
            key = upload_key(dataset.content)
            file = service.store.local_path(key)
            if file is None:
                file = stack.enter_context(scratch(service.store))
                download(service.store, key, file)
            source = str(file)
        return service.models.evaluate(models, source, options, service.settings.limits)
