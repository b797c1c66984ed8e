"""/v1/searches: submit, poll, steer and delete."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from cnntune.api.payloads import search_payloads
from cnntune.api.routes.paging import Cursor, Limit
from cnntune.api.service import TheService
from cnntune.api.statuses import page_answer, status_answer
from cnntune.api.submission import read_submission, store_search
from cnntune.models import listings, searches
from cnntune.models.exports import exports_folder
from cnntune.runtime.store import review_folder, search_folder
from cnntune.spec.wire.payloads import CheckReport, Detail, Extension, Page, SearchStatus

router = APIRouter(prefix="/v1/searches", tags=["searches"])

_SPEC = {
    "schema": {"type": "object", "description": "A spec. /v1/spec/schema.json describes it in full."},
    "example": {"dataset": "builtin:digits", "search": {"max_trials": 3}},
}
_SPEC_BODY = {"requestBody": {"required": True, "content": {"application/json": _SPEC, "application/yaml": _SPEC}}}

HowMuch = Annotated[
    Detail,
    Query(description="Of `test`, `sparse` leaves out the dense confusion matrix, and `brief` all but the scores."),
]


@router.post("", status_code=201, response_model=SearchStatus, openapi_extra=_SPEC_BODY)
async def submit_search(
    request: Request,
    service: TheService,
    idempotency_key: Annotated[str | None, Header(max_length=200)] = None,
    detail: HowMuch = "full",
) -> Response:
    """Takes a spec as YAML or JSON. If its data set has not been imported with these options, it waits for that."""
    submission = await read_submission(service, request, to_run=True)
    search = await run_in_threadpool(store_search, service, submission, idempotency_key or None)
    return await run_in_threadpool(status_answer, service, search.id, detail, 201)


@router.post("/check", openapi_extra=_SPEC_BODY)
async def check_search(request: Request, service: TheService) -> CheckReport:
    """Validates a spec against its data set. It trains nothing, and lists no new data set."""
    return (await read_submission(service, request)).report


@router.get("", response_model=Page[SearchStatus])
def list_searches(
    service: TheService,
    limit: Limit = 100,
    cursor: Cursor = None,
    detail: HowMuch = "full",
    matching: Annotated[str, Query(max_length=200, description="Words that the name, state or id must hold.")] = "",
) -> Response:
    with service.database.read() as session:
        rows, next_cursor = listings.search_page(session, limit, cursor, matching.split())
        statuses = search_payloads(session, rows, service.lack_of_room)
    return page_answer(service, statuses, next_cursor, detail)


@router.get("/{search_id}", response_model=SearchStatus)
async def get_search(service: TheService, search_id: str, detail: HowMuch = "full") -> Response:
    return await service.briefly(lambda: status_answer(service, search_id, detail))


@router.delete("/{search_id}", status_code=204)
def delete_search(service: TheService, search_id: str) -> None:
    """Frees its files. Refused while it is queued or running."""
    service.store.require_right_to_delete()
    searches.remove(service.database, search_id)
    for folder in (search_folder(search_id), exports_folder(search_id), review_folder(search_id)):
        service.store.delete(folder)


@router.post("/{search_id}/pause", response_model=SearchStatus)
def pause_search(service: TheService, search_id: str, detail: HowMuch = "full") -> Response:
    """Running trials finish their epoch first."""
    searches.pause(service.database, search_id)
    return status_answer(service, search_id, detail)


@router.post("/{search_id}/resume", response_model=SearchStatus)
def resume_search(service: TheService, search_id: str, detail: HowMuch = "full") -> Response:
    searches.resume(service.database, search_id, service.settings.pool)
    service.refill()
    return status_answer(service, search_id, detail)


@router.post("/{search_id}/cancel", response_model=SearchStatus)
def cancel_search(service: TheService, search_id: str, detail: HowMuch = "full") -> Response:
    """The best model so far can still be downloaded."""
    searches.cancel(service.database, search_id)
    service.refill()
    return status_answer(service, search_id, detail)


@router.post("/{search_id}/extend", response_model=SearchStatus)
def extend_search(service: TheService, search_id: str, totals: Extension, detail: HowMuch = "full") -> Response:
    """Sets new totals, and lifts the limits under `lift`. One that is already spent, and not raised, is lifted too."""
    searches.extend(service.database, search_id, totals, service.settings.pool)
    service.refill()
    return status_answer(service, search_id, detail)
