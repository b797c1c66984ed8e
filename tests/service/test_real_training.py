"""The whole path with TensorFlow: API, Redis, worker, SQL, and the files that come out."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.text.document import read_document
from tests.real_data import ROOT, real_data
from tests.servers import CNNTUNE, environment

PLAIN_KERAS = """
import sys
sys.modules["cnntune"] = None
import keras, numpy as np
model, data = keras.saving.load_model(sys.argv[1]), np.load(sys.argv[2])
print(np.mean(np.argmax(model.predict(data["x"], verbose=0), 1) == data["y"]))
"""


def small_net(**training):
    layers = [{"type": "Conv2D", "filters": 8, "kernel_size": 3, "activation": "relu"}]
    return {"dataset": "builtin:digits", "model": {"layers": layers}, "training": {"epochs": 2, **training}}


def test_from_photos_to_predictions_on_new_ones(tmp_path):
    def cnntune(*arguments):
        env = environment(home=tmp_path / "home")
        result = subprocess.run([*CNNTUNE, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        assert "tensorflow" not in result.stderr.lower().replace("loading tensorflow", "")
        return result.stdout

    for name in ("dandelion", "roses"):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for photo in sorted((real_data("flowers") / name).iterdir())[:80]:
            shutil.copy(photo, tmp_path / "photos" / name)
    spec = read_document((ROOT / "examples" / "photos.yaml").read_bytes())
    spec["dataset"]["image_size"] = 24
    # Long enough to overfit, so that the best epoch is not the last.
    spec["training"] = {"epochs": 25}
    spec["search"] |= {"max_trials": 2, "algorithm": "random", "max_parameters": 200_000}
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    assert "Best: trial" in cnntune("run", "spec.json", "--out", "out")

    search = json.loads((tmp_path / "out" / "search.json").read_text())
    assert (search["state"], search["classes"], len(search["trials"])) == ("completed", ["dandelion", "roses"], 2)
    assert search["best"]["epoch"] < 25
    packed = PackedSet.open(next(tmp_path.glob("home/store/packs/*")))
    held_out = packed.split(0.2, 0.1, 0).validation
    np.savez(tmp_path / "validation.npz", x=packed.x[held_out], y=packed.y[held_out])
    plain = [sys.executable, "-c", PLAIN_KERAS, "out/best.keras", "validation.npz"]
    accuracy = float(subprocess.run(plain, cwd=tmp_path, capture_output=True, check=True).stdout)
    assert accuracy == pytest.approx(search["best"]["score"], abs=1e-6)

    unseen = [photo for name in search["classes"] for photo in sorted((real_data("flowers") / name).iterdir())[100:140]]
    labels = [answer["label"] for answer in json.loads(cnntune("predict", "out", *unseen, "--json"))]
    # One answer for all would get 40 right, and swapped classes fewer.
    assert sum(label == photo.parent.name for label, photo in zip(labels, unseen, strict=True)) > 52
    cnntune("export", "out/best.keras", "saved")
    assert (tmp_path / "saved" / "saved_model.pb").exists()


def test_a_search_with_no_spec(real_client):
    status = real_client.submit({"dataset": "builtin:digits", "search": {"max_trials": 1}}).wait(200).status()
    assert status.test.interval[0] < status.test.score <= status.test.interval[1]
    assert status.test.score > 0.95
    assert np.sum(status.test.confusion_matrix) == status.test.samples == 180


def test_a_regression_with_no_spec_reaches_large_targets(real_client):
    x = np.random.default_rng(0).normal(size=(300, 4))
    prices = 300_000 + 50_000 * x[:, 0]
    search = real_client.submit({"search": {"max_trials": 1, "objective": "val_mae"}}, dataset=(x, prices)).wait(200)
    assert search.best.score < 15_000


def test_an_unchanged_kerastuner_builder(real_client):
    spec = read_document((ROOT / "examples" / "kerastuner" / "search.yaml").read_bytes())
    search = real_client.submit({**spec, "training": {"epochs": 3}, "search": {"max_trials": 2, "seed": 0}}).wait(200)
    assert search.best.score > 0.5
    assert set(search.best.params) <= {parameter.name for parameter in search.status().space.parameters}


def test_diverged_trials_never_win_and_leave_valid_json(real_client):
    spec = small_net(optimizer={"type": "SGD", "learning_rate": {"values": [0.1, 1e6]}})
    search = real_client.submit(spec).wait(200)
    states = {trial.params["optimizer.learning_rate"]: trial.state for trial in search.trials()}
    assert states == {0.1: "completed", 1e6: "diverged"}
    assert json.dumps(search.record(), allow_nan=False)


@pytest.mark.parametrize("algorithm", ["random", "bayesian", "hyperband"])
def test_a_seed_reproduces_a_search(real_client, algorithm):
    spec = small_net(epochs=3, optimizer={"learning_rate": {"min": 1e-4, "max": 1e-1, "log": True}})
    spec["search"] = {"algorithm": algorithm, "max_trials": 5, "seed": 0}
    first, second = ([(t.params, t.curve) for t in real_client.submit(spec).wait(200).trials()] for _ in range(2))
    assert len(first) == 5
    assert first == second
