"""Each limit that the manual states, at its edge and one past it."""

import json

import pytest

from cnntune import InputError, TooLargeError
from cnntune.api.routes import models
from cnntune.spec.language.compiler import compile_spec
from cnntune.spec.limits import Limits
from cnntune.spec.text.document import read_document

DENSE = {"type": "Dense", "units": 1}
DROPOUT = {"type": "Dropout", "rate": {"values": [0.1, 0.2]}}


def spec(*layers, **sections):
    return json.dumps({"dataset": "builtin:digits", "model": {"layers": layers}, **sections})


def many(layer, count):
    """From repeats within repeats."""
    hundreds, rest = divmod(count, 100)
    return [{"repeat": hundreds, "layers": [{"repeat": 100, "layers": [layer]}]}, {"repeat": rest, "layers": [layer]}]


SPECS = {
    "bytes": (256 * 1024, lambda size: spec().ljust(size), "256 KB"),
    "layers": (2000, lambda count: spec(*many("ReLU", count)), "2000 layers"),
    "parameters": (1000, lambda count: spec(*many(DROPOUT, count)), "1000 parameters"),
    "repetitions": (100, lambda count: spec({"repeat": count, "layers": ["ReLU"]}), "0 to 100"),
    "listed values": (1000, lambda count: spec({**DENSE, "units": {"values": list(range(1, count + 1))}}), "1000"),
    "trials": (1_000_000, lambda count: spec(search={"max_trials": count}), "1000000"),
    "epochs": (100_000, lambda count: spec(training={"epochs": count}), "100000"),
    # After 100 units, and before 10 classes, a unit brings 111 weights. The rest of the model has 6,510.
    "weights": (
        (10**9 - 6510) // 111,
        lambda units: spec("Flatten", {**DENSE, "units": 100}, {**DENSE, "units": units}),
        "1,000,000,000",
    ),
}


@pytest.mark.parametrize("limit", SPECS)
def test_a_spec_at_a_limit_is_taken_and_one_past_it_is_refused(api, limit):
    most, text_of, named = SPECS[limit]
    within, beyond = (api.post("/v1/searches/check", content=text_of(amount)) for amount in (most, most + 1))
    assert within.status_code == 200, within.text
    assert beyond.status_code in (413, 422)
    assert named in beyond.json()["detail"]


@pytest.mark.parametrize(
    ("most", "text_of"),
    [(40, lambda depth: "[" * depth + "1" + "]" * depth), (20_000, lambda count: json.dumps([0] * (count - 1)))],
    ids=["depth", "values"],
)
def test_a_document_at_a_limit_is_read(most, text_of):
    assert read_document(text_of(most)) == json.loads(text_of(most))
    with pytest.raises(TooLargeError):
        read_document(text_of(most + 1))


def test_blocks_that_hold_no_layers_are_bounded_too():
    def hollow(parts):
        """The list is one part, each block one, and each repetition one."""
        blocks, rest = divmod(parts - 1, 101)
        return [{"repeat": 100, "layers": []}] * blocks + [{"repeat": rest - 1, "layers": []}]

    assert compile_spec(hollow(12_000), {}).layer_count == 12_000
    with pytest.raises(TooLargeError, match="12,000"):
        compile_spec(hollow(12_001), {})


@pytest.mark.parametrize("limit", Limits.model_fields)
def test_a_data_set_may_reach_each_limit(limit):
    Limits().check(limit, getattr(Limits(), limit), "It")
    with pytest.raises(TooLargeError, match=limit.upper()):
        Limits().check(limit, getattr(Limits(), limit) + 1, "It")


@pytest.mark.parametrize("sent", [bytes, lambda size: iter([bytes(size)])], ids=["declared", "streamed"])
def test_a_body_may_reach_its_limit(api, monkeypatch, sent):
    monkeypatch.setattr(models, "MAX_SAMPLE_BYTES", 64)
    monkeypatch.setattr(api.service.settings, "limits", Limits(upload_bytes=64))
    for path, taken in (("/v1/datasets?wait=false", 201), ("/v1/searches/none/predict", 404)):
        assert [api.post(path, content=sent(size)).status_code for size in (64, 65)] == [taken, 413]


@pytest.mark.parametrize(
    ("weights", "searched"),
    [
        ({"min": 2, "mid": 1}, []),
        ({"min": 1, "max": 3, "step": 2}, []),
        ({"values": 2, "ref": 1, "one_of": 3}, []),
        ({"max": {"min": 1, "max": 3}}, ["1 to 3"]),
        ({"filters": {"min": 1, "max": 3}}, ["1 to 3"]),
        ({"values": ["none", {"min": 2}]}, ['none, {"min": 2}']),
        ({"one_of": {"even": "none", "own": {"min": 2, "max": {"values": [1, 2]}}}}, ["even, own", "1, 2"]),
    ],
)
def test_a_class_may_have_any_name(weights, searched):
    compiled = compile_spec([], {"class_weights": weights})
    assert list(map(str, compiled.space.parameters)) == searched
    assert searched or compiled.training["class_weights"] == weights


def test_one_answer_names_every_fault(api):
    text = spec({"type": "Dence"}, {**DENSE, "units": {"min": 9, "max": 3}}, training={"epoch": 1}, search={"sed": 1})
    faults = api.post("/v1/searches/check", content=text).json()["errors"]
    assert {each["field"] for each in faults} == {
        *("model.layers[0].type", "model.layers[1].units", "training.epoch", "search.sed")
    }
    with pytest.raises(InputError) as refusal:
        compile_spec([{**DENSE, "units": {"min": 9, "max": 3, "name": "n"}}, {**DENSE, "units": {"ref": "n"}}], {})
    assert [fault.field for fault in refusal.value.faults] == ["model.layers[0].units"]
