"""Workers that die, freeze and are told to stop."""

import re
import signal
import time

from tests.fleet.audit import after_epoch, finishes_whole
from tests.scripted import scripted_spec
from tests.servers import eventually


def first_epochs(search):
    """Where each attempt that ended in good order began."""
    return [int(epoch) for epoch in re.findall(r"Attempt \d+: epochs (\d+)", search.trial(1).log)]


def test_a_killed_workers_trial_resumes_elsewhere_from_its_checkpoint(fleet, client):
    search = client.submit(scripted_spec("epoch_seconds=0.3", epochs=5, max_trials=1))
    before = after_epoch(search)
    fleet.worker(before.attempts[0].worker).kill()
    finishes_whole(search)
    trial = search.trial(1)
    assert len({attempt.worker for attempt in trial.attempts}) == 2
    assert trial.epochs[0] == before.epochs[0]
    assert first_epochs(search)[-1] > 1
    assert "went silent" in trial.log


def test_a_frozen_worker_has_its_late_writes_refused_and_carries_on(fleet, client):
    search = client.submit(scripted_spec("epoch_seconds=0.3", epochs=5, max_trials=1))
    frozen = fleet.worker(after_epoch(search).attempts[0].worker)
    frozen.send(signal.SIGSTOP)
    finishes_whole(search)
    result, folder = search.trial(1), fleet.store / "searches" / search.id
    files = set(folder.iterdir())

    frozen.send(signal.SIGCONT)
    fleet.await_idle(client)
    following = client.submit(scripted_spec("epoch_seconds=0.15", max_trials=6))
    finishes_whole(following)
    assert frozen.worker_id in {trial.attempts[0].worker for trial in following.trials()}
    assert search.trial(1) == result
    assert set(folder.iterdir()) == files


def test_sigterm_finishes_the_epoch_and_hands_the_trial_back(fleet, client):
    search = client.submit(scripted_spec("epoch_seconds=1.2", epochs=2, max_trials=1))
    [trial] = eventually(lambda: [trial for trial in search.trials() if trial.attempts])
    worker = fleet.worker(trial.attempts[0].worker)
    worker.send(signal.SIGTERM)
    assert worker.process.wait(30) == 0
    assert trial.attempts[0].worker not in {each.id for each in client.workers()}
    finishes_whole(search)
    assert first_epochs(search) == [1, 2]


def test_a_search_that_requires_a_gpu_says_so_and_waits_for_one(fleet, client):
    search = client.submit(scripted_spec(require_gpu=True))
    finishes_whole(client.submit(scripted_spec()))
    assert search.state == "queued"
    assert "requires a GPU" in search.status().waiting_for

    with_gpu = fleet.add_worker("--gpu", "0")
    finishes_whole(search)
    assert {attempt.worker for trial in search.trials() for attempt in trial.attempts} == {with_gpu.worker_id}


def test_deleting_frees_files_even_those_a_worker_is_still_writing(fleet, client):
    search = client.submit(scripted_spec("epoch_seconds=0.02", epochs=1000))
    after_epoch(search)
    folder = fleet.store / "searches" / search.id
    assert list(folder.iterdir())
    search.cancel()
    search.delete()
    time.sleep(1)
    fleet.await_idle(client)
    eventually(lambda: not folder.exists(), 5)
