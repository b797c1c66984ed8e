"""Shares a pool's workers among its searches, by priority and then evenly."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import and_, bindparam, delete, or_, select, update
from sqlalchemy.orm import Session, load_only

from cnntune.models import obstacles
from cnntune.models.database import Database, now, take_turn
from cnntune.models.locked import holds_back_trials
from cnntune.models.tables import ACTIVE_STATES, JobRow, SearchRow, TrialRow, WorkerRow
from cnntune.spec.states import TrialState

_UNLIMITED = 10**9
_SCHEDULING_COLUMNS = load_only(
    SearchRow.state, SearchRow.stop_reason, SearchRow.trial_states, SearchRow.max_trials, SearchRow.priority,
    SearchRow.parallel, SearchRow.require_gpu, SearchRow.served_at, SearchRow.waiting, SearchRow.export_wanted,
    SearchRow.created_at, SearchRow.best, SearchRow.obstacles,
)  # fmt: skip
"""A refill runs after every job, so it does not read a search's large columns, such as its spec."""
_WANTING_WORKERS = (
    select(SearchRow, SearchRow.space.is_(None))
    .options(_SCHEDULING_COLUMNS)
    .where(SearchRow.pool == bindparam("pool"), or_(SearchRow.state.in_(ACTIVE_STATES), SearchRow.export_wanted))
)
_JOB_COLUMNS = (JobRow.id, JobRow.search_id, JobRow.gpu, JobRow.worker_id, JobRow.taken_at, JobRow.give_way)
_JOBS = select(*_JOB_COLUMNS).where(JobRow.pool == bindparam("pool"))
_LIVE_WORKERS = select(WorkerRow.id, WorkerRow.gpu).where(
    WorkerRow.pool == bindparam("pool"), WorkerRow.lease_until > bindparam("at")
)


def refill(database: Database, pool: str, *, give_way_after: float | None = None) -> list[tuple[int, bool]]:
    """Makes a job for each free worker. Returns each new job's id and whether it needs a GPU, for the queue.

    With `give_way_after`, a job that has run for that many seconds is asked to make room for a starved search.
    """
    with database.write() as session:
        take_turn(session, "refill")
        at = now(session)
        rows = session.execute(_WANTING_WORKERS, {"pool": pool}).all()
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
    """How many jobs the search could use at once, with those that it has."""
    running = search.count(TrialState.RUNNING)
    if not search.active:
        # It is here only for an export.
        return running + 1
    if search.stop_reason or hypermodel_unread:
        return running or 1
    wanted = running
    if not search.waiting:
        wanted += _startable_trials(search) + search.count(TrialState.QUEUED, TrialState.PAUSED)
    # With nothing running, one job has to ask the policy, if only to hear that the search is over.
    wanted = max(min(wanted, search.parallel or _UNLIMITED), 1)
    if search.export_wanted:
        wanted += 1
    return wanted


def _startable_trials(search: SearchRow) -> int:
    if holds_back_trials(search):
        return 0
    if search.trials_left is None:
        return _UNLIMITED
    return search.trials_left


