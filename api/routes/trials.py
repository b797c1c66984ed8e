"""/v1/searches/{id}/trials"""

from collections.abc import Sequence
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.concurrency import run_in_threadpool

from cnntune.api.payloads import trial_payloads
from cnntune.api.routes.parameters import CURSOR_DESCRIPTION, Limit, SearchId, TrialNumber
from cnntune.api.service import Service, TheService
from cnntune.models import searches
from cnntune.models.queries import changed_trials, plan_of, revision_of, search_row, trial_row
from cnntune.models.tables import TrialRow
from cnntune.spec.network.survey import summarize
from cnntune.spec.wire.payloads import TrialDetail, TrialPage

router = APIRouter(prefix="/v1/searches/{search_id}/trials", tags=["trials"])


@router.get("")
async def list_trials(
    service: TheService,
    search_id: SearchId,
    after: Annotated[
        int,
        Query(
            ge=0, lt=2**62, description="Lists only the trials that changed since this `revision` of an earlier answer."
        ),
    ] = 0,
    limit: Limit = 1000,
    cursor: Annotated[str, Query(pattern=r"^[0-9]{1,9}$", description=CURSOR_DESCRIPTION)] = "0",
    epochs: Annotated[bool, Query(description="False leaves out each epoch's metrics, but not the curve.")] = True,
) -> TrialPage:
    """Lists a search's trials in pages, by rising number."""
    read = partial(trial_page, service, search_id, after, limit, cursor, epochs)
    if after:
        # A poll for changes finds few trials, where a first request may read thousands.
        return await service.run_short_read(read)
    return await run_in_threadpool(read)


def trial_page(service: Service, search_id: str, after: int, limit: int, cursor: str, epochs: bool) -> TrialPage:
    with service.database.read() as session:
        revision = revision_of(session, search_id)
        rows: Sequence[TrialRow] = []
        if revision > after:
            # One more than the limit, to learn whether there is another page.
            rows = changed_trials(session, search_id, after, int(cursor), limit + 1)
        next_cursor = None
        if len(rows) > limit:
            next_cursor = str(rows[limit].number)
        items = trial_payloads(session, rows[:limit], with_epochs=epochs)
    return TrialPage(items=items, next_cursor=next_cursor, revision=revision)


@router.get("/{number}")
def get_trial(service: TheService, search_id: SearchId, number: TrialNumber) -> TrialDetail:
    """Gives one trial, with its layers, its attempts, and its log with any traceback."""
    with service.database.read() as session:
        plan = plan_of(session, search_row(session, search_id))
        row = trial_row(session, search_id, number)
        trial = trial_payloads(session, [row])[0]
    return TrialDetail(**dict(trial), layers=summarize(plan.known_blueprint(row.params)), log=row.log)


@router.post("/{number}/stop")
def stop_trial(service: TheService, search_id: SearchId, number: TrialNumber) -> TrialDetail:
    """Stops one trial. It keeps its score, and the search goes on."""
    searches.stop_trial(service.database, search_id, number)
    service.refill()
    return get_trial(service, search_id, number)
