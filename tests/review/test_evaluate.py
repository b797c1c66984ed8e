"""`cnntune evaluate`, and `predict --least-sure`."""

import json

import numpy as np
import pytest
import soundfile

from cnntune.dataset.packed.sample_record import SampleRecord
from cnntune.dataset.packed.writer import digests_of
from cnntune.spec.wire.reports import Evaluation
from tests.shipping.models import CLIPS, NUMBERS, PICTURES, TAGS, brightness_model, deliver, low_or_high_model, picture


@pytest.fixture
def photos(tmp_path):
    """The model is right but for the dark ones over 127: four of 32. The folder `grey` is no class of its."""
    for name, levels in {"dark": range(0, 160, 8), "light": range(160, 256, 8), "grey": (121, 122, 123)}.items():
        for level in levels:
            picture(tmp_path / "photos" / name / f"{level}.png", level)
    return tmp_path / "photos"


def evaluated(cnntune, *arguments):
    result = cnntune("evaluate", *arguments, "--json")
    assert result.status == 0, result.err
    return json.loads(result.out)


@pytest.mark.parametrize("kind", ["keras", "onnx", "tflite"])
def test_every_format_gets_the_report_of_a_test_split(kind, cnntune, photos, tmp_path):
    model = deliver(brightness_model(), PICTURES, tmp_path / "best.keras")
    trained_on, chosen_on = (
        digests_of(np.full((8, 8, 1), level, np.uint8) for level in each) for each in ((0, 152), (8,))
    )
    SampleRecord(trained_on, chosen_on, np.empty(0), np.empty(0)).add_to(model)
    if kind != "keras":
        cnntune("export", model, model := tmp_path / f"model.{kind}")
    report = evaluated(cnntune, model, photos)
    assert report.keys() >= Evaluation.model_fields.keys()
    assert (report["samples"], report["score"], report["confusion_matrix"]) == (32, 28 / 32, [[16, 4], [0, 12]])
    assert report["mistakes"][0]["source"] == "dark/152.png"
    assert report["unknown_classes"] == {"grey": 3}
    assert (report["trained_on"], report["unseen"]) == ({"samples": 2, "score": 0.5}, {"samples": 29, "score": 26 / 29})
    assert "does not know grey" in cnntune("evaluate", model, photos).out


def test_classes_go_by_name_and_one_class_is_enough(cnntune, tmp_path):
    model = deliver(brightness_model(), PICTURES, tmp_path / "best.keras")
    np.savez(tmp_path / "set.npz", x=np.linspace(0.6, 1, 9 * 64).reshape(9, 8, 8), y=np.array(["Light"] * 9))
    assert evaluated(cnntune, model, tmp_path / "set.npz")["confusion_matrix"] == [[0, 0], [0, 9]]
    np.savez(tmp_path / "other.npz", x=np.zeros((9, 8, 8), np.uint8), y=np.arange(9) % 2)
    refused = cnntune("evaluate", model, tmp_path / "other.npz")
    assert (refused.status, "knows none" in refused.err) == (2, True)
    assert evaluated(cnntune, model, tmp_path / "other.npz", "--set", "labels={0: dark, 1: light}")["score"] == 5 / 9


def test_arrays_are_not_called_unseen_by_a_model_that_had_image_files(cnntune, tmp_path):
    model = deliver(brightness_model(), PICTURES.model_copy(update={"keeps_files": True}), tmp_path / "best.keras")
    SampleRecord(*np.zeros((4, 1), np.uint64)).add_to(model)
    np.savez(tmp_path / "set.npz", x=np.linspace(0.6, 1, 9 * 64).reshape(9, 8, 8), y=np.array(["light"] * 9))
    report = evaluated(cnntune, model, tmp_path / "set.npz")
    assert report["unseen"] is None
    [warning] = (each for each in report["warnings"] if "not known" in each)
    assert "image files" in warning


def test_two_models_are_compared_in_pairs(cnntune, photos, tmp_path):
    plain = deliver(brightness_model(), PICTURES, tmp_path / "plain.keras")
    stern = deliver(brightness_model(), PICTURES, tmp_path / "stern.keras", thresholds={"light": 0.71})
    comparison = evaluated(cnntune, stern, photos, "--against", plain)["comparison"]
    assert (comparison["score"], comparison["other_score"], comparison["is_better"]) == (1, 28 / 32, True)
    assert 0 < comparison["interval"][0] < 4 / 32 < comparison["interval"][1]
    assert {each["source"] for each in comparison["differences"]} == {
        f"dark/{level}.png" for level in range(128, 160, 8)
    }
    same = evaluated(cnntune, plain, photos, "--against", plain)["comparison"]
    assert (same["interval"], same["is_better"], same["differing"]) == ([0, 0], None, 0)


def halves(tmp_path, cells):
    rows = []
    for number, (top, bottom) in enumerate([(250, 9), (9, 250), (240, 230), (20, 30)] * 3):
        picture(tmp_path / "halves" / f"{number}.png", top - number // 4, bottom)
        rows.append(f"{number}.png,{cells(top - number // 4, bottom)}\n")
    return rows


def test_tags_and_targets_are_matched_by_name(cnntune, tmp_path):
    rows = halves(tmp_path, lambda top, bottom: f"{int(bottom > 128)},{int(top > 128)},{int(top == 250)}")
    (tmp_path / "halves" / "labels.csv").write_text("path,bottom,top,bright\n" + "".join(rows))
    report = evaluated(
        cnntune, deliver(brightness_model("multilabel"), TAGS, tmp_path / "tags.keras"), tmp_path / "halves"
    )
    assert (report["metrics"]["accuracy"], report["unknown_classes"]) == (1, {"bright": 1})

    rows = halves(tmp_path, lambda top, bottom: f"{2 * (bottom / 127.5 - 1):.5f},{2 * (top / 127.5 - 1):.5f}")
    (tmp_path / "halves" / "labels.csv").write_text("path,low,high\n" + "".join(rows))
    info = NUMBERS.model_copy(update={"targets": ("high", "low")})
    model = deliver(brightness_model("regression"), info, tmp_path / "numbers.keras")
    assert evaluated(cnntune, model, tmp_path / "halves", "--set", "label_column=[low, high]")["metrics"]["mae"] < 1e-4


def test_sound_is_prepared_as_the_model_needs_it(cnntune, tmp_path):
    for name, lowest in (("low", 200), ("high", 1300)):
        (tmp_path / "clips" / name).mkdir(parents=True)
        for step in range(5):
            wave = 0.3 * np.sin(2 * np.pi * (lowest + 60 * step) * np.arange(1056) / 8000)
            soundfile.write(tmp_path / "clips" / name / f"{step}.wav", wave, 8000)
    report = evaluated(cnntune, deliver(low_or_high_model(), CLIPS, tmp_path / "best.keras"), tmp_path / "clips")
    assert (report["samples"], report["score"]) == (10, 1)


@pytest.mark.parametrize(
    ("thresholds", "wanted"), [({}, ["128.png", "123.png"]), ({"light": 0.71}, ["160.png", "152.png"])]
)
def test_the_least_sure_lie_nearest_the_boundary(thresholds, wanted, cnntune, photos, tmp_path):
    model = deliver(brightness_model(), PICTURES, tmp_path / "best.keras", thresholds=thresholds)
    answers = json.loads(cnntune("predict", model, photos, "--least-sure", "2", "--json").out)
    assert [answer["path"].rpartition("/")[2] for answer in answers] == wanted
