import json
import zipfile

import pytest
from pydantic import ValidationError

from cnntune.runtime.model_file import add_card, read_card
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.wire.model_card import CARD_NAME
from tests.shipping.models import PICTURES, TAGS, card

THREE = PICTURES.model_copy(update={"classes": {"a": 1, "b": 1, "c": 1}, "outputs": 3})


@pytest.mark.parametrize(
    ("thresholds", "light", "label"),
    [
        ({}, 0.25, "dark"),
        ({"light": 0.25}, 0.25, "light"),
        ({"light": 0.25}, 0.24, "dark"),
        ({"light": 0.9}, 0.8, "dark"),
        ({"dark": 0.1}, 0.8, "dark"),
    ],
)
def test_a_threshold_decides_between_two_classes(thresholds, light, label):
    answer = card(PICTURES, thresholds=thresholds).answer("file", [1 - light, light])
    assert (answer["label"], answer["confidence"]) == (label, light if label == "light" else 1 - light)


def test_each_tag_has_its_own_threshold():
    assert card(TAGS).answer("file", [0.3, 0.6])["labels"] == ["bottom"]
    assert card(TAGS, thresholds={"top": 0.2}).answer("file", [0.3, 0.6])["label"] == "top, bottom"
    assert card(TAGS, thresholds={"bottom": 0.7}).answer("file", [0.3, 0.6])["labels"] == []


@pytest.mark.parametrize(
    ("info", "thresholds"),
    [(PICTURES, {"grey": 0.5}), (PICTURES, {"dark": 0.5, "light": 0.5}), (THREE, {"a": 0.5}), (TAGS, {"top": 2})],
)
def test_a_threshold_that_cannot_be_applied_is_refused(info, thresholds):
    with pytest.raises(ValidationError):
        card(info, thresholds=thresholds)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"format": 99, "data": "of a new kind"}), "newer cnntune"),
        ("[]", "not a model"),
        ("{", "not a model"),
    ],
)
def test_a_card_that_cannot_be_read_says_why(tmp_path, text, message):
    with zipfile.ZipFile(tmp_path / "best.keras", "w") as archive:
        archive.writestr(CARD_NAME, text)
    with pytest.raises(InputError, match=message):
        read_card(tmp_path / "best.keras")


def test_it_says_how_to_prepare_a_file_and_keeps_apart_what_the_model_applies(tmp_path):
    info = PICTURES.model_copy(update={"shape": (6, 8, 3), "mean": (1, 2, 3), "options": ImportOptions(fit="pad")})
    add_card(tmp_path / "best.keras", card(info))
    written = json.loads(zipfile.ZipFile(tmp_path / "best.keras").read(CARD_NAME))
    assert not written["data"].keys() & {"mean", "variance", "scaling"}
    steps = " ".join(written["input"]["steps"])
    assert all(part in steps for part in ("RGB", "inside 8 pixels wide by 6 high", "BILINEAR", "0 to 255", "6, 8, 3"))
    assert read_card(tmp_path / "best.keras").model_dump() == card(info).model_dump()
