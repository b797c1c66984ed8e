"""The command line, with the scripted trainer."""

import csv
import json
import signal
import subprocess
from collections import Counter

import psutil
import pytest
from typer.testing import CliRunner

from cnntune.cli.main import app
from tests.dataset.files import write_classes
from tests.scripted import scripted_spec
from tests.servers import CNNTUNE, environment


@pytest.fixture
def cnntune(tmp_path):
    def run(*arguments, background=False):
        options = {"cwd": tmp_path, "env": environment(scripted=True, home=tmp_path / "home"), "text": True}
        if background:
            return subprocess.Popen([*CNNTUNE, *arguments], stderr=subprocess.PIPE, **options)
        return subprocess.run([*CNNTUNE, *arguments], capture_output=True, **options)

    return run


def test_run_resumes_then_shows_then_starts_afresh(cnntune, tmp_path):
    def record():
        return json.loads((tmp_path / "cnntune-out" / "search.json").read_text())

    (tmp_path / "spec.json").write_text(json.dumps(scripted_spec("epoch_seconds=0.2", parallel=1)))
    with cnntune("run", "spec.json", background=True) as first:
        next(line for line in first.stderr if "trial 1 completed" in line)
        started = psutil.Process(first.pid).children(recursive=True)
        first.send_signal(signal.SIGINT)
        assert "same command to resume" in first.stderr.read()
    assert first.returncode == 130
    assert not psutil.wait_procs(started, timeout=5)[1]

    resumed = cnntune("run", "spec.json")
    assert (resumed.returncode, "Resuming" in resumed.stderr, "Best: trial" in resumed.stdout) == (0, True, True)
    finished = record()
    assert [len(trial["epochs"]) for trial in finished["trials"]] == [3, 3, 3]
    assert "already run" in cnntune("run", "spec.json").stderr
    assert record() == finished
    cnntune("run", "spec.json", "--fresh")
    assert record()["id"] != finished["id"]


@pytest.mark.parametrize(
    ("arguments", "spec", "status", "message"),
    [
        (["run", "spec.yaml"], "dataset: builtin:digits\nserach: {}", 2, "Did you mean search"),
        (["run", "missing.yaml"], "", 2, "missing.yaml cannot be read"),
        (["run", "builtin:digits", "--out", "spec.yaml/out"], "", 2, "--out"),
        (["check", "spec.yaml"], "dataset: ./nowhere", 2, "no file or folder './nowhere'"),
        (["predict", "spec.yaml", "spec.yaml"], "", 2, "not a model from cnntune"),
        (["run", "spec.yaml"], json.dumps(scripted_spec("fault=error")), 1, "ValueError"),
    ],
    ids=["key", "spec", "out", "data", "model", "trials"],
)
def test_failures_have_a_status_and_no_traceback(cnntune, tmp_path, arguments, spec, status, message):
    (tmp_path / "spec.yaml").write_text(spec)
    result = cnntune(*arguments)
    assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (status, True, False)


def test_run_takes_a_number_of_trials(cnntune, tmp_path):
    (tmp_path / "spec.json").write_text(json.dumps(scripted_spec(max_trials=9)))
    assert cnntune("run", "spec.json", "--trials", "2").returncode == 0
    assert len(json.loads((tmp_path / "cnntune-out" / "search.json").read_text())["trials"]) == 2


def test_init_writes_a_spec_that_check_accepts(cnntune):
    assert cnntune("init", "builtin:digits", "--template", "residual").returncode == 0
    checked = cnntune("check", "cnntune.yaml").stdout
    assert all(part in checked for part in ("Input 8x8x1, 10 classes", "learning_rate", "A model of median size"))
    assert "exists" in cnntune("init", "builtin:digits").stderr


def test_inspect(cnntune):
    report = json.loads(cnntune("inspect", "builtin:digits", "--json").stdout)
    assert (report["samples"], report["shape"], report["classes"]["3"], report["skipped"]) == (1797, [8, 8, 1], 183, [])


def test_inspect_lists_the_split_that_a_search_gets_and_prints_in_any_locale(cnntune, client, tmp_path, monkeypatch):
    write_classes(tmp_path / "photos", ("Käse", "=1+1"), each=10)
    search = client.submit(scripted_spec(max_trials=1), dataset=tmp_path / "photos")
    listed = cnntune("inspect", "photos", "--csv").stdout
    assert listed == search.download_samples(tmp_path / "samples.csv").read_text()
    rows = list(csv.DictReader(listed.splitlines()))
    assert Counter(row["side"] for row in rows) == {"train": 14, "val": 4, "test": 2}
    assert {row["label"] for row in rows} == {"Käse", "'=1+1"}

    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "Käse" in json.loads(cnntune("inspect", "photos", "--json").stdout)["classes"]
    assert [cnntune("inspect", "photos", *form).returncode for form in ([], ["--csv"])] == [0, 0]


def test_commands_against_a_server(client, tmp_path):
    def remote(*arguments):
        result = CliRunner().invoke(app, [*map(str, arguments), "--url", client.url], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    spec = tmp_path / "spec.json"
    spec.write_text(json.dumps(scripted_spec("[bold]name epoch_seconds=0.2", epochs=5)))
    search = remote("submit", spec).strip()
    assert remote("pause", search).strip() == "paused"
    assert remote("resume", search).strip() in ("queued", "running")
    assert "Best: trial" in remote("watch", search)
    assert "[bold]name" in remote("list")
    assert "dense_1" in remote("show", search, 1)
    assert "units" in remote("show", search, "--pareto", "flops")
    assert "max_trials: 1" in remote("show", "[bold]name epoch_seconds=0.2", "--best-spec")
    assert json.loads(remote("extend", search, "--trials", 50, "--json"))["max_trials"] == 50
    assert remote("cancel", search).strip() == "cancelled"
    assert str(tmp_path / "best.keras") in remote("download", search, "--out", tmp_path)
    assert len(json.loads(remote("workers", "--json"))) == 2
    assert "1,797 samples" in remote("datasets", "upload", "builtin:digits", "--name", "mine")
    assert "mine" in remote("datasets", "list")
    remote("delete", search)
    assert search not in remote("list", "--json")
