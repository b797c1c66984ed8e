"""What `search.deploy` lets into a search, and which trial it delivers."""

import json
import re

import pytest

from cnntune.spec.backbones.block_range import BlockRange
from cnntune.spec.backbones.catalogue import CATALOGUE
from cnntune.spec.defaults.deployment import TEACHER
from cnntune.spec.errors import InputError
from cnntune.spec.footprint import Pace
from cnntune.spec.network.survey import survey
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.search.pretrained.candidates import Candidates
from tests.scripted import scripted_score, scripted_spec
from tests.shipping.models import CLIPS
from tests.spec.plans import info_of, plan_of, values_of

PHOTOS = info_of((224, 224, 3), samples=3000)
SMALL_FILE = {"format": "tflite", "integer": True, "max_megabytes": 2}


def test_the_default_space_holds_backbones_that_are_cut_to_fit():
    plan = plan_of(info=PHOTOS, search={"deploy": SMALL_FILE})
    longest = max(values_of(plan, "mobilenet_v3_large_blocks"))

    def megabytes(blocks):
        point = plan.space.at(0.0) | {"mobilenet_v3_large": 224, "mobilenet_v3_large_blocks": blocks}
        return plan.footprint(plan.size(point, None)).megabytes

    assert megabytes(longest) <= 2 < megabytes(longest + 1)
    assert values_of(plan, "teacher")[0] == 0
    assert (
        "teacher"
        not in plan_of(info=PHOTOS, search={"deploy": SMALL_FILE | {"teacher": False}}).spec.document()["model"]
    )


def test_mobilenet_small_is_offered_as_integers_only_where_nothing_else_fits():
    def offered(**search):
        return plan_of(info=PHOTOS, search=search).spec.backbones().names

    assert "mobilenet_v3_small" in offered(deploy=SMALL_FILE | {"integer": False})
    assert offered(deploy=SMALL_FILE) == ("mobilenet_v3_large", "efficientnet_b0", TEACHER)
    few_flops = BlockRange("mobilenet_v3_large", 64, length=4).size.flops - 1
    assert offered(deploy=SMALL_FILE | {"teacher": False}, max_flops=few_flops) == ("mobilenet_v3_small",)


def test_the_policy_can_swap_backbones_that_do_not_fit_together():
    plan = plan_of(info=PHOTOS, search={"deploy": SMALL_FILE})
    around = list(Candidates(plan).around(plan.space.at(0.0) | {"mobilenet_v3_large": 160}, 0.5))
    assert ("efficientnet_b0",) in {tuple(backbone.name for backbone in each.backbones) for each in around}
    assert not any(plan.exceeded_limit(plan.size(each.params, None)) for each in around)
    # With no pictures to label, a solved head has nothing to gain from a teacher.
    assert not any(each.teacher for each in around if each.is_solved)


@pytest.mark.parametrize("limit", [{"max_megabytes": 0.001}, {"max_milliseconds": 0.0001}], ids=str)
def test_a_limit_that_nothing_meets_is_refused_with_one_that_can_be(limit):
    [key] = limit
    model = {
        "backbone": {"name": "mobilenet_v3_small", "resolution": {"values": [128, 64]}, "blocks": {"min": 4, "max": 9}}
    }

    def surveyed(limits):
        plan = plan_of(info=PHOTOS, model=model, search={"deploy": {"format": "tflite", **limits}})
        plan.pace = Pace()
        return survey(plan)

    with pytest.raises(InputError, match="nearest that can be met") as caught:
        surveyed(limit)
    assert caught.value.faults[0].field == f"search.deploy.{key}"
    nearest = float(re.search(rf"{key}: ([0-9.]+[0-9])\. Raise", str(caught.value))[1])
    assert surveyed({key: nearest}).usable_share > 0
    with pytest.raises(InputError):
        surveyed({key: 0.9 * nearest})


def test_what_cannot_be_integers_is_refused():
    with pytest.raises(InputError, match="tflite or onnx"):
        parse_spec({"dataset": "d", "search": {"deploy": {"integer": True}}})
    with pytest.raises(InputError, match="spectrogram"):
        plan_of(info=CLIPS, model={"layers": []}, search={"deploy": SMALL_FILE})


@pytest.mark.parametrize("name", CATALOGUE)
def test_every_backbone_can_be_cut_short(name):
    side = CATALOGUE[name].side(112)
    whole, short = BlockRange(name, side).size, BlockRange(name, side, length=4).size
    assert len(short.shape) == 1
    assert short.parameter_count <= whole.parameter_count


def ranked_units(count):
    return sorted(range(11, 11 + count), key=lambda units: -scripted_score({"units": units}, 3))


def delivered(client, tmp_path, script="quick", **deploy):
    spec = scripted_spec(script, units=6, max_trials=6, keep=6, deploy={"format": "tflite", **deploy})
    search = client.submit(spec).wait()
    search.download(tmp_path)
    return search, json.loads((tmp_path / "best.tflite").read_text())["units"]


def test_a_winner_whose_file_is_over_the_limit_gives_way(client, tmp_path):
    best, *others = ranked_units(6)
    search, units = delivered(client, tmp_path, max_megabytes=(best - 0.5) / 10)
    assert units == search.best.params["units"] == next(each for each in others if each < best)
    [first] = (trial for trial in search.trials() if trial.params["units"] == best)
    assert "over search.deploy.max_megabytes" in first.error
    test = search.status().test
    assert (test.score, test.file.megabytes, test.file.exceeded_limit) == (0.25, units / 10, None)
    assert test.file.keras_score == search.best.score


def test_where_no_file_fits_the_verdict_is_bad(client, tmp_path):
    search, units = delivered(client, tmp_path, max_megabytes=0.5)
    assert units == ranked_units(6)[0]
    assert [each.text for each in search.status().test.verdict if each.tone == "bad" and "max_megabytes" in each.text]


def test_a_winner_that_integers_ruin_gives_way(client, tmp_path):
    best, second, *_ = ranked_units(6)
    assert delivered(client, tmp_path, f"ruined_units={best}", integer=True)[1] == second


def test_a_point_on_the_front_can_be_downloaded(client, tmp_path):
    search = client.submit(scripted_spec(units=8, max_trials=8, keep=1, deploy={"format": "onnx"})).wait()
    front = search.pareto_front("file_megabytes")
    assert len(front) > 1
    assert {trial.number for trial in search.trials() if trial.has_model} == {trial.number for trial in front}
    file = search.download_model(tmp_path / "smallest.onnx", trial=front[0].number)
    assert json.loads(file.read_text()) == front[0].params == {"units": 11}
