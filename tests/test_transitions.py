"""Every state transition, on SQLite and on PostgreSQL alike."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import delete, select, text, update

from cnntune import ConflictError, InputError, SetupError
from cnntune.migrations.upgrade import upgrade
from cnntune.models import attempts, chores, datasets, jobs, scheduling, searches, workers
from cnntune.models.attempts import Claim, NewTrial, OldTrial, Order, Report
from cnntune.models.database import SCHEMA_REVISION, Database
from cnntune.models.jobs import JobFailure
from cnntune.models.queries import changed_trials, search_row, trial_row
from cnntune.models.tables import Base, JobRow, SearchRow, WorkerRow
from cnntune.spec.states import ImportState, StopReason, TrialState
from cnntune.spec.wire.payloads import Extension
from cnntune.spec.wire.reports import Epoch

POOL = "default"


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def migrated(request, tmp_path_factory):
    if request.param == "sqlite":
        url = f"sqlite:///{tmp_path_factory.mktemp('database')}/test.db"
    else:
        url = request.getfixturevalue("postgres").new_database()
    database = Database(url, connections=8)
    upgrade(database)
    yield database
    database.close()


@pytest.fixture
def world(migrated):
    with migrated.write() as session:
        for table in reversed(Base.metadata.sorted_tables):
            session.execute(delete(table))
    return World(migrated)


class World:
    """Plays the API's and the workers' parts."""

    def __init__(self, database):
        self.database = database
        self.dataset = datasets.register(database, "builtin:digits", {}, "digits")
        self._counter = itertools.count(1)

    def submit(self, search_id="s", **columns):
        fixed = {"name": search_id, "request_hash": "", "spec": {}, "space": {}, "classes": []}
        given = {"objective": "val_accuracy", "pool": POOL, "dataset_id": self.dataset.id, **fixed, **columns}
        return searches.submit(self.database, SearchRow(id=search_id, **given))

    def worker(self, *, gpu=False):
        row = WorkerRow(id=f"w{next(self._counter)}", pool=POOL, gpu=gpu, device="cpu", code=[])
        workers.announce(self.database, row, 60)
        return row.id

    def job(self, search_id="s"):
        with self.database.write() as session:
            session.add(job := JobRow(search_id=search_id, pool=POOL, gpu=False, created_at=0))
        assert jobs.take(self.database, job.id, self.worker(), 60) == search_id
        return job.id

    def claim(self, wanted, drop=(), search_id="s"):
        job = self.job(search_id)
        trial = attempts.claim(self.database, job, wanted, drop)
        return trial and Claim(job, search_id, trial.number, trial.attempt)

    def start(self, point=None, until=3, **options):
        return self.claim(NewTrial({"x": point or next(self._counter)}, 1, 1, 3, until), **options)

    def report(self, claim, epoch, score):
        news = Epoch(epoch=epoch, finished_at=datetime.now(UTC), seconds=1, metrics={"val_accuracy": score})
        keys = (f"{claim.number}-state", f"{claim.number}-weights")
        return attempts.report(self.database, claim, Report([news], *keys))[0]

    def train(self, *scores, state=None, **options):
        claim = self.start(until=len(scores) or 3, **options)
        for epoch, score in enumerate(scores, 1):
            self.report(claim, epoch, score)
        attempts.finish(self.database, claim, state, "why" if state else None)
        jobs.end(self.database, claim.job_id)
        return claim.number

    def lapse(self):
        with self.database.write() as session:
            session.execute(update(JobRow).values(lease_until=1.0))
        return jobs.end_lapsed(self.database)

    def complete(self, reason=StopReason.MAX_TRIALS):
        chores.rest(self.database, "s", self.search().turn, reason)
        if best := self.search().best:
            chores.set_model(self.database, "s", best, "model", None)
        chores.conclude(self.database, "s")

    def search(self):
        with self.database.read() as session:
            return search_row(session, "s")

    def trial(self, number):
        with self.database.read() as session:
            return trial_row(session, "s", number)

    def slots(self, **options):
        scheduling.refill(self.database, POOL, **options)
        with self.database.read() as session:
            return sorted(session.scalars(select(JobRow.search_id).where(JobRow.worker_id.is_(None))))


def test_the_migrations_make_the_declared_tables(migrated):
    with migrated.read() as session:
        assert compare_metadata(MigrationContext.configure(session.connection()), Base.metadata) == []
    assert migrated.revision() == SCHEMA_REVISION
    assert not upgrade(migrated)


def test_a_newer_database_is_refused(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/test.db")
    upgrade(database)
    with database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="newer cnntune"):
        upgrade(database)


def test_a_score_is_the_best_epochs(world):
    world.submit()
    trial = world.trial(world.train(0.5, 0.9, 0.7))
    assert (trial.state, trial.score, trial.best_epoch, trial.curve) == ("completed", 0.9, 2, [0.5, 0.9, 0.7])
    assert (world.search().state, world.search().best["epoch"]) == ("running", 2)


def test_a_job_is_taken_once(world):
    world.submit()
    [(job, _)] = scheduling.refill(world.database, POOL)
    with ThreadPoolExecutor(6) as pool:
        takers = list(pool.map(lambda worker: jobs.take(world.database, job, f"taker{worker}", 60), range(6)))
    assert takers.count("s") == 1


def test_racing_claims_keep_to_the_budget_and_repeat_no_point(world):
    world.submit(max_trials=5)
    with ThreadPoolExecutor(8) as pool:
        claims = list(pool.map(world.start, [1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6, 7, 7]))
    numbers = sorted(claim.number for claim in claims if claim)
    assert numbers == [1, 2, 3, 4, 5]
    assert len({world.trial(number).params["x"] for number in numbers}) == 5


def test_a_worker_presumed_dead_cannot_overwrite_its_successor(world):
    world.submit()
    first = world.start()
    world.report(first, 1, 0.5)
    assert world.lapse() == 1
    assert world.trial(1).state == "queued"
    second = world.claim(OldTrial(1, epochs_seen=1, until_epoch=3))
    assert world.report(first, 2, 0.99) is Order.REFUSED
    assert not attempts.finish(world.database, first, TrialState.FAILED)
    assert not jobs.renew(world.database, first.job_id, 60)
    assert world.report(second, 2, 0.6) is Order.CONTINUE
    assert (world.trial(1).curve, second.attempt, world.search().trial_count) == ([0.5, 0.6], 2, 1)


def test_a_report_sent_twice_counts_once(world):
    world.submit()
    claim = world.start()
    world.report(claim, 1, 0.5)
    world.report(claim, 1, 0.5)
    assert (world.trial(1).curve, world.trial(1).seconds) == ([0.5], 1)


def test_a_paused_trial_is_resumed_by_one_worker_or_dropped(world):
    world.submit()
    kept, dropped = world.train(0.6), world.train(0.5)
    assert world.claim(OldTrial(kept, 1, 3), drop=[dropped])
    assert world.claim(OldTrial(kept, 1, 3)) is None
    assert world.claim(OldTrial(dropped, 1, 3)) is None
    assert (world.trial(dropped).state, world.trial(dropped).score) == ("stopped", 0.5)


def test_a_trial_that_diverges_never_wins(world):
    world.submit()
    world.train(0.6)
    diverged = world.train(0.9, state=TrialState.DIVERGED)
    assert (world.trial(diverged).score, world.search().best["number"]) == (None, 1)


def test_a_trial_that_keeps_crashing_fails_with_the_cause(world):
    world.submit()
    claim = world.start()
    for _ in range(jobs.MAX_CRASHES - 1):
        jobs.end(world.database, claim.job_id, JobFailure("Segmentation fault."))
        claim = world.claim(OldTrial(1, 0, 3))
    jobs.end(world.database, claim.job_id, JobFailure("Segmentation fault."))
    assert world.trial(1).state == "failed"
    assert "Segmentation fault" in world.trial(1).error


def test_a_search_whose_trials_all_fail_stops_early(world):
    world.submit(max_trials=100)
    while world.search().active:
        world.train(state=TrialState.FAILED)
    assert (world.search().state, world.search().trial_count) == ("failed", 5)
    assert "why" in world.search().error


def test_reaching_the_target_stops_every_trial(world):
    world.submit(target=0.9)
    paused, slow, quick = world.train(0.1), world.start(), world.start()
    assert world.report(quick, 1, 0.9) is Order.STOP
    assert world.report(slow, 1, 0.2) is Order.STOP
    assert world.start() is None
    for claim in (slow, quick):
        attempts.finish(world.database, claim)
    world.complete()
    assert (world.search().state, world.search().stop_reason, world.trial(paused).state) == (
        "completed",
        "target",
        "stopped",
    )


def test_time_counts_only_while_a_trial_runs(world):
    world.submit(max_minutes=10)
    world.train(0.5)
    used = world.search().seconds
    time.sleep(0.05)
    claim = world.start()
    assert world.search().seconds == used
    time.sleep(0.05)
    world.report(claim, 1, 0.5)
    assert world.search().seconds >= used + 0.045


def test_time_does_not_run_out_before_there_is_a_model(world):
    world.submit(max_minutes=1e-6)
    claim = world.start()
    time.sleep(0.01)
    assert attempts.report(world.database, claim, Report()) == (Order.CONTINUE, None)
    assert world.report(claim, 1, 0.5) is Order.STOP


def test_pause_and_resume(world):
    world.submit()
    rested, interrupted = world.train(0.5), world.start()
    searches.pause(world.database, "s")
    assert world.report(interrupted, 1, 0.5) is Order.PAUSE
    attempts.finish(world.database, interrupted)
    assert world.start() is None
    searches.resume(world.database, "s", POOL)
    assert [world.trial(number).state for number in (rested, interrupted.number)] == ["paused", "queued"]


def test_cancel_is_final_and_keeps_the_best(world):
    world.submit()
    claim = world.start()
    world.report(claim, 1, 0.5)
    with pytest.raises(ConflictError, match="in use"):
        searches.remove(world.database, "s")
    searches.cancel(world.database, "s")
    assert world.report(claim, 2, 0.9) is Order.REFUSED
    assert (world.trial(1).state, world.search().best["score"]) == ("cancelled", 0.5)
    with pytest.raises(ConflictError):
        searches.resume(world.database, "s", POOL)


def test_extending_reopens_a_finished_search(world):
    world.submit(max_trials=2)
    world.train(0.5), world.train(0.6)
    world.complete()
    with pytest.raises(InputError, match="new total"):
        searches.extend(world.database, "s", Extension(max_trials=1), POOL)
    searches.extend(world.database, "s", Extension(max_trials=3), POOL)
    assert (world.search().state, world.search().stop_reason) == ("running", None)
    assert world.start()
    assert world.start() is None


def test_a_finish_is_ignored_if_something_happened_since_the_policy_looked(world):
    world.submit()
    seen = world.search().turn
    world.train(0.5)
    chores.rest(world.database, "s", seen, StopReason.EXHAUSTED)
    assert world.search().stop_reason is None


def test_a_poll_sees_only_what_changed(world):
    world.submit()
    world.train(0.5)
    seen = world.search().revision
    world.train(0.6)
    with world.database.read() as session:
        assert [trial.number for trial in changed_trials(session, "s", after=seen)] == [2]


def test_only_the_best_few_and_the_resumable_keep_files(world):
    world.submit()
    paused = world.train(0.01)
    for score in (0.3, 0.9, 0.1, 0.8, 0.7):
        world.train(score, score, score)
    released = set(chores.release_files(world.database, "s"))
    assert released == {*(f"{number}-state" for number in range(2, 7)), "2-weights", "4-weights"}
    assert world.trial(paused).checkpoint_key


def test_an_idempotency_key_makes_one_search(world):
    with ThreadPoolExecutor(4) as pool:
        ids = set(pool.map(lambda n: world.submit(f"s{n}", idempotency_key="key").id, range(4)))
    assert len(ids) == 1
    with pytest.raises(ConflictError):
        world.submit("other", idempotency_key="key", request_hash="different")


def test_workers_go_by_priority_and_then_evenly(world):
    for _ in range(6):
        world.worker()
    world.submit("a"), world.submit("b"), world.submit("urgent", priority=1, parallel=2), world.submit("c", priority=-1)
    assert world.slots() == ["a", "a", "b", "b", "urgent", "urgent"]


def test_a_gpu_search_waits_for_a_gpu_and_blocks_nobody(world):
    world.worker()
    world.submit("gpu", require_gpu=True, priority=1), world.submit("cpu")
    assert world.slots() == ["cpu"]
    world.worker(gpu=True)
    assert world.slots() == ["cpu", "gpu"]


def test_a_long_trial_gives_way_to_a_starved_search(world):
    world.submit()
    claim = world.start()
    world.submit("short")
    world.slots(give_way_after=60)
    assert world.report(claim, 1, 0.5) is Order.CONTINUE
    world.slots(give_way_after=0)
    assert world.report(claim, 2, 0.5) is Order.PAUSE
    attempts.finish(world.database, claim)
    jobs.end(world.database, claim.job_id)
    assert (world.slots(), world.trial(1).state) == (["short"], "queued")


def test_a_name_moves_only_to_a_data_set_that_imported(world):
    def named():
        with world.database.read() as session:
            return datasets.find(session, "photos").id

    datasets.give_name(world.database, world.dataset.id, "photos")
    newer = datasets.register(world.database, "sha256:1", {}, "photos")
    datasets.give_name(world.database, newer.id, "photos")
    assert named() == world.dataset.id
    claimed = {dataset.id: dataset for dataset in datasets.claim_imports(world.database, 60, most=5)}
    assert datasets.claim_imports(world.database, 60, most=5) == []
    assert datasets.update_import(world.database, claimed[newer.id], 60, state=ImportState.READY)
    assert named() == newer.id
