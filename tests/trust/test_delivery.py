"""From a search's trials to what it delivers, through the service."""

import csv
import json
import subprocess
import zipfile

import numpy as np
import pytest
from PIL import Image

from cnntune import InputError
from cnntune.client.leaderboard import leaderboard
from cnntune.migrations.upgrade import upgrade
from cnntune.models.attempts import Order
from cnntune.models.database import Database
from cnntune.worker.jobs.delivery.origins import origins
from tests.scripted import scripted_spec
from tests.servers import CNNTUNE, environment
from tests.spec.plans import plan_of
from tests.world import World

NET = [
    {"type": "Conv2D", "filters": {"values": [4, 6, 8]}, "kernel_size": 3, "activation": "relu"},
    {"type": "Flatten"},
]


@pytest.fixture
def world(tmp_path):
    upgrade(database := Database(f"sqlite:///{tmp_path / 'db'}"))
    yield World(database)
    database.close()


def test_ties_and_near_ties_go_to_the_lower_validation_loss(world):
    world.submit(samples=200)
    winners = []
    for score, loss in ((0.9, 0.5), (0.9, 0.4), (0.895, 0.3), (0.89, 0.1), (0.905, 0.45)):
        world.report(claim := world.start(), 1, score, loss)
        winners.append(world.search().best.number)
    assert winners == [1, 2, 3, 3, 2]
    world.report(claim, 2, 0.905, 0.2)
    assert (world.search().best.number, world.search().best.epoch) == (5, 2)


@pytest.mark.parametrize(
    ("prefers", "samples", "target", "lead", "number"),
    [
        (True, 500, None, 0.004, 1),
        (True, 500, None, 0.012, 2),
        (True, 50_000, None, 0.004, 2),
        (True, 500, 0.902, 0.004, 2),
        (False, 500, None, 0.004, 2),
    ],
)
def test_a_larger_model_has_to_earn_its_size(world, prefers, samples, target, lead, number):
    world.submit(samples=samples, target=target, spec={"search": {"prefer_cheaper": prefers}})
    world.report(world.start(size=3_000_000), 1, 0.9, 0.4)
    world.report(world.start(size=30_000_000), 1, 0.9 + lead, 0.3)
    assert world.search().best.number == number
    with world.database.read() as session:
        told = list(origins(session, world.search(), plan_of([]), world.trial(number)))
    assert ["Trial 2 scored 0.904" in sentence for sentence in told] == [True] * (number == 1)


def test_time_is_kept_for_the_refit_of_a_trial_that_could_win(world):
    world.submit(samples=200, max_minutes=1)
    assert world.report(world.start(), 1, 0.9, reserve=10) is Order.CONTINUE
    assert world.report(world.start(), 1, 0.2, reserve=70) is Order.CONTINUE
    assert world.report(world.start(), 1, 0.89, reserve=70) is Order.STOP


def models_in(search, path):
    return json.loads(zipfile.ZipFile(search.download_model(path)).read("models"))


@pytest.mark.slow
def test_folds_give_a_mean_with_its_spread_and_a_refit(client, scripted_server, tmp_path):
    spec = scripted_spec(max_trials=4) | {"dataset": {"source": "builtin:digits", "folds": 3}}
    search = client.submit(spec).wait(60)
    status = search.status()
    assert [trial.spread for trial in search.trials()] == pytest.approx([0.01] * 4)
    assert "±0.01" in str(leaderboard(status, search.trials()).columns[1]._cells[0])
    assert models_in(search, tmp_path / "a.keras") == [[status.best.params, None, True]]
    next(scripted_server.home.glob(f"store/searches/{search.id}/*.keras")).unlink()
    assert models_in(search, tmp_path / "b.keras") == [[status.best.params, None, True]]
    assert (search.status().test, search.status().delivery) == (status.test, status.delivery)

    spec["search"] |= {"refit": False, "max_trials": 1}
    assert [fold for _, fold, _ in models_in(client.submit(spec).wait(60), tmp_path / "c.keras")] == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "members"), [({}, 3), ({"max_parameters": 20_000}, 2)])
def test_an_ensemble_keeps_to_its_number_and_to_the_size_limit(client, tmp_path, limit, members):
    search = client.submit(scripted_spec(max_trials=5, ensemble=3, **limit)).wait(60)
    delivery = search.status().delivery
    assert len(models_in(search, tmp_path / "m.keras")) == len(delivery.members) == members
    assert delivery.parameter_count == sum(search.trial(each.trial).parameter_count for each in delivery.members)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["diverge", "crash"])
def test_a_refit_that_breaks_leaves_the_winner_as_it_was(client, tmp_path, fault):
    search = client.submit(scripted_spec(f"fault={fault} fault_refit=1", max_trials=1, refit=True)).wait(60)
    assert "could not be trained again" in search.status().delivery.summary[0]
    assert models_in(search, tmp_path / "m.keras") == [[search.best.params, None, False]]


