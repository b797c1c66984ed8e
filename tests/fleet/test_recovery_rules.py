"""Rules of recovery that would take too long, or too much luck, to meet on real processes."""

import numpy as np
import pytest

from cnntune.migrations.upgrade import upgrade
from cnntune.models import attempts, chores, datasets, jobs, recovery, scheduling, searches, workers
from cnntune.models.attempts import Claim, Report
from cnntune.models.database import Database
from cnntune.models.queries import search_row, trial_row
from cnntune.models.tables import JobRow, SearchRow, WorkerRow
from cnntune.runtime.store import FolderStore
from cnntune.spec.decisions import Estimate, Resume, Start
from cnntune.spec.wire.reports import Epoch
from cnntune.worker.jobs import checkpoints


@pytest.fixture
def database(tmp_path):
    database = Database(f"sqlite:///{tmp_path / 'test.db'}")
    upgrade(database)
    yield database
    database.close()


def submit(database, name):
    dataset = datasets.register(database, "builtin:digits", {}, "digits")
    same = dict.fromkeys(("id", "name", "request_hash"), name)
    row = SearchRow(**same, pool="pool", dataset_id=dataset.id, spec={}, space={}, classes=[], objective="val_accuracy")
    searches.submit(database, row)


def announce(database, worker_id):
    workers.announce(database, WorkerRow(id=worker_id, pool="pool", gpu=False, device="cpu", code=[]), 600)


def claim(database, resume=False):
    [(job_id, _)] = scheduling.refill(database, "pool")
    search_id = jobs.take(database, job_id, "worker", 600)
    if resume:
        trial = attempts.resume(database, job_id, Resume(1, 9), 0)
    else:
        trial = attempts.start(database, job_id, Start({}, 9), Estimate(9, 1, 1))
    return Claim(job_id, search_id, trial.number, trial.attempt)


def test_a_trial_that_takes_down_every_worker_fails_at_last(database):
    submit(database, "deadly")
    for attempt in range(recovery.MAX_SILENCES):
        claim(database, resume=attempt > 0)
        jobs.reset_pool(database, "pool")
    with database.read() as session:
        trial = trial_row(session, "deadly", 1)
    assert trial.state == "failed"
    assert "went silent" in trial.error


def test_a_job_whose_worker_is_gone_does_not_hide_that_its_search_is_starved(database):
    submit(database, "long")
    announce(database, "worker")
    held = claim(database)
    announce(database, "doomed")
    submit(database, "short")
    assert scheduling.refill(database, "pool")
    workers.retire(database, "doomed")
    scheduling.refill(database, "pool", give_way_after=0)
    with database.read() as session:
        assert session.get(JobRow, held.job_id).give_way


def test_a_late_export_does_not_replace_the_winners(database):
    def best_after(epoch):
        news = Epoch(epoch=epoch, finished_at=0, seconds=1, metrics={"val_accuracy": epoch / 10})
        attempts.report(database, held, Report([news], "state", "weights"))
        with database.read() as session:
            return search_row(session, "search").best

    submit(database, "search")
    held = claim(database)
    early, winner = best_after(1), best_after(2)
    assert chores.set_model(database, "search", winner, "winner.keras", {"score": 1})
    assert not chores.set_model(database, "search", early, "early.keras", None)
    assert not chores.set_model(database, "search", winner, "winner.keras", None)


def test_no_damage_to_a_checkpoint_goes_unnoticed(tmp_path):
    store, weights = FolderStore(tmp_path), np.arange(8.0)
    checkpoints.save(store, "file", {"weights": weights})
    whole, refused = (tmp_path / "file").read_bytes(), 0
    for place in range(len(whole)):
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 0x41]) + whole[place + 1 :]):
            (tmp_path / "file").write_bytes(damaged)
            try:
                assert list(checkpoints.load(store, "file")["weights"]) == list(weights)
            except checkpoints.UnreadableCheckpointError:
                refused += 1
    assert refused > len(whole)
