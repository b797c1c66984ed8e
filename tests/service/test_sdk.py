import subprocess
import sys

import numpy as np
import psutil
import pytest
from PIL import Image

from cnntune import Client, InputError, SearchSpec, UnavailableError
from cnntune.client.uploads import Upload
from tests.scripted import scripted_spec
from tests.servers import environment, free_port


@pytest.fixture
def photos(tmp_path):
    random = np.random.default_rng(0)
    for index in range(24):
        path = tmp_path / "photos" / ("cat", "dog")[index % 2] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 255, (12, 12, 3), np.uint8)).save(path)
    return tmp_path / "photos"


def test_a_spec_file_finds_its_data_and_uploads_it_once(client, photos, monkeypatch):
    spec = photos.parent / "spec.yaml"
    spec.write_text("dataset: {source: photos, image_size: [6, 6]}\nmodel: {layers: []}")
    assert client.check(spec).shape == (6, 6, 3)
    (photos / "notes.yaml").write_text("changed")
    monkeypatch.setattr(Upload, "chunks", None)
    assert client.upload_dataset(photos).shape == (12, 12, 3)
    assert client.check({"dataset": "photos", "model": {"layers": []}}).classes == ["cat", "dog"]


def test_a_manifest_brings_its_files(client, photos):
    rows = [f"{path.relative_to(photos)},{path.stem[-1] > '4'}" for path in photos.glob("*/*.png")]
    (photos / "labels.csv").write_text("\n".join(["path,label", *rows]))
    (photos / "tax-return.png").write_text("private")
    assert "tax-return.png" not in Upload.of(photos / "labels.csv").files
    assert client.upload_dataset(photos / "labels.csv").classes == {"False": 14, "True": 10}


def test_a_spec_takes_no_name_away_and_may_override_stored_options(client, photos):
    stored = client.upload_dataset(photos, fit="crop", image_size=5)
    (photos / "cat" / "0.png").unlink()
    client.check({"dataset": photos, "model": {"layers": []}})
    assert client.dataset("photos").id == stored.id
    options = client.check({"dataset": {"source": "photos", "fit": "stretch"}, "model": {"layers": []}}).data.options
    assert (options.fit, options.image_size) == ("stretch", (5, 5))


def test_arrays_in_each_usual_form(client):
    x = np.random.default_rng(0).normal(size=(40, 5))
    labels = np.array(["a", "b"] * 20, object)
    assert client.upload_dataset((x, labels), name="arrays").classes == {"a": 20, "b": 20}
    assert client.upload_dataset(((x[:30], labels[:30]), (x[30:], labels[30:]))).samples == 40
    assert client.check({"model": {"layers": []}}, dataset=(x, x[:, 0])).spec["search"]["objective"] == "val_loss"


def test_a_search_starts_from_given_values_or_an_earlier_search(client):
    first = client.submit(SearchSpec(**scripted_spec(start_with=[{"units": 77}], parallel=1))).wait(60)
    assert first.trials()[0].params == {"units": 77}
    second = client.submit(scripted_spec(algorithm="auto", start_from=first.id, parallel=1)).wait(60)
    assert second.trials()[0].params == first.best.params


def test_results_in_every_form(client, tmp_path):
    search = client.submit(scripted_spec(max_trials=8)).wait(60)
    front = search.pareto_front("inference_ms")
    assert front[-1].number == search.best.number
    assert [trial.score for trial in front] == sorted({trial.score for trial in front})
    assert search.to_dataframe().loc[search.best.number, "units"] == search.best.params["units"]
    names = {file.name for file in search.download(tmp_path)}
    tables = {"samples.csv", "suspects.csv", "trials.csv"}
    assert names == tables | {"best.keras", "best.yaml", "handover.npz", "report.html", "search.json"}
    [again] = client.submit(search.best_spec()).wait(60).trials()
    assert (again.params, again.parameter_count) == ({}, search.best.parameter_count)


def test_trials_over_the_size_limit_use_no_budget(client):
    spec = scripted_spec(algorithm="auto", max_trials=10, max_parameters=130_000)
    sizes = [trial.parameter_count for trial in client.submit(spec).wait(60).trials()]
    assert len(sizes) == 10
    assert max(sizes) <= 130_000


def test_errors_say_what_to_do(client):
    with pytest.raises(InputError, match="no file or folder 'phtos'"):
        client.submit({"dataset": "phtos"})
    with pytest.raises(UnavailableError, match="cnntune serve"):
        Client(f"http://127.0.0.1:{free_port()}", retry_seconds=0).searches()


def test_a_private_stack_leaves_no_process_behind(monkeypatch):
    for name, value in environment(scripted=True).items():
        monkeypatch.setenv(name, value)
    before = set(psutil.Process().children(recursive=True))
    with Client.local(workers=1, progress=False) as client:
        assert client.submit(scripted_spec()).wait(60).state == "completed"
        own = set(psutil.Process().children()) - before
        started = [process for child in own for process in (child, *child.children(recursive=True))]
    assert len(started) >= 3
    assert not psutil.wait_procs(started, timeout=5)[1]


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("cnntune.cli.public", "tensorflow numpy sqlalchemy fastapi"),
        ("cnntune.cli.main", "tensorflow numpy sqlalchemy fastapi pydantic httpx"),
        ("cnntune.api.app", "tensorflow keras"),
    ],
)
def test_light_parts_stay_light(module, heavy):
    code = f"import sys, {module}; print(*set({heavy.split()}) & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-P", "-c", code], text=True).strip() == ""
