"""`cnntune run` on one home: killed whole, and several at once."""

import json
import re
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from cnntune import Client
from tests.fleet.audit import after_epoch
from tests.fleet.nodes import Node
from tests.scripted import scripted_spec
from tests.servers import CNNTUNE, environment, eventually


@pytest.fixture
def run(tmp_path):
    nodes = []

    def start(spec):
        folder = tmp_path / f"run-{len(nodes)}"
        folder.mkdir()
        (folder / "spec.json").write_text(json.dumps(spec))
        command = [*CNNTUNE, "run", "spec.json", "--home", tmp_path / "home", "--out", "out", "--workers", "1"]
        # So long a lease would outlast the test, if the second run had to wait for it.
        nodes.append(Node(folder, command, environment(scripted=True, lease_seconds=600)))
        return nodes[-1]

    yield start
    for node in nodes:
        node.kill()


def result(node):
    assert node.process.wait(90) == 0, node.log.read_text()
    assert (node.folder / "out" / "best.keras").exists()
    return json.loads((node.folder / "out" / "search.json").read_text())


def kill_whole(node):
    family = [psutil.Process(node.process.pid), *psutil.Process(node.process.pid).children(recursive=True)]
    sockets = {word for each in family for word in each.cmdline() if word.endswith("/redis.sock")}
    for action in (psutil.Process.suspend, psutil.Process.kill):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                action(process)
    node.process.wait()
    for socket in sockets:
        shutil.rmtree(Path(socket.removeprefix("redis-server unixsocket:")).parent, ignore_errors=True)


def test_the_same_command_resumes_a_stack_that_was_killed_whole(run):
    spec = scripted_spec("epoch_seconds=0.3", epochs=4, max_trials=2)
    first = run(spec)
    url, search_id = eventually(lambda: re.search(r"(http://\S+)/#/searches/(\w+)", first.log.read_text())).groups()
    with Client(url, progress=False) as client:
        first_epoch = after_epoch(client.search(search_id)).epochs[0]
    kill_whole(first)

    search = result(run(spec))
    assert (search["id"], search["state"]) == (search_id, "completed")
    assert [[epoch["epoch"] for epoch in trial["epochs"]] for trial in search["trials"]] == [[1, 2, 3, 4]] * 2
    assert search["trials"][0]["epochs"][0] == first_epoch.model_dump(mode="json")
    assert len(search["trials"][0]["attempts"]) == 2


def test_runs_that_start_together_on_a_new_home_all_succeed(run):
    specs = [scripted_spec("one"), scripted_spec("other"), scripted_spec("one")]
    one, other, twin = map(result, [run(spec) for spec in specs])
    assert one["id"] == twin["id"] != other["id"]
    assert one["trial_states"] == other["trial_states"] == {"completed": 3}


def test_a_home_from_a_newer_version_is_refused_and_left_alone(run, tmp_path):
    (tmp_path / "home").mkdir()
    with closing(sqlite3.connect(tmp_path / "home" / "cnntune.db")) as database:
        database.executescript("CREATE TABLE alembic_version AS SELECT '9999' AS version_num")
        node = run(scripted_spec())
        assert node.process.wait(60) == 1
        assert "newer cnntune" in node.log.read_text()
        assert database.execute("SELECT name FROM sqlite_master").fetchall() == [("alembic_version",)]