@pytest.mark.slow
@pytest.mark.parametrize(("epochs", "is_refitted"), [(1, True), (2, False)])
def test_an_automatic_refit_is_only_for_a_winner_of_one_epoch(client, tmp_path, epochs, is_refitted):
    search = client.submit(scripted_spec(max_trials=1, epochs=epochs, refit="auto")).wait(60)
    assert models_in(search, tmp_path / "m.keras") == [[search.best.params, None, is_refitted]]


@pytest.mark.slow
def test_a_threshold_for_many_classes_is_refused(client):
    with pytest.raises(InputError, match="two classes, or tags"):
        client.submit(scripted_spec(threshold="f1"))


@pytest.mark.parametrize(
    "options",
    [{"ensemble": 3, "refit": True, "threshold": "f1", "repeats": 2}, {"folds": 3, "ensemble": 6, "refit": False}],
)
def test_on_random_labels_nothing_scores_above_chance(real_client, options):
    """The network learns its training samples by heart, so any leak would show."""
    random, search = np.random.default_rng(1), {"max_trials": 3, "algorithm": "grid", "seed": 0, **options}
    data = random.integers(256, size=(400, 8, 8), dtype=np.uint8), random.permutation(400) % 2
    spec = {
        "dataset": {"source": "arrays", "test": 0.5, "validation": 0.2, "folds": search.pop("folds", None)},
        "model": {"layers": [*NET, {"type": "Dense", "units": 64, "activation": "relu"}]},
        "training": {"epochs": 30, "batch_size": 16, "optimizer": {"learning_rate": 0.005}},
        "search": search | {"objective": "loss"},
    }
    status = real_client.submit(spec, dataset=data).wait(300).status()
    assert status.best.score < 0.1
    assert status.test.metrics["accuracy"] < 0.5 + 2.5 * 0.5 / 200**0.5


@pytest.mark.slow
def test_from_a_few_patients_to_an_onnx_file_with_the_same_answers(tmp_path):
    import onnxruntime

    def cnntune(*arguments):
        env = environment(home=tmp_path / "home")
        result = subprocess.run([*CNNTUNE, *arguments], cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    random, lines, files = np.random.default_rng(0), ["file,diagnosis,patient"], []
    (tmp_path / "scans").mkdir()
    for n in range(240):
        is_ill = n // 6 % 5 == 0
        pixels = random.normal(100 + random.normal(0, 4), 25, (12, 12))
        pixels[4:8, 4:8] += 22 * is_ill
        files.append(tmp_path / "scans" / f"scan{n}.png")
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(files[-1])
        lines.append(f"scan{n}.png,{'ill' if is_ill else 'well'},p{n // 6}")
    (tmp_path / "scans" / "labels.csv").write_text("\n".join(lines))
    spec = {
        "dataset": {"source": "scans", "label_column": "diagnosis", "group_by": "patient", "folds": 4, "test": 0.2},
        "model": {"layers": NET},
        "training": {"epochs": 25, "focal_gamma": 2, "batch_size": 16, "optimizer": {"learning_rate": 0.01}},
        "search": {"objective": "val_average_precision", "threshold": {"recall": 0.9}, "max_trials": 2, "seed": 0},
    }
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    printed = cnntune("run", "spec.json", "--out", "out", "--workers", "1")
    parts = ("±", "'ill' is predicted from", "'ill' at a threshold of", "has not seen", "warning: The test")
    assert [part for part in parts if part not in printed] == [], printed
    assert "trained again" not in printed, "a threshold suits only the model that it was chosen on"
    search = json.loads((tmp_path / "out" / "search.json").read_text())
    assert search["test"]["metrics"]["auc"] > 0.9

    answers = list(csv.DictReader(cnntune("predict", "out", *files, "--csv").splitlines()))
    cnntune("export", "out", "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    pixels = np.stack([np.asarray(Image.open(file), np.float32)[..., None] for file in files])
    chances = session.run(None, {"input": pixels})[0][:, 0]
    threshold = json.loads(session.get_modelmeta().custom_metadata_map["cnntune.json"])["thresholds"]["ill"]
    assert threshold == search["delivery"]["thresholds"]["ill"]
    assert [answer["label"] for answer in answers] == ["ill" if each >= threshold else "well" for each in chances]
    assert [float(answer["ill"]) for answer in answers] == pytest.approx(chances, abs=1e-4)
    labels = {f"scan{n}.png": answer["label"] for n, answer in enumerate(answers)}
    assert all(labels[each["source"]] == each["predicted"] for each in search["test"]["mistakes"])
