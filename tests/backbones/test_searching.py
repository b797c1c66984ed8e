"""Backbones in specs, and how a search with no spec spends its budget on them."""

import json
import re
import shutil
import zipfile

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from cnntune import Client
from cnntune.runtime import added_weights, weights
from cnntune.spec.backbones.catalogue import CATALOGUE, FOR_PICTURES
from cnntune.spec.errors import InputError, SetupError
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.training.backbones import finder
from tests.real_data import real_data
from tests.service.conftest import api_on
from tests.spec.plans import editors_validator, info_of, plan_of, values_of

PHOTOS = info_of((224, 224, 3), samples=3000)


@pytest.mark.parametrize(
    ("model", "place", "message"),
    [
        ({"backbone": "resnet19"}, "model.backbone.name", "resnet18"),
        ({"backbone": {"name": "resnet18", "resolution": {"values": [8, 64]}}}, "model.backbone.resolution", "32"),
        ({"backbone": "../../etc/passwd"}, "model.backbone.name", "no backbone"),
        ({"backbone": "resnet18./../x"}, "model.backbone.name", "no backbone"),
        ({"layers": [], "head": {}}, "model", "for a backbone"),
    ],
)
def test_a_fault_is_named_with_its_place(model, place, message):
    with pytest.raises(InputError, match=message) as caught:
        parse_spec({"dataset": "d", "model": model})
    assert caught.value.faults[0].field == place


def test_every_part_is_searchable_and_the_winner_is_a_spec():
    backbone = {"name": {"values": ["resnet18", "convnext_tiny"]}, "resolution": {"min": 64, "max": 128}}
    model = {"backbone": backbone | {"fine_tune": {"values": [0, 2]}}, "head": {"shrinkage": {"min": 0.1, "max": 2}}}
    plan = plan_of(info=PHOTOS, model=model, training={"optimizer": {"learning_rate": {"values": [1e-5, 1e-4]}}})
    editors_validator().validate(plan.spec.document())
    assert [len(plan.space.at(end)) for end in (0.0, 0.99)] == [4, 5]
    for point in map(plan.space.at, (0.0, 0.99)):
        fixed = plan_of(info=PHOTOS, **plan.fixed_spec(point))
        assert (fixed.source.model({}), fixed.recipe({})) == (plan.source.model(point), plan.recipe(point))


def test_backbones_are_the_default_only_for_photos_and_where_they_fit():
    def names(info=PHOTOS, **sections):
        compiled = plan_of(info=info, **sections).spec.backbones()
        return compiled and set(compiled.names)

    assert names() == names(model={"backbone": "auto"}) == {"mobilenet_v3_large", "convnext_tiny", "dinov2_small"}
    assert names(search={"max_parameters": 2_000_000}) == {"mobilenet_v3_small"}
    assert names(search={"from_scratch": True}) is names(search={"max_parameters": 500_000}) is names(info_of()) is None
    plan = plan_of(info=PHOTOS, model={"backbone": "auto"}, search={"algorithm": "random"})
    assert values_of(plan, "backbone") == [name for name in FOR_PICTURES if not name.endswith("_base")]


@pytest.mark.parametrize(
    "sections",
    [
        {"search": {"start_from": "c0123456789ab"}},
        {"search": {"algorithm": "bayesian"}},
        {"training": {"epochs": 3}},
        {"training": {"class_weights": "balanced"}},
    ],
    ids=str,
)
def test_no_other_key_turns_backbones_into_networks_from_scratch(sections):
    assert "mobilenet_v3_large" in plan_of(info=PHOTOS, **sections).spec.backbones().names


@pytest.fixture
def two_flowers(tmp_path):
    for name in ("dandelion", "roses"):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for photo in sorted((real_data("flowers") / name).iterdir())[:50]:
            shutil.copy(photo, tmp_path / "photos" / name)
    return tmp_path / "photos"


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))


def test_photos_with_no_spec_get_a_backbone_and_its_credit(real_client, two_flowers, tmp_path):
    search = real_client.submit({"search": {"max_trials": 1}}, dataset=two_flowers).wait(300)
    assert search.best.score >= 0.9
    card = json.loads(zipfile.ZipFile(search.download_model(tmp_path / "m.keras")).read("cnntune.json"))
    assert (card["backbones"][0]["name"], card["backbones"][0]["licence"]) == ("mobilenet_v3_large", "Apache-2.0")
    assert "non-commercial" in card["backbones"][0]["caveat"]
    assert "backbone" in search.best_spec()["model"]
    verdict = " ".join(finding.text for finding in search.status().test.verdict)
    assert re.search(r"The winner is a linear head on pretrained MobileNetV3[\w -]* at \d+ pixels", verdict)


