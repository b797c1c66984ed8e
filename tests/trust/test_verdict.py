"""What a search with default settings delivers on awkward data, and what it says of that."""

import json
import zipfile

import numpy as np
import pytest

from cnntune import InputError

NET = [{"type": "Conv2D", "filters": 6, "kernel_size": 3, "activation": "relu"}, {"type": "Flatten"}]
QUICK = {"epochs": 15, "optimizer": {"learning_rate": 0.01}}


def marked(has_mark, strength, seed=0):
    """Noise, with a brighter patch in some pictures."""
    pixels = np.random.default_rng(seed).normal(100, 25, (len(has_mark), 8, 8))
    pixels[:, 2:6, 2:6] += strength * np.asarray(has_mark)[:, None, None]
    return pixels.clip(0, 255).astype(np.uint8)


@pytest.fixture
def search_on(real_client):
    def run(data, layers=NET, training=QUICK, dataset=None, **search):
        spec = {"dataset": {"source": "arrays", **(dataset or {})}, "model": {"layers": layers}, "training": training}
        return real_client.submit(spec | {"search": {"seed": 0, **search}}, dataset=data).wait(200)

    return run


def said(evaluation, tone=None):
    return " ".join(finding.text for finding in evaluation.verdict if tone in (None, finding.tone))


def test_labels_that_cannot_be_learned_are_called_so(search_on):
    y = np.arange(300) % 2
    test = search_on((marked(y, 0), y), dataset={"test": 0.3}).status().test
    assert (test.guess.score, test.guess.is_beaten) == (0.5, False)
    assert "no better than guessing" in said(test)


def test_a_class_of_one_in_a_hundred_is_found(search_on):
    y = (np.arange(600) < 6).astype(int)
    status = search_on((marked(y, 70), y), dataset={"test": 0.3}).status()
    assert status.objective == "val_average_precision"
    assert [report.recall for report in status.test.classes] == pytest.approx([1, 1], abs=0.03)
    assert "'1' at a threshold of" in said(status.test)
    assert said(status.test, "bad") == ""


def test_a_wanted_recall_is_delivered_and_no_refit_undoes_it(search_on):
    y = (np.arange(1500) % 10 == 0).astype(int)
    search = search_on((marked(y, 16), y), dataset={"test": 0.5}, threshold={"recall": 0.9}, refit=True)
    status = search.status()
    rare = status.test.classes[1]
    assert rare.recall >= 0.9
    assert rare.precision > 0.12, "calling everything positive would give 0.1"
    assert not any(member.refitted for member in status.delivery.members)
    assert f"recall {rare.recall:.3g} on its 75 samples, precision {rare.precision:.3g}" in said(status.test)


def test_a_short_training_and_a_missed_target_are_said(search_on):
    y = np.arange(300) % 2
    test = search_on((marked(y, 8), y), training={"epochs": 1}, target=0.99).status().test
    assert "undertrained" in said(test, "warning")
    assert "missed the target of 0.99" in said(test, "warning")


def test_without_a_test_split_the_delivered_model_has_a_score_of_its_own(search_on, tmp_path):
    import keras

    y = np.arange(200) % 2
    x = marked(y, 12)
    search = search_on({"x_train": x[:120], "y_train": y[:120], "x_val": x[120:], "y_val": y[120:]})
    status = search.status()
    model = keras.saving.load_model(search.download_model(tmp_path / "best.keras"))
    right = model.predict(x[120:, ..., None].astype("float32"), verbose=0).argmax(1) == y[120:]
    assert (status.test, status.validation.score) == (None, pytest.approx(right.mean()))
    assert "There is no test split" in said(status.validation)


def test_the_same_few_speakers_are_said_to_be_all_that_is_covered(search_on):
    y = np.arange(240) % 2
    data = {"x": marked(y, 40), "y": y, "speaker": np.array(["ann", "bo"])[np.arange(240) // 120]}
    assert "covers the same 2 speakers" in said(search_on(data).status().test)


def test_targets_of_any_scale_and_offset_are_each_learned(search_on, tmp_path):
    import onnxruntime

    x = np.random.default_rng(0).normal(size=(400, 16, 2)).astype(np.float32)
    y = np.stack([1e9 + 200 * x[:, :, 0].mean(1, float), 1e-3 * x[:, :, 1].mean(1, float)], axis=1)
    search = search_on((x, y), [{"type": "Flatten"}], QUICK | {"epochs": 30})
    test = search.status().test
    assert [target.r2 for target in test.targets] == pytest.approx([1, 1], abs=0.01)
    assert said(test).count("R²") == 2

    session = onnxruntime.InferenceSession(search.download_model(tmp_path / "model.onnx"))
    assert (np.abs(session.run(None, {"input": x})[0] - y).mean(0) < 0.1 * y.std(0)).all()
    with pytest.raises(InputError, match="32 bits"):
        search.download_model(tmp_path / "model.tflite")


def test_scaling_knows_only_the_training_samples_of_its_own_search(search_on, tmp_path):
    random = np.random.default_rng(0)
    x, y = random.standard_cauchy((120, 16, 1)).astype(np.float32), random.normal(size=120)
    for seed in (1, 2):
        search = search_on((x, y), [{"type": "Flatten"}], {"epochs": 1}, dataset={"seed": seed})
        rows = [line.split(",") for line in search.download_samples(tmp_path / "samples.csv").read_text().splitlines()]
        is_training = np.array([side == "train" for _, _, side, _ in rows[1:]])
        card = json.loads(zipfile.ZipFile(search.download_model(tmp_path / "best.keras")).read("cnntune.json"))
        assert card["already_in_the_model"]["mean"] == pytest.approx([x[is_training].mean()], rel=1e-4)
        assert card["already_in_the_model"]["target_mean"] == pytest.approx([y[is_training].mean()])
