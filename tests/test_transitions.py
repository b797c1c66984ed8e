"""Every state transition, on SQLite and on PostgreSQL alike."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import delete, text

from cnntune import ConflictError, InputError, SetupError
from cnntune.migrations.upgrade import upgrade
from cnntune.models import (
    attempts,
    chores,
    dataset_names,
    datasets,
    files,
    jobs,
    obstacles,
    recovery,
    scheduling,
    searches,
    workers,
)
from cnntune.models.attempts import Order, Report
from cnntune.models.database import SCHEMA_REVISION, Database
from cnntune.models.queries import changed_trials
from cnntune.models.recovery import JobFailure
from cnntune.models.tables import Base, WorkerRow
from cnntune.spec.decisions import Resume
from cnntune.spec.states import ImportState, StopReason, TrialState
from cnntune.spec.wire.payloads import Extension
from tests.counting import round_trips
from tests.world import POOL, World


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
    assert (world.search().state, world.search().best.epoch) == ("running", 2)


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
    second = world.resume(1, epochs_seen=1)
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
    assert world.resume(kept, 1, drop=[dropped])
    assert world.resume(kept, 1) is None
    assert world.resume(dropped, 1) is None
    assert (world.trial(dropped).state, world.trial(dropped).score) == ("stopped", 0.5)


def test_a_trial_that_diverges_never_wins(world):
    world.submit()
    world.train(0.6)
    diverged = world.train(0.9, state=TrialState.DIVERGED)
    assert (world.trial(diverged).score, world.search().best.number) == (None, 1)


def test_a_trial_that_keeps_crashing_fails_with_the_cause(world):
    world.submit()
    claim = world.start()
    for _ in range(recovery.MAX_CRASHES - 1):
        jobs.end(world.database, claim.job_id, JobFailure("Segmentation fault."))
        claim = world.resume(1, 0)
    jobs.end(world.database, claim.job_id, JobFailure("Segmentation fault."))
    assert world.trial(1).state == "failed"
    assert "Segmentation fault" in world.trial(1).error


def test_a_search_whose_trials_all_fail_stops_early(world):
    world.submit(max_trials=100)
    while world.search().active:
        world.train(state=TrialState.FAILED)
    assert (world.search().state, world.search().trial_count) == ("failed", 5)
    assert "why" in world.search().error


@pytest.mark.parametrize("sound", [True, False])
def test_quick_failures_wait_for_the_verdict_of_a_trial_under_way(world, sound):
    world.submit(max_trials=100)
    slow = world.start()
    for _ in range(5):
        world.train(state=TrialState.FAILED)
    assert (world.search().state, world.slots()) == ("running", [])
    if sound:
        world.report(slow, 1, 0.5)
        assert world.slots()
        assert world.start()
    else:
        assert world.start() is None
        attempts.finish(world.database, slow, TrialState.FAILED, "late")
        assert world.search().state == "failed"


def test_stored_errors_and_logs_are_plain_text(world):
    coloured = "In \x1b[1mConv2D.call()\x1b[0m:\n\t\x1b]8;;http://x\x1b\\größe\x1b]8;;\x07\0 [1m] \x1b[3"
    world.submit()
    attempts.finish(world.database, world.start(), TrialState.FAILED, coloured, coloured)
    jobs.end(world.database, world.job(), JobFailure(coloured, kind="fatal"))
    texts = world.trial(1).error, world.trial(1).log, world.search().error
    assert {text.strip() for text in texts} == {"In Conv2D.call():\n\tgröße [1m]"}


def test_a_stopped_trial_says_who_stopped_it(world):
    world.submit(target=0.9)
    by_user, by_policy, by_budget = world.train(0.1), world.train(0.2), world.train(0.3)
    searches.stop_trial(world.database, "s", by_user)
    leader = world.resume(world.train(0.4), 1, drop=[by_policy])
    world.report(leader, 2, 0.95)
    attempts.finish(world.database, leader)
    numbers = by_user, by_policy, by_budget, leader.number
    assert [world.trial(number).stopped_by for number in numbers] == ["user", "policy", "budget", "budget"]
    searches.extend(world.database, "s", Extension(max_trials=9), POOL)
    assert [world.trial(number).state for number in numbers] == ["stopped", "stopped", "paused", "queued"]
    assert world.trial(by_budget).stopped_by is None


def test_a_stored_trial_that_had_only_a_glance_goes_on_to_its_first_epoch(world):
    world.submit()
    glanced = world.start(until=0)
    attempts.report(world.database, glanced, Report(profile={"glance": {"score": 0.5, "seconds": 1}}))
    attempts.finish(world.database, glanced)
    assert world.claim(attempts.resume, Resume(glanced.number, 0), 0, ())
    assert world.trial(glanced.number).until_epoch == 1


def test_a_trial_that_cannot_be_resumed_gets_its_full_length_and_never_gives_way(world):
    world.submit()
    claim = world.start(until=1, resumable=False)
    world.submit("short")
    world.slots(give_way_after=0)
    assert world.report(claim, 1, 0.5) is Order.CONTINUE
    assert world.trial(1).until_epoch == 3


def test_a_worker_that_lacks_the_code_gets_the_other_searches(world):
    world.submit(priority=1)
    world.submit("other", max_trials=1)
    busy, lacking = world.start(), world.start()
    jobs.end(world.database, lacking.job_id, JobFailure("No net.py.", blameless=True, kind="code"))
    [barred] = obstacles.barred(world.search(), 0)
    assert (world.search().state, world.trial(2).state, world.slots()) == ("running", "queued", ["other"])

    attempts.finish(world.database, busy, TrialState.DIVERGED)
    jobs.end(world.database, busy.job_id)
    [(job, _)] = scheduling.refill(world.database, POOL)
    assert jobs.take(world.database, job, barred, 60) is None
    assert world.slots() == ["other", "s"]


def test_the_time_budget_frees_a_job_that_is_still_deciding_but_not_the_export(world):
    world.submit(max_minutes=1e-6)
    deciding, exporting, claim = world.job(), world.job(), world.start()
    assert jobs.renew(world.database, deciding, 60)
    time.sleep(0.01)
    world.report(claim, 1, 0.5)
    assert chores.begin(world.database, exporting)
    assert [jobs.renew(world.database, job, 60) for job in (deciding, exporting)] == [False, True]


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
    assert (world.trial(1).state, world.search().best.score) == ("cancelled", 0.5)
    with pytest.raises(ConflictError):
        searches.resume(world.database, "s", POOL)


def test_extending_reopens_a_finished_search(world):
    world.submit(max_trials=2)
    world.train(0.5)
    world.train(0.6)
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
    released = set(files.release(world.database, "s"))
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
    world.submit("a")
    world.submit("b")
    world.submit("urgent", priority=1, parallel=2)
    world.submit("c", priority=-1)
    assert world.slots() == ["a", "a", "b", "b", "urgent", "urgent"]


def test_a_gpu_search_waits_for_a_gpu_and_blocks_nobody(world):
    world.worker()
    world.submit("gpu", require_gpu=True, priority=1)
    world.submit("cpu")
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
            return dataset_names.find(session, "photos").id

    dataset_names.give(world.database, world.dataset.id, "photos")
    newer = datasets.register(world.database, "sha256:1", {}, "photos")
    dataset_names.give(world.database, newer.id, "photos")
    assert named() == world.dataset.id
    claimed = {dataset.id: dataset for dataset in datasets.claim_imports(world.database, 60, most=5)}
    assert datasets.claim_imports(world.database, 60, most=5) == []
    assert datasets.update_import(world.database, claimed[newer.id], 60, state=ImportState.READY)
    assert named() == newer.id


def test_a_heartbeat_renews_all_but_the_workers_start(world):
    def announce(device, lease_seconds):
        row = WorkerRow(id="w", pool=POOL, gpu=bool(device), device=device, code=[device] if device else [])
        is_new = workers.announce(world.database, row, lease_seconds)
        with world.database.read() as session:
            return is_new, session.get(WorkerRow, "w")

    (is_new, first), (is_new_again, second) = announce(None, 10), announce("gpu", 60)
    assert (is_new, is_new_again) == (True, False)
    assert (second.gpu, second.device, second.code, second.started_at) == (True, "gpu", ["gpu"], first.started_at)
    assert second.seen_at >= first.seen_at
    assert second.lease_until - second.seen_at == pytest.approx(60, abs=1)
    with world.database.read() as session:
        assert [workers.count_alive(session, POOL, second.seen_at + later) for later in (30, 90)] == [1, 0]


def test_what_every_worker_repeats_takes_few_statements(world):
    """A large pool makes these by the hundred each second, and most hold their search's lock."""

    def statements(action, *arguments):
        with round_trips(world.database) as trips:
            action(world.database, *arguments)
        return len(trips) - trips.count("ping")

    world.submit()
    claim = world.start()
    worker = WorkerRow(id=world.worker(), pool=POOL, gpu=False, device="cpu", code=[])
    assert statements(workers.announce, worker, 60) == 1
    assert statements(jobs.renew, claim.job_id, 60) <= 4
    assert statements(attempts.report, claim, Report(progress={"step": 1})) <= 4
    assert statements(attempts.finish, claim) <= 5
    assert statements(jobs.end, claim.job_id) <= 4
