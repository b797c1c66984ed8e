"""A winner's test results. Their summary is in the search's row; what grows with the classes is kept apart."""

from collections.abc import Sequence

from sqlalchemy import bindparam, delete, select
from sqlalchemy.orm import Session

from cnntune.models.tables import EvaluationRow, Json, SearchRow

_DETAILS = ("confusion_cells", "classes", "mistakes", "curves", "scatters", "suspects")
_STORED_DETAILS = select(EvaluationRow.details).where(EvaluationRow.search_id == bindparam("search_id"))


def keep(session: Session, search: SearchRow, test: Json | None) -> None:
    """Replaces the search's evaluation. Given the summary that is already stored, it keeps the details too."""
    if test == search.test:
        return
    session.execute(delete(EvaluationRow).where(EvaluationRow.search_id == search.id))
    if test is None:
        search.test = None
        return
    summary = dict(test)
    if matrix := summary.pop("confusion_matrix", None):
        summary["confusion_cells"] = _cells_of(matrix)
    details = {key: summary.pop(key) for key in _DETAILS if key in summary}
    if comparison := summary.get("comparison"):
        details["comparison"] = comparison
        summary["comparison"] = comparison | {"differences": []}
    session.add(EvaluationRow(search_id=search.id, details=details))
    search.test = summary


def details(session: Session, search_id: str) -> Json:
    return session.scalar(_STORED_DETAILS, {"search_id": search_id}) or {}


def _cells_of(matrix: Sequence[Sequence[int]]) -> list[list[int]]:
    """A confusion matrix as `[true class, predicted class, count]` for each cell that is not 0."""
    return [[true, guess, count] for true, row in enumerate(matrix) for guess, count in enumerate(row) if count]
