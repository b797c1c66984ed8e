"""Which workers are alive."""

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from cnntune.models.database import Database, now, take_turn
from cnntune.models.tables import WorkerRow


def announce(database: Database, worker: WorkerRow, lease_seconds: float) -> bool:
    """Registers the worker or renews its lease. Returns whether it is new, or was presumed dead."""
    with database.write() as session:
        take_turn(session, worker.id)
        known = session.get(WorkerRow, worker.id, with_for_update=True)
        worker.seen_at = now(session)
        worker.started_at = worker.seen_at
        if known:
            worker.started_at = known.started_at
        worker.lease_until = worker.seen_at + lease_seconds
        session.merge(worker)
        return known is None


def retire(database: Database, worker_id: str) -> None:
    with database.write() as session:
        session.execute(delete(WorkerRow).where(WorkerRow.id == worker_id))


def alive(session: Session, pool: str, at: float) -> list[WorkerRow]:
    """The pool's workers whose lease has not ended at this time, the oldest first."""
    query = select(WorkerRow).where(WorkerRow.pool == pool, WorkerRow.lease_until > at)
    return list(session.scalars(query.order_by(WorkerRow.started_at)))
