"""Faults of one worker that keep it from one search for a while, and say nothing about any trial."""

from collections.abc import Sequence

from cnntune.models import workers
from cnntune.models.database import Database
from cnntune.models.locked import LockedSearch, lock_search
from cnntune.models.tables import SearchRow, WorkerRow
from cnntune.spec.states import SearchState, StopReason

RETRY_SECONDS = 60
"""How long a worker is kept from the search before it may try again."""


def barred(search: SearchRow, at: float) -> set[str]:
    """The workers that are not to be given this search now."""
    return {worker for worker, obstacle in (search.obstacles or {}).items() if at < obstacle["until"]}


def waiting_for(search: SearchRow, alive: Sequence[WorkerRow]) -> str | None:
    """Why a search in which nothing runs cannot go on, if a live worker has said so."""
    obstacles = search.obstacles or {}
    return next((obstacles[each.id]["cause"] for each in alive if each.id in barred(search, each.seen_at)), None)


def bar(search: LockedSearch, worker_id: str, cause: str) -> None:
    """Keeps the worker from the search for `RETRY_SECONDS`. Obstacles that have expired are dropped."""
    row = search.row
    standing = {worker: (row.obstacles or {})[worker] for worker in barred(row, search.now)}
    row.obstacles = {**standing, worker_id: {"cause": cause, "until": search.now + RETRY_SECONDS}}
    search.touch()


def forget(search: LockedSearch, worker_id: str) -> None:
    """Lets the worker have the search again."""
    obstacles = search.row.obstacles or {}
    if worker_id in obstacles:
        search.row.obstacles = {worker: each for worker, each in obstacles.items() if worker != worker_id} or None
        search.touch()


def lift(database: Database, search_id: str, worker_id: str) -> None:
    """As `forget`, in a transaction of its own. For a worker that sees its obstacle gone, such as a full disk."""
    with database.write() as session:
        forget(lock_search(session, search_id), worker_id)


def meet_unusable_code(search: LockedSearch, worker_id: str, cause: str) -> None:
    """Bars a worker that cannot load the user's code. Once no other is left to try, the search pauses or fails."""
    row = search.row
    bar(search, worker_id, f"Worker {worker_id} cannot load this search's code. {cause}")
    alive = workers.alive(search.session, row.pool, search.now)
    suitable = {worker.id for worker in alive if worker.gpu or not row.require_gpu}
    if suitable - barred(row, search.now):
        if not any(cause in warning for warning in row.warnings):
            row.warnings = [*row.warnings, f"Worker {worker_id} could not load this search's code. {cause}"]
        return
    row.obstacles = None
    if not row.active:
        search.fail_export(cause)
    elif row.space is None:
        search.end(SearchState.FAILED, StopReason.BAD_INPUT, cause)
    else:
        search.pause(f"No worker can load this search's code. {cause}\nMend that, then resume the search.")
