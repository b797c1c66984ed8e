"""Shares a pool's workers among its searches, by priority and then evenly."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import and_, delete, or_, select, update
from sqlalchemy.orm import Session, load_only

from cnntune.models import obstacles
from cnntune.models.database import Database, now, take_turn
from cnntune.models.locked import awaits_verdict
from cnntune.models.tables import ACTIVE_STATES, JobRow, SearchRow, TrialRow, WorkerRow
from cnntune.spec.states import TrialState

_UNLIMITED = 10**9
_NEEDED = load_only(
    SearchRow.state, SearchRow.stop_reason, SearchRow.trial_states, SearchRow.max_trials, SearchRow.priority,
    SearchRow.parallel, SearchRow.require_gpu, SearchRow.served_at, SearchRow.waiting, SearchRow.export_wanted,
    SearchRow.created_at, SearchRow.best, SearchRow.obstacles,
)  # fmt: skip


def refill(database: Database, pool: str, *, give_way_after: float | None = None) -> list[tuple[int, bool]]:
    """Makes a job for each free worker. Returns each new job's id and whether it needs a GPU, for the queue.

    With `give_way_after`, a job that has run for that many seconds is asked to make room for a starved search.
    """
    with database.write() as session:
        take_turn(session, "refill")
        at = now(session)
        active = SearchRow.state.in_(ACTIVE_STATES)
        wanting = select(SearchRow, SearchRow.space.is_(None)).options(_NEEDED)
        rows = session.execute(wanting.where(SearchRow.pool == pool, or_(active, SearchRow.export_wanted))).all()
        if not rows:
            return []
        allocation = _Allocation(session, pool, at, {search: _slots_wanted(search, unread) for search, unread in rows})
        if give_way_after is not None:
            allocation.withdraw_stranded()
        made = allocation.fill()
        if give_way_after is not None:
            allocation.make_room(at - give_way_after)
        session.add_all(made)
        session.flush()
        return [(job.id, job.gpu) for job in made]


def _slots_wanted(search: SearchRow, hypermodel_unread: bool) -> int:
    running = search.count(TrialState.RUNNING)
    if not search.active:
        return running + 1
    if search.stop_reason or hypermodel_unread:
        return running or 1
    startable = 0 if awaits_verdict(search) else _UNLIMITED if search.trials_left is None else search.trials_left
    more = 0 if search.waiting else startable + search.count(TrialState.QUEUED, TrialState.PAUSED)
    # With nothing running, one job has to ask the policy, if only to hear that the search is over.
    return max(min(running + more, search.parallel or _UNLIMITED), 1) + search.export_wanted


class _Allocation:
    def __init__(self, session: Session, pool: str, at: float, wanted: dict[SearchRow, int]) -> None:
        self._session = session
        self._pool = pool
        self._at = at
        self._wanted = wanted
        columns = (JobRow.id, JobRow.search_id, JobRow.gpu, JobRow.worker_id, JobRow.taken_at, JobRow.give_way)
        self._jobs: Sequence[Any] = session.execute(select(*columns).where(JobRow.pool == pool)).all()
        self._held = Counter(job.search_id for job in self._jobs)
        alive = select(WorkerRow.id, WorkerRow.gpu).where(WorkerRow.pool == pool, WorkerRow.lease_until > at)
        self._has_gpu: dict[str, bool] = {worker.id: worker.gpu for worker in session.execute(alive)}
        busy = {job.worker_id for job in self._jobs}
        self._idle = {worker: gpu for worker, gpu in self._has_gpu.items() if worker not in busy}
        self._barred = {search.id: obstacles.barred(search, at) for search in wanted}

    def withdraw_stranded(self) -> None:
        """A job whose worker has died, or has taken another, would hide that its search is starved."""
        takers = {False: len(self._idle) if self._has_gpu else 1, True: sum(self._idle.values())}
        stranded = [job.id for job in self._jobs if job.worker_id is None and not takers[job.gpu]]
        if stranded:
            untaken = delete(JobRow).where(JobRow.id.in_(stranded), JobRow.worker_id.is_(None))
            gone = set(self._session.scalars(untaken.returning(JobRow.id)))
            self._jobs = [job for job in self._jobs if job.id not in gone]
            self._held = Counter(job.search_id for job in self._jobs)

    def fill(self) -> list[JobRow]:
        idle = self._idle.values()
        queued = [job.gpu for job in self._jobs if job.worker_id is None]
        free_gpus = sum(idle) - sum(queued)
        # With no worker yet, one job waits in the queue for the first.
        free = (len(idle) if self._has_gpu else 1) - queued.count(False) - min(sum(queued), sum(idle))
        made: list[JobRow] = []

        def has_taker(search: SearchRow) -> bool:
            if search.require_gpu and free_gpus <= 0:
                return False
            if not self._barred[search.id]:
                return True
            untaken = sum(job.search_id == search.id and job.worker_id is None for job in (*self._jobs, *made))
            return untaken < sum(self._suits(worker, search) for worker in self._idle)

        while len(made) < free and (search := self._neediest(has_taker)):
            made.append(JobRow(search_id=search.id, pool=self._pool, gpu=search.require_gpu, created_at=self._at))
            self._held[search.id] += 1
            free_gpus -= search.require_gpu
        return made

    def make_room(self, taken_before: float) -> None:
        starved = self._neediest(lambda search: any(self._suits(worker, search) for worker in self._has_gpu))
        if starved is None or any(job.give_way for job in self._jobs):
            return
        priorities = {search.id: search.priority for search in self._wanted}
        own = self._held[starved.id]
        same_trial = and_(TrialRow.search_id == JobRow.search_id, TrialRow.number == JobRow.trial_number)
        unresumable = set(
            self._session.scalars(select(JobRow.id).join(TrialRow, same_trial).where(~TrialRow.resumable))
        )

        def owes(job: Any) -> bool:
            if job.search_id == starved.id or job.search_id not in priorities:
                return False
            if priorities[job.search_id] != starved.priority:
                return priorities[job.search_id] < starved.priority
            return own == 0 or self._held[job.search_id] > own + 1

        candidates = [
            job
            for job in self._jobs
            if job.worker_id in self._has_gpu
            and job.taken_at <= taken_before
            and self._suits(job.worker_id, starved)
            and job.id not in unresumable
            and owes(job)
        ]
        if candidates:
            job = min(candidates, key=lambda job: (priorities[job.search_id], -self._held[job.search_id], job.taken_at))
            self._session.execute(update(JobRow).where(JobRow.id == job.id).values(give_way=True))

    def _suits(self, worker: str, search: SearchRow) -> bool:
        return self._has_gpu[worker] >= search.require_gpu and worker not in self._barred[search.id]

    def _neediest(self, has_taker: Callable[[SearchRow], bool]) -> SearchRow | None:
        short = (each for each, wanted in self._wanted.items() if self._held[each.id] < wanted and has_taker(each))
        return min(short, key=self._turn_order, default=None)

    def _turn_order(self, search: SearchRow) -> tuple[float, ...]:
        # An export is short, and someone is waiting for it.
        return (not search.export_wanted, -search.priority, self._held[search.id], search.served_at, search.created_at)


def queued_jobs(database: Database, pool: str, *, older_than: float = 0.0) -> list[tuple[int, bool]]:
    with database.read() as session:
        waiting = (JobRow.pool == pool, JobRow.worker_id.is_(None), JobRow.created_at <= now(session) - older_than)
        jobs = session.execute(select(JobRow.id, JobRow.gpu).where(*waiting).order_by(JobRow.id))
        return [(job.id, job.gpu) for job in jobs]


def forget_dead_workers(database: Database) -> None:
    with database.write() as session:
        session.execute(delete(WorkerRow).where(WorkerRow.lease_until < now(session)))
