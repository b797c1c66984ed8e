"""Budgets and steering through the SDK, on Redis and on the fallback alike."""

import os
import zipfile

import pytest

from cnntune import Client, ConflictError, SearchFailedError, WaitTimeoutError
from tests.scripted import scripted_spec
from tests.servers import Server, cancel_searches, environment, eventually


@pytest.fixture(scope="module")
def server_without_redis(tmp_path_factory):
    env = environment(scripted=True, give_way_seconds=0.5) | {"PATH": os.devnull}
    with Server(tmp_path_factory.mktemp("fallback"), "--workers", "2", env=env) as server:
        yield server


@pytest.fixture(params=["redis", "database"])
def client(request):
    server = request.getfixturevalue("scripted_server" if request.param == "redis" else "server_without_redis")
    with Client(server.url, progress=False) as client:
        assert client.health().queue == request.param
        yield client
        cancel_searches(client)


def exported_score(search, folder):
    return float(zipfile.ZipFile(search.download_model(folder / "best.keras")).read("score"))


def running_with_an_epoch(search):
    return [trial for trial in search.trials() if trial.state == "running" and trial.curve]


def test_the_fallback_says_so_in_one_line(server_without_redis):
    assert server_without_redis.log.read_text().count("take their jobs from the database") == 1


def test_a_search_is_extended_with_new_trials(client, tmp_path):
    search = client.submit(scripted_spec(algorithm="auto", max_trials=5)).wait(60)
    first = [trial.params for trial in search.trials()]
    assert (len(first), search.status().stop_reason) == (5, "max_trials")
    search.extend(max_trials=10)
    trials = search.wait(60).trials()
    assert [trial.params for trial in trials[:5]] == first
    assert len({trial.params["units"] for trial in trials}) == 10
    assert exported_score(search, tmp_path) == search.best.score == max(trial.score for trial in trials)


@pytest.mark.parametrize(
    ("options", "reason"),
    [({"max_minutes": 0.01}, "max_minutes"), ({"target": 0.8}, "target"), ({"units": 3}, "exhausted")],
)
def test_each_budget_ends_a_search(client, options, reason):
    status = client.submit(scripted_spec("epoch_seconds=0.05", max_trials=500, **options)).wait(60).status()
    assert (status.state, status.stop_reason) == ("completed", reason)
    assert status.trial_count < 100
    assert not any(state.pending for state in status.trial_states)


def test_more_time_goes_on_with_the_trial_that_was_cut_short(client):
    search = client.submit(scripted_spec("epoch_seconds=0.05", epochs=40, units=1, max_minutes=0.005)).wait(60)
    assert search.trials()[0].state == "stopped"
    search.extend(max_minutes=1)
    [trial] = search.wait(60).trials()
    assert (trial.state, len(trial.epochs)) == ("completed", 40)


def test_a_paused_search_loses_nothing_and_gives_its_best_so_far(client, tmp_path):
    search = client.submit(scripted_spec("epoch_seconds=0.1", epochs=15, max_trials=1))
    eventually(lambda: running_with_an_epoch(search))
    search.pause()
    [paused] = search.wait(60).trials()
    assert paused.state == "paused"
    assert exported_score(search, tmp_path) == paused.score
    search.resume()
    [trial] = search.wait(60).trials()
    assert (trial.epochs[: len(paused.epochs)], len(trial.epochs), len(trial.attempts)) == (paused.epochs, 15, 2)


def test_one_trial_is_stopped_and_then_the_search_cancelled(client, tmp_path):
    search = client.submit(scripted_spec("epoch_seconds=0.1", epochs=10_000, parallel=1))
    eventually(lambda: running_with_an_epoch(search))
    with pytest.raises(WaitTimeoutError):
        search.wait(timeout=0)
    search.stop_trial(1)
    eventually(lambda: [trial.number for trial in running_with_an_epoch(search)] == [2])
    search.cancel()
    assert [trial.state for trial in search.wait(60).trials()] == ["stopped", "cancelled"]
    assert exported_score(search, tmp_path) == search.best.score
    with pytest.raises(ConflictError):
        search.resume()


def test_a_short_search_is_not_stuck_behind_a_long_one(client):
    long = client.submit(scripted_spec("epoch_seconds=0.1", epochs=10_000))
    eventually(lambda: len(running_with_an_epoch(long)) == 2)
    assert client.submit(scripted_spec(max_trials=1)).wait(60).state == "completed"
    assert long.state == "running"


def test_one_bad_trial_does_not_end_the_search(client):
    search = client.submit(scripted_spec("fault=error fault_units=11", units=3)).wait(60)
    [failed] = [trial for trial in search.trials() if trial.state == "failed"]
    assert search.state == "completed"
    assert "Traceback" in search.trial(failed.number).log


def test_a_search_with_no_score_fails_with_the_cause(client):
    with pytest.raises(SearchFailedError, match="diverged"):
        client.submit(scripted_spec("fault=diverge")).wait(60)
