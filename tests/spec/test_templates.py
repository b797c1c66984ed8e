import jsonschema
import pytest

from cnntune.spec.defaults.templates import image_size
from cnntune.spec.network.survey import survey
from cnntune.spec.sections.recipe import Recipe
from cnntune.spec.sections.search import parse_spec
from cnntune.spec.text.document import read_document
from tests.real_data import ROOT
from tests.spec.plans import editors_validator, info_of, plan_of

EVERY_KIND = [
    info_of((8, 8, 1)),
    info_of((1, 5, 1)),
    info_of((64, 64, 3), samples=3000),
    info_of((300, 200, 3), classes=0),
    info_of((28, 28, 1), samples=5_000_000),
    info_of((67, 40, 1), kind="audio"),
    info_of((16000, 1), kind="audio"),
    info_of((16, 4096), kind="sequences"),
    info_of((3, 2)),
    info_of((30,), classes=0),
]


@pytest.mark.parametrize("info", EVERY_KIND, ids=lambda info: f"{info.kind}{info.shape}")
def test_every_kind_of_data_gets_a_space_that_can_all_be_built(info):
    plan = plan_of(info=info, search={"from_scratch": True})
    assert survey(plan).usable_share == 1
    assert plan.starting_points() == [plan.space.at(0.5)]
    editors_validator().validate(plan.spec.document())


@pytest.mark.parametrize(
    ("template", "shape", "telltale"),
    [("vgg", (32, 32, 3), "Conv2D"), ("separable", (32, 32, 3), "SeparableConv2D"), ("1d", (100, 3), "Conv1D")],
)
def test_a_named_template_searches_only_its_layers(template, shape, telltale):
    plan = plan_of(info=info_of(shape), model={"template": template})
    assert telltale in {layer.type for layer in plan.blueprint(plan.space.at(0.5)).leaves()}
    assert plan.recipe({}) == Recipe()


def test_more_time_buys_larger_models_and_pictures():
    native = info_of((64, 64, 3), samples=3000)
    info = native.model_copy(update={"photo_side": 300})
    plans = [plan_of(info=info, search={"max_minutes": minutes, "from_scratch": True}) for minutes in (1, 10, 120)]
    flops = [plan.blueprint(plan.space.at(0.5)).flops for plan in plans]
    assert flops == sorted(set(flops))
    assert [image_size(plan.spec, info)[0] for plan in plans] == [32, 64, 96]
    assert image_size(plans[-1].spec, native) == (64, 64)


def test_the_users_own_keys_and_limits_win():
    plan = plan_of(training={"epochs": 3}, search={"max_parameters": 20_000})
    assert plan.recipe(plan.space.at(0.5)).epochs == 3
    assert plan.blueprint(plan.starting_points()[0]).parameter_count <= 20_000


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/**/*.yaml")), ids=lambda path: path.name)
def test_the_examples_are_specs_to_us_and_to_editors(path):
    document = read_document(path.read_bytes())
    assert parse_spec(document).dataset.source
    editors_validator().validate(document)


@pytest.mark.parametrize(
    "layer", [{"type": "Dense", "unit": 3}, {"type": "Dens"}, {"type": "Dense", "units": {"min": 1}}]
)
def test_the_schema_refuses_a_bad_layer(layer):
    with pytest.raises(jsonschema.ValidationError):
        editors_validator().validate({"dataset": "data", "model": {"layers": [layer]}})
