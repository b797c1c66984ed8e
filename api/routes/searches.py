"""/v1/searches: submit, poll, steer and delete."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from cnntune.api.payloads import search_payloads
from cnntune.api.routes.parameters import Cursor, Limit, SearchId
from cnntune.api.service import TheService
from cnntune.api.statuses import page_answer, status_answer
from cnntune.api.submission import read_submission, store_search
from cnntune.models import listings, searches
from cnntune.models.database import now
from cnntune.models.exports import exports_folder
from cnntune.runtime.store import review_folder, search_folder
from cnntune.spec.wire.payloads import CheckReport, Detail, Extension, Page, SearchStatus

router = APIRouter(prefix="/v1/searches", tags=["searches"])

_SPEC = {
    "schema": {"type": "object", "description": "A spec. /v1/spec/schema.json describes it in full."},
    "example": {"dataset": "builtin:digits", "search": {"max_trials": 3}},
}
_SPEC_BODY = {"requestBody": {"required": True, "content": {"application/json": _SPEC, "application/yaml": _SPEC}}}

DetailLevel = Annotated[
    Detail,
    Query(
        description="How much of `test` the answer holds: `full` is everything, with a `confusion_matrix` that takes "
        "50 MB for 5,000 classes, and `sparse` has that matrix only as `confusion_cells`, `[true, "
        "predicted, count]` for each cell that is not 0. Poll with `brief`, which has the scores without "
        "the matrix, the classes' reports, the curves and the mistakes."
    ),
]


@router.post("", status_code=201, response_model=SearchStatus, openapi_extra=_SPEC_BODY)
async def submit_search(
    request: Request,
    service: TheService,
    idempotency_key: Annotated[
        str | None,
        Header(
            max_length=200, description="Any text. A repeat with the same key and spec gives the first search again."
        ),
    ] = None,
    detail: DetailLevel = "full",
) -> Response:
    """Starts a search. The body is the spec, as YAML or JSON, and an `Idempotency-Key` header makes a repeat harmless.

    If its data set has not been imported with these options, the request waits for that.
    """
    submission = await read_submission(service, request, to_run=True)
    search = await run_in_threadpool(store_search, service, submission, idempotency_key or None)
    return await run_in_threadpool(status_answer, service, search.id, detail, 201)


@router.post("/check", openapi_extra=_SPEC_BODY)
async def check_search(request: Request, service: TheService) -> CheckReport:
    """Validates the spec in the body against its data set, and describes its space. It trains nothing, and lists no new
    data set.
    """
    return (await read_submission(service, request)).report


@router.get("", response_model=Page[SearchStatus])
def list_searches(
    service: TheService,
    limit: Limit = 100,
    cursor: Cursor = None,
    detail: DetailLevel = "full",
    matching: Annotated[
        str, Query(max_length=200, description="Lists only searches whose name, state or id holds each of these words.")
    ] = "",
) -> Response:
    """Lists the searches in pages, newest first."""
    with service.database.read() as session:
        rows, next_cursor = listings.search_page(session, limit, cursor, matching.split())
        statuses = search_payloads(session, rows, now(session), service.lack_of_room)
    return page_answer(service, statuses, next_cursor, detail)


@router.get("/{search_id}", response_model=SearchStatus)
async def get_search(service: TheService, search_id: SearchId, detail: DetailLevel = "full") -> Response:
    """Gives a search's state, budget and best trial and, once it has ended, its test results."""
    return await service.run_short_read(lambda: status_answer(service, search_id, detail))


@router.delete("/{search_id}", status_code=204)
def delete_search(service: TheService, search_id: SearchId) -> None:
    """Deletes a search, with its files. This is refused while it is queued or running."""
    service.store.require_right_to_delete()
    searches.remove(service.database, search_id)
    for folder in (search_folder(search_id), exports_folder(search_id), review_folder(search_id)):
        service.store.delete(folder)


@router.post("/{search_id}/pause", response_model=SearchStatus)
def pause_search(service: TheService, search_id: SearchId, detail: DetailLevel = "full") -> Response:
    """Pauses a search. Running trials finish their epoch and wait, and paused time uses no budget."""
    searches.pause(service.database, search_id)
    return status_answer(service, search_id, detail)


@router.post("/{search_id}/resume", response_model=SearchStatus)
def resume_search(service: TheService, search_id: SearchId, detail: DetailLevel = "full") -> Response:
    """Lets a paused search go on."""
    searches.resume(service.database, search_id, service.settings.pool)
    service.refill()
    return status_answer(service, search_id, detail)


@router.post("/{search_id}/cancel", response_model=SearchStatus)
def cancel_search(service: TheService, search_id: SearchId, detail: DetailLevel = "full") -> Response:
    """Ends a search for good. The best model so far can still be downloaded."""
    searches.cancel(service.database, search_id)
    service.refill()
    return status_answer(service, search_id, detail)


@router.post("/{search_id}/extend", response_model=SearchStatus)
def extend_search(
    service: TheService, search_id: SearchId, totals: Extension, detail: DetailLevel = "full"
) -> Response:
    """Sets the new totals `max_trials` and `max_minutes` in the body, and lifts the limits that its `lift` names. A
    limit that is already spent and is not raised is lifted too.
    """
    searches.extend(service.database, search_id, totals, service.settings.pool)
    service.refill()
    return status_answer(service, search_id, detail)
