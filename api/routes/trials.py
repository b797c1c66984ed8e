"""/v1/searches/{id}/trials"""

from typing import Annotated

from fastapi import APIRouter, Path, Query
from fastapi.concurrency import run_in_threadpool

from cnntune.api.payloads import trial_payloads
from cnntune.api.routes.paging import Limit
from cnntune.api.service import Service, TheService
from cnntune.models import searches
from cnntune.models.queries import changed_trials, plan_of, revision_of, search_row, trial_row
from cnntune.spec.network.survey import summarize
from cnntune.spec.wire.payloads import TrialDetail, TrialPage

router = APIRouter(prefix="/v1/searches/{search_id}/trials", tags=["trials"])

Number = Annotated[int, Path(ge=1, lt=2**31)]


@router.get("")
async def list_trials(
    service: TheService,
    search_id: str,
    after: Annotated[int, Query(ge=0, lt=2**62, description="Only trials changed since this revision.")] = 0,
    limit: Limit = 1000,
    cursor: Annotated[str, Query(pattern=r"^[0-9]{1,9}$")] = "0",
    epochs: Annotated[bool, Query(description="False leaves out each epoch's metrics, but not the curve.")] = True,
) -> TrialPage:
    run = service.briefly if after else run_in_threadpool
    return await run(lambda: trial_page(service, search_id, after, limit, cursor, epochs))


def trial_page(service: Service, search_id: str, after: int, limit: int, cursor: str, epochs: bool) -> TrialPage:
    with service.database.read() as session:
        revision = revision_of(session, search_id)
        rows = changed_trials(session, search_id, after, int(cursor), limit + 1) if revision > after else []
        next_cursor = str(rows[limit].number) if len(rows) > limit else None
        items = trial_payloads(session, rows[:limit], with_epochs=epochs)
    return TrialPage(items=items, next_cursor=next_cursor, revision=revision)


@router.get("/{number}")
def get_trial(service: TheService, search_id: str, number: Number) -> TrialDetail:
    """With its layers, and its log and traceback."""
    with service.database.read() as session:
        plan = plan_of(session, search_row(session, search_id))
        row = trial_row(session, search_id, number)
        trial = trial_payloads(session, [row])[0]
    return TrialDetail(**dict(trial), layers=summarize(plan.known_blueprint(row.params)), log=row.log)


@router.post("/{number}/stop")
def stop_trial(service: TheService, search_id: str, number: Number) -> TrialDetail:
    """The trial keeps the score it has, and the search goes on."""
    searches.stop_trial(service.database, search_id, number)
    service.refill()
    return get_trial(service, search_id, number)
