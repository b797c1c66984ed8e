"""Reads that only the API makes: lists in pages, and the figures of a fleet."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import ColumnElement, Text, and_, cast, func, or_, select, tuple_
from sqlalchemy.orm import Session

from cnntune.models.database import now
from cnntune.models.datasets import LISTED
from cnntune.models.tables import DatasetNameRow, DatasetRow, JobRow, Json, SearchRow, TrialRow, WorkerRow

Row = TypeVar("Row", DatasetRow, SearchRow)


class WorkerAtWork(NamedTuple):
    """A live worker, with its search and its trial if it has them."""

    worker: WorkerRow
    search_id: str | None
    trial: int | None
    progress: Json | None


def dataset_page(
    session: Session, limit: int, cursor: str | None, name: str | None = None
) -> tuple[list[DatasetRow], str | None]:
    """One page of data sets, newest first, and the next page's cursor. Views and refused imports are left out."""
    if not name:
        return _page(session, DatasetRow, limit, cursor, LISTED)
    named = DatasetRow.id.in_(select(DatasetNameRow.dataset_id).where(DatasetNameRow.name == name))
    return _page(session, DatasetRow, limit, cursor, named)


def search_page(
    session: Session, limit: int, cursor: str | None, words: Sequence[str] = ()
) -> tuple[list[SearchRow], str | None]:
    """One page of searches, newest first, and the next page's cursor. Each word must be in a name, state or id."""
    columns = (SearchRow.name, cast(SearchRow.state, Text), SearchRow.id)
    found = (or_(*(column.icontains(word, autoescape=True) for column in columns)) for word in words)
    return _page(session, SearchRow, limit, cursor, *found)


def workers_at_work(session: Session) -> list[WorkerAtWork]:
    same_trial = and_(TrialRow.search_id == JobRow.search_id, TrialRow.number == JobRow.trial_number)
    query = (
        select(WorkerRow, JobRow.search_id, JobRow.trial_number, TrialRow.progress)
        .outerjoin(JobRow, JobRow.worker_id == WorkerRow.id)
        .outerjoin(TrialRow, same_trial)
        .where(WorkerRow.lease_until > now(session))
        .order_by(WorkerRow.started_at)
    )
    return [WorkerAtWork(*row) for row in session.execute(query)]


def state_counts(session: Session) -> list[tuple[str, dict[str, int]]]:
    """Each search's state, and its trials' counts by state."""
    return [(state, trials) for state, trials in session.execute(select(SearchRow.state, SearchRow.trial_states))]


def backlog(session: Session) -> tuple[int, float]:
    """How many jobs no worker has taken, and the seconds that the oldest has waited."""
    queued = select(func.count(), func.min(JobRow.created_at)).where(JobRow.worker_id.is_(None))
    waiting, oldest = session.execute(queued).one()
    if not waiting:
        return 0, 0.0
    return waiting, now(session) - oldest


def outcomes(session: Session, search_id: str) -> Sequence[Any]:
    """Each trial's parameters, state, curve and most epochs, by number."""
    columns = select(TrialRow.params, TrialRow.state, TrialRow.curve, TrialRow.max_epochs)
    return session.execute(columns.where(TrialRow.search_id == search_id).order_by(TrialRow.number)).all()


def _page(
    session: Session, table: type[Row], limit: int, cursor: str | None, *conditions: ColumnElement[bool]
) -> tuple[list[Row], str | None]:
    """A cursor is the last row's creation time and id, so that new rows do not shift the later pages."""
    query: Any = select(table).where(*conditions).order_by(table.created_at.desc(), table.id.desc()).limit(limit + 1)
    if cursor:
        created_at, _, last_id = cursor.partition("_")
        query = query.where(tuple_(table.created_at, table.id) < (float(created_at), last_id))
    rows = list(session.scalars(query))
    if len(rows) <= limit:
        return rows, None
    last = rows[limit - 1]
    return rows[:limit], f"{last.created_at!r}_{last.id}"
