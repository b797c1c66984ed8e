"""Which workers are alive."""

from sqlalchemy import bindparam, delete, func, select, update
from sqlalchemy.orm import Session

from cnntune.models.database import Clock, Database, now, take_turn
from cnntune.models.tables import WorkerRow

_IS_ALIVE = (WorkerRow.pool == bindparam("pool"), WorkerRow.lease_until > bindparam("at"))
_ALIVE = select(WorkerRow).where(*_IS_ALIVE).order_by(WorkerRow.started_at)
_COUNT_ALIVE = select(func.count(WorkerRow.id)).where(*_IS_ALIVE)
_RENEWAL = (
    update(WorkerRow)
    .where(WorkerRow.id == bindparam("worker_id"))
    .values(gpu=bindparam("gpu"), device=bindparam("device"), code=bindparam("code"))
    .values(seen_at=Clock(), lease_until=Clock() + bindparam("lease_seconds"))
)


def announce(database: Database, worker: WorkerRow, lease_seconds: float) -> bool:
    """Registers the worker or renews its lease. Returns whether it is new, or was presumed dead."""
    with database.write() as session:
        if _renew(session, worker, lease_seconds):
            return False
        # Another thread of the same worker may be registering it just now.
        take_turn(session, worker.id)
        if _renew(session, worker, lease_seconds):
            return False
        worker.started_at = worker.seen_at = now(session)
        worker.lease_until = worker.seen_at + lease_seconds
        session.merge(worker)
        return True


def retire(database: Database, worker_id: str) -> None:
    with database.write() as session:
        session.execute(delete(WorkerRow).where(WorkerRow.id == worker_id))


def alive(session: Session, pool: str, at: float) -> list[WorkerRow]:
    """The pool's workers whose lease has not ended at this time, the oldest first."""
    return list(session.scalars(_ALIVE, {"pool": pool, "at": at}))


def count_alive(session: Session, pool: str, at: float) -> int:
    """How many workers `alive` would give."""
    return session.execute(_COUNT_ALIVE, {"pool": pool, "at": at}).scalar_one()


def _renew(session: Session, worker: WorkerRow, lease_seconds: float) -> bool:
    """False if the worker has no row."""
    news = {"gpu": worker.gpu, "device": worker.device, "code": worker.code, "lease_seconds": lease_seconds}
    return session.connection().execute(_RENEWAL, {"worker_id": worker.id, **news}).rowcount > 0
