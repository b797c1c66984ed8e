import json
import os
import re
import subprocess
import sys
import zipfile

import keras
import numpy as np
import pytest

from cnntune.dataset.decoders.spectrograms import features
from cnntune.runtime import model_process
from cnntune.spec.errors import CnntuneError, InputError
from cnntune.spec.wire.model_card import CARD_NAME
from cnntune.worker.training.export.converting import convert
from cnntune.worker.training.export.formats import onnx, saved_model, tflite
from cnntune.worker.training.export.parts import average
from cnntune.worker.training.export.predicting import DeliveredModel
from cnntune.worker.training.export.probes import probe_samples
from tests.shipping.models import CLIPS, PICTURES, brightness_model, deliver, picture, sigmoid, small_cnn

pytestmark = pytest.mark.slow

FORMATS = {"onnx": onnx, "tflite": tflite}
IN_OLDER_KERAS = """
import json, sys
sys.modules["cnntune"] = None
import keras, numpy as np
models = {path: keras.saving.load_model(path) for path in sys.argv[1:]}
results = [model(np.load(path + ".npy"), training=False).numpy().tolist() for path, model in models.items()]
print(json.dumps([keras.__version__, results]))
"""


@pytest.fixture(scope="module")
def delivered(tmp_path_factory):
    """By name: the file, samples, and what the networks gave for them before they were saved."""
    folder, random = tmp_path_factory.mktemp("models"), np.random.default_rng(0)
    members = [small_cnn(PICTURES), brightness_model()]
    pixels = (random.uniform(0, 1, (6, *PICTURES.shape)) * random.uniform(50, 255, (6, 1, 1, 1))).astype(np.float32)
    # Pure tones, some of them faint: most of such a spectrum lies at the floor.
    tones = np.sin(np.outer([0.2, 0.5, 1, 1.5, 2, 2.9], np.arange(CLIPS.audio.length))) * np.logspace(0, -3, 6)[:, None]
    listener, tones = small_cnn(CLIPS), tones.astype(np.float32)
    heard = np.asarray(listener(np.stack([features(tone, CLIPS.audio) for tone in tones]), training=False))
    seen = np.mean([member(pixels, training=False) for member in members], axis=0)
    return {
        "ensemble": (deliver(average(members), PICTURES, folder / "ensemble.keras"), pixels, seen),
        "audio": (deliver(listener, CLIPS, folder / "audio.keras"), tones, heard),
    }


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(("name", "int8"), [("ensemble", False), ("audio", True)])
def test_a_converted_model_gives_the_networks_outputs(delivered, tmp_path, kind, name, int8):
    path, samples, expected = delivered[name]
    model, out = DeliveredModel(path), tmp_path / f"model.{kind}"
    conversion = convert(model, out, int8=int8)
    assert np.ptp(expected[:, 0]) > 0.1
    np.testing.assert_allclose(FORMATS[kind].run(out)(samples), expected, atol=0.02 if int8 else 1e-5)
    assert conversion.bytes == out.stat().st_size
    assert list(tmp_path.iterdir()) == [out]
    exact = 4 * 128 * 130 if (kind, name) == ("onnx", "audio") else 0
    assert (conversion.bytes - exact < model.keras.count_params() * 2) == int8


def test_a_saved_model_does_not_augment(delivered, tmp_path):
    path, samples, expected = delivered["ensemble"]
    convert(DeliveredModel(path), tmp_path / "saved")
    np.testing.assert_allclose(saved_model.run(tmp_path / "saved")(samples), expected, atol=1e-5)


