"""The program beside an exported model, run where neither cnntune nor TensorFlow can be imported."""

import json
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from PIL import ExifTags, Image

from cnntune.dataset.decoders.samples import read_sample
from cnntune.spec.sections.dataset import ImportOptions, Scaling
from cnntune.worker.training.export import standalone
from tests.shipping.models import CLIPS, NUMBERS, PICTURES, TAGS, card, deliver, small_cnn

PHOTOS = PICTURES.model_copy(update={"shape": (24, 32, 3)})
BARE = """
import runpy, sys
sys.modules.update(dict.fromkeys(["cnntune", "tensorflow", "keras", "scipy"]))
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def run_program(program, *files):
    return subprocess.run([sys.executable, "-c", BARE, program, *files], capture_output=True, text=True)


def written(info, **more):
    return json.loads(card(info, **more).to_json())


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)

    def scene(width, height, channels=3):
        coarse = Image.fromarray(random.integers(0, 256, (3, 4, channels), np.uint8)).resize((width, height))
        return Image.fromarray(np.asarray(coarse) ^ random.integers(0, 32, (height, width, channels), np.uint8))

    for orientation in (1, 3, 6, 7):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        scene(2000, 1300).save(folder / f"large-{orientation}.jpg", exif=exif)
    scene(150, 260).save(folder / "small.jpg")
    scene(19, 9).convert("L").save(folder / "tiny.png")
    scene(333, 200, 4).save(folder / "transparent.png")
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("clips"), np.random.default_rng(0)
    for rate, seconds in [(4000, 0.05), (4000, 0.9), (2000, 0.1), (16_000, 0.133), (44_100, 0.07), (44_100, 1.0)]:
        times = np.arange(round(rate * seconds))[:, None] / rate
        sound = np.sin(2 * np.pi * times * random.uniform(100, 900, 2) * (1 + times)) * random.uniform(0.1, 0.5)
        sound += random.normal(0, 0.02, sound.shape)
        soundfile.write(folder / f"{rate}-{seconds}.wav", sound * (np.abs(times - 0.5) > 0.2), rate)
    return sorted(folder.iterdir())


@pytest.mark.parametrize(("kind", "info", "files"), [("onnx", PHOTOS, "photos"), ("tflite", CLIPS, "clips")])
def test_it_answers_as_predict_does(cnntune, request, tmp_path, kind, info, files):
    model, files = deliver(small_cnn(info), info, tmp_path / "best.keras"), request.getfixturevalue(files)
    assert cnntune("export", model, tmp_path / f"it's \u00e9.{kind}").status == 0
    expected = json.loads(cnntune("predict", model, *files, "--json").out)
    program = tmp_path / f"it's \u00e9_{kind}.py"
    answers = list(map(json.loads, run_program(program, *files).stdout.splitlines()))
    assert [(each["path"], each["label"]) for each in answers] == [(each["path"], each["label"]) for each in expected]
    ours, theirs = (np.array([[*each["probabilities"].values()] for each in own]) for own in (answers, expected))
    assert np.ptp(theirs[:, 0]) > 0.02
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
    assert run_program(program, model).stderr.startswith(f"{model} cannot be used.")


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"options": ImportOptions(fit="crop", background="black")},
        {"options": ImportOptions(fit="pad")},
        {"shape": (24, 32, 1), "scaling": Scaling()},
    ],
)
def test_pictures_are_prepared_as_for_training(photos, changes):
    info = PHOTOS.model_copy(update=changes)
    for photo in photos:
        inputs, _ = standalone.read_picture(photo, written(info))
        # A small JPEG's grey is its own luminance, which Pillow's way through RGB can round otherwise.
        np.testing.assert_allclose(inputs, read_sample(photo, info).inputs, atol=1.01 / 255)


def test_sound_is_prepared_as_for_training(clips):
    for clip in clips:
        (inputs, weights), sample = standalone.read_sound(clip, written(CLIPS)), read_sample(clip, CLIPS)
        np.testing.assert_allclose(inputs, sample.inputs, atol=1e-5)
        np.testing.assert_allclose(weights, sample.weights, rtol=1e-4)


def test_an_array_must_have_the_models_shape(tmp_path):
    signal = written(PICTURES.model_copy(update={"kind": "arrays", "shape": (6, 1)}))
    np.save(path := tmp_path / "signal.npy", np.arange(6))
    assert standalone.read_array(path, signal)[0][0].tolist() == [[step] for step in range(6)]
    np.save(path, np.arange(6).reshape(2, 3))
    with pytest.raises(ValueError, match=r"takes \(6, 1\)"):
        standalone.read_array(path, signal)


@pytest.mark.parametrize(
    ("info", "thresholds"), [(PICTURES, {}), (PICTURES, {"light": 0.2}), (TAGS, {"top": 0.1}), (NUMBERS, {})]
)
def test_it_decides_as_the_card_does(info, thresholds):
    for output in ([0.9, 0.1], [0.7, 0.3], [0.05, 0.95]):
        ours = standalone.answer(np.array([output]), [1.0], written(info, thresholds=thresholds))
        assert ours.items() <= card(info, thresholds=thresholds).answer("", output).items()


def test_a_program_that_was_changed_is_kept(cnntune, light_or_dark, tmp_path):
    (tmp_path / "m_onnx.py").write_text("my own")
    assert "is kept" in " ".join(cnntune("export", light_or_dark, tmp_path / "m.onnx").err.split())
    assert (tmp_path / "m_onnx.py").read_text() == "my own"
