"""Trainers that crash, hang, grow and run out of memory or disk."""

import resource
import sys
from contextlib import contextmanager

import pytest

from cnntune.spec.errors import SearchFailedError
from tests.fleet.audit import after_epoch, finishes_whole
from tests.scripted import scripted_spec
from tests.servers import eventually


@contextmanager
def limited(fleet, kind, limit_of):
    """Lowers one resource limit of every trainer, to what `limit_of` gives for it."""
    trainers = [worker.trainer for worker in fleet.workers]
    before = trainers[0].rlimit(kind)
    for trainer in trainers:
        trainer.rlimit(kind, (limit_of(trainer), before[1]))
    try:
        yield
    finally:
        for trainer in trainers:
            trainer.rlimit(kind, before)


@pytest.mark.parametrize(("fault", "cause"), [("crash", "killed by SIGSEGV"), ("hang", "made no progress")])
def test_a_trial_outlives_its_trainer(client, tmp_path, fault, cause):
    script = f"epoch_seconds=0.2 fault={fault} fault_epoch=3 fault_once={tmp_path / 'struck'}"
    search = client.submit(scripted_spec(script, max_trials=1))
    finishes_whole(search)
    trial = search.trial(1)
    assert len(trial.attempts) == 2
    assert cause in trial.log
    assert "_maybe_fail" in trial.log
    assert (fault == "hang") == ("Stack (most recent call first)" in trial.log)


def test_a_trial_that_always_kills_its_trainer_fails_with_the_cause(client):
    search = client.submit(scripted_spec("fault=crash fault_units=11")).wait(60)
    deadly = search.trial(1)
    assert (deadly.state, len(deadly.attempts)) == ("failed", 3)
    assert "SIGSEGV" in deadly.error
    assert search.status().trial_states == {"failed": 1, "completed": 2}


def test_a_search_whose_every_trial_fails_stops_early_and_says_why(client):
    search = client.submit(scripted_spec("fault=error", max_trials=500))
    with pytest.raises(SearchFailedError, match="ValueError: error"):
        search.wait(60)
    assert search.status().trial_count < 10
    assert "Traceback" in search.trial(1).log


def test_a_trainer_that_has_grown_is_replaced_between_trials(fleet, client):
    trainers = {worker.worker_id: worker.trainer for worker in fleet.workers}
    search = client.submit(scripted_spec("fault=grow fault_units=11"))
    finishes_whole(search)
    grown = trainers.pop(search.trial(1).attempts[0].worker)
    eventually(lambda: not grown.is_running())
    assert [trainer.is_running() for trainer in trainers.values()] == [True]
    assert [len(trial.attempts) for trial in search.trials()] == [1, 1, 1]


def test_a_trial_over_a_memory_limit_ends_and_the_next_one_runs(fleet, client):
    with limited(fleet, resource.RLIMIT_AS, lambda trainer: trainer.memory_info().vms + (150 << 20)):
        search = client.submit(scripted_spec("fault=grow fault_units=11")).wait(60)
    assert [trial.state for trial in search.trials()] == ["out_of_memory", "completed", "completed"]


def test_each_kill_for_memory_is_passed_to_the_next_attempt(fleet, client):
    fleet.add_worker("--gpu", "0", command=[sys.executable, "-P", "-m", "tests.fleet.tallying_worker"])
    search = client.submit(scripted_spec("fault=memory_kill", max_trials=1, require_gpu=True))
    finishes_whole(search)
    assert search.trial(1).log.count("too much memory") == 2


def test_a_store_that_refuses_files_pauses_the_search_and_loses_nothing(fleet, client):
    search = client.submit(scripted_spec("epoch_seconds=0.15 state_kb=500", epochs=8, max_trials=2))
    first_epoch = after_epoch(search).epochs[0]
    with limited(fleet, resource.RLIMIT_FSIZE, lambda _: 100_000), pytest.raises(SearchFailedError, match="Free some"):
        search.wait(60)
    assert search.state == "paused"
    assert not list((fleet.store / "scratch").glob("*.npz"))
    search.resume()
    finishes_whole(search)
    assert search.trial(1).epochs[0] == first_epoch


def test_a_torn_checkpoint_starts_its_trial_again(fleet, client):
    search = client.submit(scripted_spec("epoch_seconds=0.3", epochs=6, max_trials=1))
    after_epoch(search)
    search.pause()
    assert search.wait(60).trial(1).state == "paused"
    [checkpoint] = (fleet.store / "searches" / search.id).glob("*-state.npz")
    checkpoint.write_bytes(checkpoint.read_bytes()[:-100])
    search.resume()
    finishes_whole(search)
    assert "starts again from its first epoch" in search.trial(1).log
