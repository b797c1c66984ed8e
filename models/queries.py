"""Reads that the API and the workers share."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from sqlalchemy import Select, SQLColumnExpression, bindparam, select
from sqlalchemy.orm import Session, defer

from cnntune.models.database import Clock
from cnntune.models.tables import DatasetRow, EpochRow, Json, SearchRow, TrialRow
from cnntune.spec.errors import NotFoundError
from cnntune.spec.language.space import Space
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import DatasetInfo, Statistics
from cnntune.spec.sections.search import SearchSpec

_TRIALS_A_QUERY = 1000
"""Databases limit how many values one statement may bind."""

_SEARCH_AND_TIME = select(SearchRow, Clock()).where(SearchRow.id == bindparam("search_id"))
_REVISION = select(SearchRow.revision).where(SearchRow.id == bindparam("search_id"))
_EPOCHS = (
    select(EpochRow.__table__)
    .where(EpochRow.search_id == bindparam("search_id"), EpochRow.number.in_(bindparam("numbers")))
    .order_by(EpochRow.number, EpochRow.epoch)
)


def search_row(session: Session, search_id: str) -> SearchRow:
    search = session.get(SearchRow, search_id)
    if search is None:
        raise NotFoundError(f"There is no search {search_id!r}.")
    return search


def search_and_time(session: Session, search_id: str) -> tuple[SearchRow, float]:
    """What `search_row` and `now` give, in one round trip."""
    found = session.execute(_SEARCH_AND_TIME, {"search_id": search_id}).one_or_none()
    if found is None:
        raise NotFoundError(f"There is no search {search_id!r}.")
    search, at = found
    return search, at


def revision_of(session: Session, search_id: str) -> int:
    revision = session.connection().scalar(_REVISION, {"search_id": search_id})
    # Where there is no such search, `search_row` raises the error.
    return revision or search_row(session, search_id).revision


def trial_row(session: Session, search_id: str, number: int) -> TrialRow:
    trial = session.get(TrialRow, (search_id, number))
    if trial is None:
        raise NotFoundError(f"Search {search_id} has no trial {number}.")
    return trial


def changed_trials(
    session: Session, search_id: str, after: int = 0, from_number: int = 0, limit: int | None = None
) -> list[TrialRow]:
    """Trials changed since revision `after`, by number, and without their logs."""
    query = _changed_trials_query(is_poll=after > 0, is_limited=limit is not None)
    values = {"search_id": search_id, "after": after, "from_number": from_number, "limit": limit}
    return list(session.scalars(query, values))


@cache
def _changed_trials_query(*, is_poll: bool, is_limited: bool) -> Select[TrialRow]:
    number: SQLColumnExpression[int] = TrialRow.number
    if is_poll:
        # `+ 0` keeps the planner on the revision index: walking the numbers would cost a poll as much as a full read.
        number = TrialRow.number + 0
    changed = (TrialRow.search_id == bindparam("search_id"), TrialRow.revision > bindparam("after"))
    query = select(TrialRow).where(*changed, number >= bindparam("from_number")).options(defer(TrialRow.log))
    if is_limited:
        query = query.limit(bindparam("limit"))
    return query.order_by(number)


def epochs_of(session: Session, trials: Sequence[TrialRow]) -> dict[int, list[Json]]:
    """The epochs of some trials of one search, by trial number."""
    epochs: dict[int, list[Json]] = defaultdict(list)
    for start in range(0, len(trials), _TRIALS_A_QUERY):
        numbers = [trial.number for trial in trials[start : start + _TRIALS_A_QUERY]]
        for row in session.execute(_EPOCHS, {"search_id": trials[0].search_id, "numbers": numbers}).mappings():
            epochs[row["number"]].append(dict(row))
    return epochs


def plan_of(session: Session, search: SearchRow) -> SearchPlan:
    """Rebuilds a stored search's plan, with any parameters that a trainer has found in the user's code."""
    spec = SearchSpec.model_validate(search.spec)
    info = DatasetInfo.model_validate(session.get_one(DatasetRow, search.dataset_id).info)
    if search.statistics:
        info = info.with_statistics(Statistics.model_validate(search.statistics))
    plan = SearchPlan(spec, info)
    if not plan.runs_code or search.space is None:
        return plan
    declared = [each for each in Space.model_validate(search.space).parameters if each not in plan.space.parameters]
    return SearchPlan(spec, info, Space(parameters=tuple(declared)))
