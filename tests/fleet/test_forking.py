"""Local trainers that are forked from one loaded process."""

import psutil
import pytest

from cnntune import Client
from tests.scripted import scripted_spec
from tests.servers import Server, environment, eventually


def forked(server):
    """The fork server, and then its trainers."""
    family = psutil.Process(server.process.pid).children(recursive=True)
    return [each for each in family if each.status() != "zombie" and "fork_server" in " ".join(each.cmdline())]


@pytest.mark.slow
def test_a_crash_is_named_and_trainers_outlast_their_fork_server(tmp_path):
    with (
        Server(tmp_path, "--workers", "2", env=environment(scripted=True)) as server,
        Client(server.url, progress=False) as client,
    ):
        search = client.submit(scripted_spec("fault=crash fault_units=11")).wait(60)
        assert "SIGSEGV" in search.trial(1).error
        assert "about to crash" in search.trial(1).log
        eventually(lambda: len(forked(server)) == 3)

        first, *trainers = forked(server)
        first.terminate()
        assert psutil.wait_procs([first], timeout=0.5)[1] == [first]
        first.kill()
        search = client.submit(scripted_spec("epoch_seconds=0.2")).wait(60)
        assert [trial.state for trial in search.trials()] == ["completed"] * 3
        assert not psutil.wait_procs(trainers, timeout=10)[1]


def test_tensorflow_loads_without_the_threads_that_would_forbid_a_fork(real_server, real_client):
    eventually(lambda: any(worker.device for worker in real_client.workers()))
    assert len(forked(real_server)) == 2
