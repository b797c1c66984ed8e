"""/v1/searches: submit, poll, steer and delete."""

from typing import Annotated

from fastapi import APIRouter, Header, Request
from fastapi.concurrency import run_in_threadpool

from cnntune.api.routes.paging import Cursor, Limit, newest_first
from cnntune.api.service import Service, TheService
from cnntune.api.submission import read_submission, store_search
from cnntune.api.views import search_views
from cnntune.models import searches
from cnntune.models.queries import search_row
from cnntune.models.tables import SearchRow
from cnntune.runtime.store import search_folder
from cnntune.spec.wire.payloads import CheckReport, Extension, Page, SearchStatus

router = APIRouter(prefix="/v1/searches", tags=["searches"])

_SPEC = {
    "schema": {"type": "object", "description": "A spec. /v1/spec/schema.json describes it in full."},
    "example": {"dataset": "builtin:digits", "search": {"max_trials": 3}},
}
_SPEC_BODY = {"requestBody": {"required": True, "content": {"application/json": _SPEC, "application/yaml": _SPEC}}}


@router.post("", status_code=201, openapi_extra=_SPEC_BODY)
async def submit_search(
    request: Request, service: TheService, idempotency_key: Annotated[str | None, Header(max_length=200)] = None
) -> SearchStatus:
    """Takes a spec as YAML or JSON. If its data set has not been imported with these options, it waits for that."""
    submission = await read_submission(service, request)
    search = await run_in_threadpool(store_search, service, submission, idempotency_key or None)
    return await run_in_threadpool(get_search, service, search.id)


@router.post("/check", openapi_extra=_SPEC_BODY)
async def check_search(request: Request, service: TheService) -> CheckReport:
    """Validates a spec against its data set, and trains nothing."""
    return (await read_submission(service, request)).report


@router.get("")
def list_searches(service: TheService, limit: Limit = 100, cursor: Cursor = None) -> Page[SearchStatus]:
    with service.database.read() as session:
        rows, next_cursor = newest_first(session, SearchRow, limit, cursor)
        return Page(items=search_views(session, rows), next_cursor=next_cursor)


@router.get("/{search_id}", name="get_search")
async def poll_search(service: TheService, search_id: str) -> SearchStatus:
    return await service.briefly(lambda: get_search(service, search_id))


def get_search(service: Service, search_id: str) -> SearchStatus:
    with service.database.read() as session:
        return search_views(session, [search_row(session, search_id)])[0]


@router.delete("/{search_id}", status_code=204)
def delete_search(service: TheService, search_id: str) -> None:
    """Frees its files. Refused while it is queued or running."""
    searches.remove(service.database, search_id)
    service.store.delete(search_folder(search_id))


@router.post("/{search_id}/pause")
def pause_search(service: TheService, search_id: str) -> SearchStatus:
    """Running trials finish their epoch first."""
    searches.pause(service.database, search_id)
    return get_search(service, search_id)


@router.post("/{search_id}/resume")
def resume_search(service: TheService, search_id: str) -> SearchStatus:
    searches.resume(service.database, search_id, service.settings.pool)
    service.refill()
    return get_search(service, search_id)


@router.post("/{search_id}/cancel")
def cancel_search(service: TheService, search_id: str) -> SearchStatus:
    """The best model so far can still be downloaded."""
    searches.cancel(service.database, search_id)
    service.refill()
    return get_search(service, search_id)


@router.post("/{search_id}/extend")
def extend_search(service: TheService, search_id: str, totals: Extension) -> SearchStatus:
    """Sets new totals. A limit that is already spent, and is not raised, is lifted."""
    searches.extend(service.database, search_id, totals, service.settings.pool)
    service.refill()
    return get_search(service, search_id)