@pytest.mark.usefixtures("offline")
def test_without_weights_or_a_network_photos_train_from_scratch(two_flowers, tmp_path):
    with api_on(tmp_path / "home") as api:
        client = Client(api.url, progress=False)
        report = client.check({}, dataset=two_flowers)
        assert report.warnings[0].startswith("Training from scratch. The weights of mobilenet_v3_large are not on")
        assert "layers" in report.spec["model"]
        with pytest.raises(InputError, match="CNNTUNE_WEIGHTS"):
            client.check({"model": {"backbone": "resnet18"}}, dataset=two_flowers)


def test_a_folder_of_weights_serves_without_a_network_unless_it_is_damaged(tmp_path, request):
    name = "mobilenet_v3_small"
    shutil.copy(weights.fetch(name), file := tmp_path / f"{name}.safetensors")
    request.getfixturevalue("offline")
    assert weights.fetch(name, tmp_path) == file
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(SetupError, match="damaged"):
        weights.fetch(name, tmp_path)


@pytest.mark.parametrize("name", CATALOGUE)
def test_a_publishers_file_would_pass_as_an_operators(name):
    assert added_weights.credit_of(f"{name}.own", weights.fetch(name)).revision == CATALOGUE[name].sha256


@pytest.mark.parametrize(
    ("key", "shape"),
    [
        ("conv_stem.weight", (16, 1, 3, 3)),
        ("blocks.2.0.conv_dw.weight", (96, 1, 3, 3)),
        ("bn1.running_mean", None),
        ("blocks.0.0.se.conv_reduce.bias", None),
    ],
)
def test_own_weights_with_a_tensor_amiss_are_refused_by_its_name(tmp_path, key, shape):
    tensors = load_file(weights.fetch("mobilenet_v3_small"))
    del tensors[key]
    save_file(tensors | ({key: np.zeros(shape, np.float32)} if shape else {}), file := tmp_path / "own.safetensors")
    with pytest.raises(SetupError, match=f"has no {key} that fits"):
        added_weights.credit_of("mobilenet_v3_small.own", file)


def test_a_hypermodel_is_refused_own_weights_that_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("CNNTUNE_WEIGHTS", str(tmp_path))
    kept, own = tmp_path / "kept", tmp_path / "resnet18.own.safetensors"
    monkeypatch.setattr(finder, "_finders", [lambda name: kept])
    kept.write_text("first")
    own.write_text("first")
    assert finder.find("resnet18.own") == kept
    own.write_text("second")
    with pytest.raises(SetupError, match="has changed"):
        finder.find("resnet18.own")


def test_an_operators_own_weights_are_used_credited_and_kept(real_server, real_client, two_flowers, tmp_path):
    def spec(*names):
        backbone = {"name": {"values": names}, "resolution": 96}
        return {"model": {"backbone": backbone}, "search": {"algorithm": "grid"}}

    name, tensors = "mobilenet_v3_small.blind", load_file(weights.fetch("mobilenet_v3_small"))
    file = real_server.weights / f"{name}.safetensors"
    with pytest.raises(InputError, match="has added no weights"):
        real_client.check(spec(name), dataset=two_flowers)
    save_file({key: value for key, value in tensors.items() if key != "conv_head.weight"}, file)
    with pytest.raises(InputError, match=r"no conv_head\.weight"):
        real_client.check(spec(name), dataset=two_flowers)

    save_file(tensors | {"conv_stem.weight": np.zeros_like(tensors["conv_stem.weight"])}, file, {"license": "MIT"})
    search = real_client.submit(spec("mobilenet_v3_small", name), dataset=two_flowers).wait(300)
    sighted, blind = sorted(search.trials(), key=lambda trial: trial.number)
    assert (sighted.score > 0.8, blind.score) == (True, 0.5)
    card = json.loads(zipfile.ZipFile(search.download_model(tmp_path / "m.keras", trial=2)).read("cnntune.json"))
    assert (card["backbones"][0]["name"], card["backbones"][0]["licence"]) == (name, "MIT")

    save_file(tensors, file)
    with pytest.raises(InputError, match="has changed"):
        real_client.submit(spec(name), dataset=two_flowers)
