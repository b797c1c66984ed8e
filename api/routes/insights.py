"""What helps people to read a search and to write the next one."""

from functools import lru_cache
from typing import Annotated

from fastapi import APIRouter, Body, Query, Request, Response

from cnntune.api.report.importance import Importance, TrialOutcome, comparable_scores, importances
from cnntune.api.report.ranges import Edge, edges
from cnntune.api.routes.parameters import SearchId
from cnntune.api.routes.results import get_best_spec
from cnntune.api.service import Service, TheService
from cnntune.api.spec_lines import lines_of
from cnntune.api.submission import read_submission
from cnntune.models import listings
from cnntune.models.queries import revision_of, search_row
from cnntune.spec.base import Payload
from cnntune.spec.language.space import Space
from cnntune.spec.text.document import MAX_BYTES
from cnntune.spec.text.writing import write_yaml

router = APIRouter(prefix="/v1", tags=["insights"])


class YamlResponse(Response):
    """An answer whose text is YAML."""

    media_type = "application/yaml"


class Insights(Payload):
    """What a search's trials tell about its space."""

    revision: int
    """The search's revision when this was worked out."""
    trials: int
    """How many trials it rests on."""
    importance: list[Importance] | None
    """Largest first. Empty while there are too few trials, and None if it was not asked for."""
    edges: list[Edge]
    """Hints on ranges that look too narrow, or in which training diverges."""


@router.get("/searches/{search_id}/insights")
def get_insights(
    service: TheService,
    search_id: SearchId,
    importance: Annotated[
        bool, Query(description="False leaves out the parameters' importance, which is quicker.")
    ] = True,
) -> Insights:
    """Tells which parameters decide the score, and which ranges look too narrow or make training diverge."""
    with service.database.read() as session:
        revision = revision_of(session, search_id)
    return _insights(service, search_id, revision, importance)


@router.get("/searches/{search_id}/spec.yaml", response_class=YamlResponse)
def get_spec_text(
    service: TheService,
    search_id: SearchId,
    best: Annotated[bool, Query(description="True fixes each parameter at the winner's value.")] = False,
) -> str:
    """Gives the search's complete spec, as YAML."""
    if best:
        return write_yaml(get_best_spec(service, search_id))
    with service.database.read() as session:
        return write_yaml(search_row(session, search_id).spec)


@router.post("/spec/complete", response_class=YamlResponse)
async def complete_spec_text(request: Request, service: TheService) -> str:
    """Gives the spec in the body back as YAML, with its template, budget and seed filled in."""
    return write_yaml((await read_submission(service, request)).report.spec)


@router.post("/spec/lines")
def get_spec_lines(text: Annotated[str, Body(embed=True, max_length=MAX_BYTES)]) -> dict[str, int]:
    """Gives the line of each place in a spec's text, for showing errors where they are. The body is `{"text":
    SPEC}`.
    """
    return lines_of(text)


@lru_cache(maxsize=64)
def _insights(service: Service, search_id: str, revision: int, with_importance: bool) -> Insights:
    with service.database.read() as session:
        search = search_row(session, search_id)
        rows = listings.outcomes(session, search_id)
    space = Space.model_validate(search.space or {})
    scored = comparable_scores([TrialOutcome(*row) for row in rows], maximize=search.maximize)
    importance = None
    if with_importance:
        importance = importances(space, scored)
    return Insights(revision=revision, trials=len(scored), importance=importance, edges=edges(space, scored))
