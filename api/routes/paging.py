"""Lists come newest first, in pages."""

from typing import Annotated, Any, TypeVar

from fastapi import Query
from sqlalchemy import select, tuple_
from sqlalchemy.orm import Session

from cnntune.models.tables import DatasetRow, SearchRow

Row = TypeVar("Row", DatasetRow, SearchRow)

Limit = Annotated[int, Query(ge=1, le=5000)]
Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,12}\.[0-9]{1,12}_[0-9a-f]+$")]


def newest_first(session: Session, table: type[Row], limit: int, cursor: str | None) -> tuple[list[Row], str | None]:
    query: Any = select(table).order_by(table.created_at.desc(), table.id.desc()).limit(limit + 1)
    if cursor:
        created_at, _, last_id = cursor.partition("_")
        query = query.where(tuple_(table.created_at, table.id) < (float(created_at), last_id))
    rows = list(session.scalars(query))
    last = rows[limit - 1] if len(rows) > limit else None
    return rows[:limit], last and f"{last.created_at!r}_{last.id}"
