import csv
import io
import json
import shutil

import numpy as np
import pytest
import soundfile

from cnntune.runtime.model_file import read_card
from tests.real_data import ROOT
from tests.shipping.models import (
    CLIPS,
    NUMBERS,
    PICTURES,
    TAGS,
    brightness_model,
    deliver,
    low_or_high_model,
    picture,
    sigmoid,
)

pytestmark = pytest.mark.slow


def rows(result):
    return list(csv.reader(io.StringIO(result.out)))


def test_each_row_has_its_own_files_answer_across_batches(cnntune, light_or_dark, tmp_path):
    shades = {
        str(picture(tmp_path / f"{number:03}.png", shade)): shade for number, shade in enumerate(range(0, 256, 2))
    }
    (tmp_path / "010 broken.png").write_bytes(b"no picture")
    (tmp_path / "notes.txt").write_text("not a sample")
    result = cnntune("predict", light_or_dark.parent, tmp_path, "--csv")
    header, *answers = rows(result)
    assert header == ["path", "label", "dark", "light"]
    assert [row[:2] for row in answers] == [
        [path, "light" if shade > 127 else "dark"] for path, shade in shades.items()
    ]
    expected = sigmoid(4 * (np.array(list(shades.values())) / 127.5 - 1))
    np.testing.assert_allclose([float(row[3]) for row in answers], expected, atol=1e-5)
    assert result.status == 2
    assert "010 broken.png" in result.err
    assert "1 of 129 files" in result.err


def test_tags_in_each_form(cnntune, tmp_path):
    model = deliver(brightness_model("multilabel"), TAGS, tmp_path / "best.keras", thresholds={"top": 0.4})
    files = [picture(tmp_path / f"{top}-{bottom}.png", top, bottom) for top, bottom in [(120, 255), (255, 120), (0, 0)]]
    answers = json.loads(cnntune("predict", model, *files, "--json").out)
    assert [answer["labels"] for answer in answers] == [["top", "bottom"], ["top"], []]
    assert answers[2]["probabilities"] == pytest.approx({"top": sigmoid(-2), "bottom": sigmoid(-2)})
    assert [row[1] for row in rows(cnntune("predict", model, *files, "--csv"))] == ["label", "top, bottom", "top", ""]
    assert cnntune("predict", model, *files[1:]).out == f"{files[1]}  top 0.881 (from 0.4)\n{files[2]}  (no tags)\n"


def test_predicted_numbers(cnntune, tmp_path):
    model = deliver(brightness_model("regression"), NUMBERS, tmp_path / "best.keras")
    header, row = rows(cnntune("predict", model, picture(tmp_path / "a.png", 255, 0), "--csv"))
    assert header == ["path", "value_1", "value_2"]
    assert [float(cell) for cell in row[1:]] == pytest.approx([2, -2])


def test_names_stay_text_in_a_spreadsheet(cnntune, tmp_path, monkeypatch):
    info = PICTURES.model_copy(update={"classes": {"label": 1, "-1": 1}})
    model = deliver(brightness_model(), info, tmp_path / "renamed.model")
    monkeypatch.chdir(tmp_path)
    header, row = rows(cnntune("predict", model, picture(tmp_path / '=1+1,"é".png', 255).name, "--csv"))
    assert header == ["path", "label", "probability.label", "-1"]
    assert row[:2] == ['\'=1+1,"é".png', "-1"]


def test_a_gpu_is_left_alone_unless_asked_for(cnntune, light_or_dark, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    predict = ("predict", light_or_dark, picture(tmp_path / "a.png", 0))
    for command in (predict, ("export", light_or_dark, tmp_path / "saved")):
        result = cnntune(*command)
        assert (result.status, result.environment["CUDA_VISIBLE_DEVICES"]) == (0, "-1")
    asked = cnntune(*predict, "--gpu").environment
    assert (asked["CUDA_VISIBLE_DEVICES"], asked["TF_FORCE_GPU_ALLOW_GROWTH"]) == ("0", "true")


def test_a_damaged_model_says_so(cnntune, light_or_dark, tmp_path):
    (tmp_path / "best.keras").write_bytes(light_or_dark.read_bytes().replace(b"Rescaling", b"Rescalinh"))
    result = cnntune("predict", tmp_path / "best.keras", picture(tmp_path / "a.png", 0))
    assert (result.status, result.out) == (2, "")
    assert "is damaged" in result.err


def test_a_model_of_the_first_release_answers_as_keras_does(cnntune, tmp_path):
    import keras

    shutil.unpack_archive(ROOT / "tests" / "stored" / "home-0.1.0.tar.gz", tmp_path)
    [model] = tmp_path.rglob("*.keras")
    card = read_card(model)
    sample = np.full(card.data.shape, 200, card.data.dtype)
    np.save(tmp_path / "sample.npy", sample)
    [answer] = json.loads(cnntune("predict", model, tmp_path / "sample.npy", "--json").out)
    expected = np.asarray(keras.saving.load_model(model)(sample[None].astype(np.float32)))[0]
    assert card.format == 1
    assert list(answer["probabilities"].values()) == pytest.approx(expected, abs=1e-6)


def test_the_answer_covers_all_of_a_long_sound(cnntune, tmp_path):
    model = deliver(low_or_high_model(), CLIPS, tmp_path / "best.keras")
    seconds = np.arange(8 * 4000) / 4000
    soundfile.write(tmp_path / "start.wav", np.sin(2 * np.pi * 300 * seconds[:528]) / 2, 4000)
    soundfile.write(tmp_path / "all.wav", np.sin(2 * np.pi * np.where(seconds < 1, 300, 1500) * seconds) / 2, 4000)
    start, whole = json.loads(cnntune("predict", model, tmp_path / "start.wav", tmp_path / "all.wav", "--json").out)
    assert (start["label"], whole["label"]) == ("low", "high")
    assert whole["probabilities"]["low"] == pytest.approx(1 / 8, abs=0.02)