class _Allocation:
    """One refill's picture of a pool: its jobs, its live workers, and how many jobs each search wants and holds."""

    def __init__(self, session: Session, pool: str, at: float, wanted: dict[SearchRow, int]) -> None:
        self._session = session
        self._pool = pool
        self._at = at
        self._wanted = wanted
        self._jobs: Sequence[Any] = session.execute(_JOBS, {"pool": pool}).all()
        self._held = Counter(job.search_id for job in self._jobs)
        alive = session.execute(_LIVE_WORKERS, {"pool": pool, "at": at})
        self._gpu_by_worker: dict[str, bool] = {worker.id: worker.gpu for worker in alive}
        busy = {job.worker_id for job in self._jobs}
        self._idle = {worker: gpu for worker, gpu in self._gpu_by_worker.items() if worker not in busy}
        self._barred = {search.id: obstacles.barred(search, at) for search in wanted}

    def withdraw_stranded(self) -> None:
        """Deletes queued jobs that no idle worker can take. They would hide that their search is starved."""
        stranded = [job.id for job in self._jobs if job.worker_id is None and not self._takers(needs_gpu=job.gpu)]
        if stranded:
            untaken = delete(JobRow).where(JobRow.id.in_(stranded), JobRow.worker_id.is_(None))
            gone = set(self._session.scalars(untaken.returning(JobRow.id)))
            self._jobs = [job for job in self._jobs if job.id not in gone]
            self._held = Counter(job.search_id for job in self._jobs)

    def fill(self) -> list[JobRow]:
        """A new job for each idle worker that no queued job is waiting for."""
        queued = [job for job in self._jobs if job.worker_id is None]
        queued_for_gpus = sum(job.gpu for job in queued)
        queued_for_any = len(queued) - queued_for_gpus
        idle_gpus = self._takers(needs_gpu=True)
        free_gpus = idle_gpus - queued_for_gpus
        free = self._takers(needs_gpu=False) - queued_for_any - min(queued_for_gpus, idle_gpus)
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
            if search.require_gpu:
                free_gpus -= 1
        return made

    def make_room(self, taken_before: float) -> None:
        """Asks one job that was taken before this time to give way to the neediest search, one at a time."""
        starved = self._neediest(lambda search: any(self._suits(worker, search) for worker in self._gpu_by_worker))
        if starved is None or any(job.give_way for job in self._jobs):
            return
        priorities = {search.id: search.priority for search in self._wanted}
        held_by_starved = self._held[starved.id]
        same_trial = and_(TrialRow.search_id == JobRow.search_id, TrialRow.number == JobRow.trial_number)
        unresumable = set(
            self._session.scalars(select(JobRow.id).join(TrialRow, same_trial).where(~TrialRow.resumable))
        )

        def should_give_way(job: Any) -> bool:
            if job.search_id == starved.id or job.search_id not in priorities:
                return False
            if priorities[job.search_id] != starved.priority:
                return priorities[job.search_id] < starved.priority
            # At equal priority, a search with no worker gets a turn. Otherwise the move must even out the shares.
            return held_by_starved == 0 or self._held[job.search_id] > held_by_starved + 1

        candidates = [
            job
            for job in self._jobs
            if job.worker_id in self._gpu_by_worker
            and job.taken_at <= taken_before
            and self._suits(job.worker_id, starved)
            and job.id not in unresumable
            and should_give_way(job)
        ]
        if candidates:
            job = min(candidates, key=lambda job: (priorities[job.search_id], -self._held[job.search_id], job.taken_at))
            self._session.execute(update(JobRow).where(JobRow.id == job.id).values(give_way=True))

    def _takers(self, *, needs_gpu: bool) -> int:
        """How many idle workers could take such a job."""
        if needs_gpu:
            return sum(self._idle.values())
        if not self._gpu_by_worker:
            # The pool has no worker yet, and one job waits in the queue for the first.
            return 1
        return len(self._idle)

    def _suits(self, worker: str, search: SearchRow) -> bool:
        if search.require_gpu and not self._gpu_by_worker[worker]:
            return False
        return worker not in self._barred[search.id]

    def _neediest(self, has_taker: Callable[[SearchRow], bool]) -> SearchRow | None:
        """The search whose turn it is, of those that have fewer jobs than they want."""
        short = (each for each, wanted in self._wanted.items() if self._held[each.id] < wanted and has_taker(each))
        return min(short, key=self._turn_order, default=None)

    def _turn_order(self, search: SearchRow) -> tuple[float, ...]:
        # An export is short, and someone is waiting for it.
        return (not search.export_wanted, -search.priority, self._held[search.id], search.served_at, search.created_at)


def queued_jobs(database: Database, pool: str, *, older_than: float = 0.0) -> list[tuple[int, bool]]:
    """The id of each job that no worker has taken, and whether it needs a GPU."""
    with database.read() as session:
        waiting = (JobRow.pool == pool, JobRow.worker_id.is_(None), JobRow.created_at <= now(session) - older_than)
        jobs = session.execute(select(JobRow.id, JobRow.gpu).where(*waiting).order_by(JobRow.id))
        return [(job.id, job.gpu) for job in jobs]


def forget_dead_workers(database: Database) -> None:
    with database.write() as session:
        session.execute(delete(WorkerRow).where(WorkerRow.lease_until < now(session)))
