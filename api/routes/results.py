"""What a search has found: its model, its table of trials, its Pareto front and the winner as a spec."""

import asyncio
from collections.abc import Iterator
from typing import IO, Any

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from cnntune.api.report.spreadsheet import trials_csv
from cnntune.api.service import Service, TheService, poll
from cnntune.api.views import trial_views
from cnntune.models import searches
from cnntune.models.queries import changed_trials, plan_of, search_row
from cnntune.models.tables import SearchRow
from cnntune.spec.errors import ConflictError, UnavailableError
from cnntune.spec.wire.pareto import Cost, pareto_front
from cnntune.spec.wire.payloads import Page, Trial

router = APIRouter(prefix="/v1/searches/{search_id}", tags=["results"])

_EXPORT_WAIT_SECONDS = 45


@router.get("/model", response_class=StreamingResponse)
async def download_model(service: TheService, search_id: str) -> StreamingResponse:
    """The best model so far, as a `.keras` file. For an unfinished search, it waits for a worker to export it."""
    search = await run_in_threadpool(_with_winner, service, search_id)
    if search.exported != search.best:
        search = await _exported(service, search_id)
    assert search.model_key is not None
    file = await run_in_threadpool(service.store.open, search.model_key)
    headers = {"Content-Disposition": 'attachment; filename="best.keras"'}
    return StreamingResponse(_chunks(file), media_type="application/octet-stream", headers=headers)


@router.get("/trials.csv", response_class=Response)
def download_trials(service: TheService, search_id: str) -> Response:
    with service.database.read() as session:
        space = search_row(session, search_id).space or {"parameters": []}
        trials = changed_trials(session, search_id)
    text = trials_csv(trials, [parameter["name"] for parameter in space["parameters"]])
    return Response(text, media_type="text/csv", headers={"Content-Disposition": 'attachment; filename="trials.csv"'})


@router.get("/pareto")
def get_pareto_front(service: TheService, search_id: str, cost: Cost = "parameter_count") -> Page[Trial]:
    """The trials that no other beats in both score and cost, cheapest first."""
    with service.database.read() as session:
        search = search_row(session, search_id)
        trials = trial_views(session, changed_trials(session, search_id), with_epochs=False)
    return Page(items=pareto_front(trials, cost, maximize=search.maximize))


@router.get("/best-spec")
def get_best_spec(service: TheService, search_id: str) -> dict[str, Any]:
    """A spec with the winner's values fixed."""
    search = _with_winner(service, search_id)
    assert search.best is not None
    with service.database.read() as session:
        return plan_of(session, search).fixed_spec(search.best.params)


def _with_winner(service: Service, search_id: str) -> SearchRow:
    with service.database.read() as session:
        search = search_row(session, search_id)
    if search.best is None:
        raise ConflictError(
            f"This {search.state} search has no model: no trial has a score{'' if search.state.ended else ' yet'}."
        )
    return search


async def _exported(service: Service, search_id: str) -> SearchRow:
    def look() -> SearchRow | None:
        search = _with_winner(service, search_id)
        if not search.export_wanted and search.exported != search.best and (search.error or not search.model_key):
            raise ConflictError(f"The model could not be exported. {search.error}")
        return None if search.export_wanted else search

    await run_in_threadpool(searches.want_export, service.database, search_id, service.settings.pool)
    await run_in_threadpool(service.refill)
    try:
        return await asyncio.wait_for(poll(look), _EXPORT_WAIT_SECONDS)
    except TimeoutError:
        raise UnavailableError("No worker has been free to export the model yet. Try again.") from None


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        yield from iter(lambda: file.read(1 << 20), b"")