def test_an_onnx_file_and_its_card_give_the_labels_of_predict(cnntune, tmp_path):
    model = deliver(brightness_model(), PICTURES, tmp_path / "best.keras", thresholds={"light": 0.2})
    shades = np.array([0, 100, 255])
    for shade in shades:
        picture(tmp_path / "new" / f"{shade:03}.png", shade)
    result = cnntune("export", model, tmp_path / "out" / "m.ONNX", "--check", tmp_path / "new")
    assert re.search(r"ONNX, [\d.]+ kB, [\d.]+ ms for one sample", result.out)
    assert "3 get the same label" in result.out
    assert "light from 0.2" in result.out
    pixels = np.ones((3, *PICTURES.shape), np.float32) * shades.astype(np.float32)[:, None, None, None]
    light = onnx.run(tmp_path / "out" / "m.ONNX")(pixels)[:, 1]
    np.testing.assert_allclose(light, sigmoid(4 * (shades / 127.5 - 1)), atol=1e-6)
    [stored] = onnx.onnx.load(tmp_path / "out" / "m.ONNX", "protobuf").metadata_props
    labels = np.where(light >= json.loads(stored.value)["thresholds"]["light"], "light", "dark").tolist()
    answers = json.loads(cnntune("predict", model, tmp_path / "new", "--json").out)
    assert labels == [answer["label"] for answer in answers] == ["dark", "light", "light"]


def test_a_litert_file_holds_its_card(cnntune, light_or_dark, tmp_path):
    assert json.loads(cnntune("export", light_or_dark, tmp_path / "m.tflite", "--json").out)["format"] == "tflite"
    with zipfile.ZipFile(tmp_path / "m.tflite") as archive:
        assert list(json.loads(archive.read(CARD_NAME))["data"]["classes"]) == ["dark", "light"]


@pytest.mark.parametrize("int8", [False, True])
def test_a_conversion_that_answers_otherwise_is_not_written(light_or_dark, tmp_path, monkeypatch, int8):
    run = onnx.run
    monkeypatch.setattr(onnx, "run", lambda path: lambda samples: run(path)(samples)[:, ::-1])
    (tmp_path / "m.onnx").write_text("an earlier one")
    with pytest.raises(CnntuneError, match="Nothing was written"):
        convert(DeliveredModel(light_or_dark), tmp_path / "m.onnx", int8=int8)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["an earlier one"]


@pytest.mark.parametrize("kind", FORMATS)
def test_an_operation_that_a_format_lacks_is_named(tmp_path, kind):
    inputs = keras.Input(PICTURES.shape)
    spread = keras.layers.Flatten()(keras.ops.erfinv(inputs / 300))
    network = keras.Model(inputs, keras.layers.Dense(2, "softmax")(spread))
    with pytest.raises(InputError, match="no operator for TensorFlow's Erfinv"):
        convert(DeliveredModel(deliver(network, PICTURES, tmp_path / "best.keras")), tmp_path / f"m.{kind}")


def test_what_cannot_be_done_is_said_at_once(cnntune, light_or_dark, tmp_path, monkeypatch):
    assert ".onnx or .tflite" in cnntune("export", light_or_dark, tmp_path / "saved", "--int8").err
    assert "not empty" in cnntune("export", light_or_dark, light_or_dark.parent).err
    monkeypatch.setattr(model_process, "find_spec", lambda name: name != "tf2onnx")
    assert "pip install '.[export]'" in cnntune("export", light_or_dark, tmp_path / "m.onnx").err
    assert model_process.available_formats() == ["tflite"]
    assert not any(tmp_path.iterdir())


def test_the_probes_never_change():
    """Delivered models hold their outputs on them."""
    assert probe_samples(PICTURES, 4).sum(axis=(1, 2, 3)).tolist() == [7831, 7220, 9574, 5983]
    assert probe_samples(CLIPS, 2)[:, -1] == pytest.approx([-0.052116, -0.450207], abs=1e-5)


def test_a_model_opens_in_the_oldest_keras_that_is_promised(delivered, tmp_path):
    install = [sys.executable, "-m", "uv", "pip", "install", "--no-deps", "--python", sys.executable]
    if subprocess.run([*install, "--target", tmp_path, "keras==3.13.0"], capture_output=True).returncode:
        pytest.skip("Keras 3.13.0 could not be installed")
    paths, samples, expected = zip(*delivered.values(), strict=True)
    for path, batch in zip(paths, samples, strict=True):
        np.save(f"{path}.npy", batch)
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", IN_OLDER_KERAS, *paths], env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()[-1000:]
    version, outputs = json.loads(result.stdout)
    assert version == "3.13.0"
    np.testing.assert_allclose(outputs, expected, atol=2e-3)
