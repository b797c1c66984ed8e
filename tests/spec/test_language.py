from random import Random

import pytest

from cnntune import InputError, TooLargeError
from cnntune.spec.network.survey import survey
from tests.spec.plans import info_of, plan_of, values_of

CONV = {"type": "Conv2D", "filters": 8, "kernel_size": 3}


def dense(units=8, **arguments):
    return {"type": "Dense", "units": units, **arguments}


def types_of(plan, params=None):
    return [layer.type for layer in plan.blueprint(params or {}).leaves()]


def test_one_name_for_two_parameters_is_refused_with_both_places():
    layer = {
        "type": "Conv2D",
        "filters": {"min": 32, "max": 128, "name": "n"},
        "kernel_size": {"values": [2], "name": "n"},
    }
    with pytest.raises(InputError, match=r"layers\[0\]\.filters and at model\.layers\[0\]\.kernel_size"):
        plan_of([layer])


def test_steps_give_clean_values_and_an_unreached_end_is_named():
    rate = {"min": 0, "max": 0.5, "step": 0.1}
    plan = plan_of([dense({"min": 32, "max": 512, "step": 128}), {"type": "Dropout", "rate": rate}])
    assert values_of(plan, "dense_1.units") == [32, 160, 288, 416]
    assert values_of(plan, "dropout_1.rate") == [0, 0.1, 0.2, 0.3, 0.4, 0.5]
    assert [warning for warning in survey(plan).warnings if "512 is never reached" in warning]


def test_a_range_is_whole_only_where_the_argument_is():
    training = {"optimizer": {"type": "SGD", "learning_rate": {"min": 1, "max": 10}}}
    plan = plan_of([dense({"min": 1, "max": 8, "log": True})], training=training)
    points = [plan.space.sample(Random(seed)) for seed in range(300)]
    assert {point["dense_1.units"] for point in points} == set(range(1, 9))
    assert len({point["optimizer.learning_rate"] for point in points}) > 250


def test_a_range_inside_one_of_is_whole_too():
    assert values_of(plan_of([dense({"one_of": {"few": {"min": 2, "max": 4}}})]), "dense_1.units.few") == [2, 3, 4]


def test_a_log_step_is_a_factor():
    assert values_of(plan_of([dense({"min": 16, "max": 128, "step": 2, "log": True})]), "dense_1.units") == [
        16,
        32,
        64,
        128,
    ]


def test_a_point_holds_only_the_parameters_of_its_layers():
    plan = plan_of([{"repeat": {"min": 1, "max": 4, "name": "n"}, "layers": [dense({"values": [4, 8], "name": "u"})]}])
    points = list(plan.space.points())
    assert len(points) == 2 + 4 + 8 + 16
    assert all(set(point) == {"n", *(f"u[{index}]" for index in range(point["n"]))} for point in points)


def test_a_ref_means_the_same_repetition_or_an_outer_value():
    block = [dense({"values": [4, 5], "name": "u"}), dense({"ref": "u"}), dense({"ref": "last"})]
    plan = plan_of([{"repeat": 2, "layers": block}, dense({"values": [7], "name": "last"})])
    layers = list(plan.blueprint({"u[0]": 4, "u[1]": 5, "last": 7}).leaves())
    assert [layer.output_shape[-1] for layer in layers[1:8]] == [4, 4, 7, 5, 5, 7, 7]


def test_one_of_chooses_layers_and_values():
    options = {"adam": "Adam", "sgd": {"type": "SGD", "momentum": {"values": [0.5, 0.9]}}}
    head = {"one_of": {"flat": ["Flatten"], "pooled": [{"type": "GlobalAvgPool2D"}]}, "name": "head"}
    plan = plan_of([head], training={"optimizer": {"one_of": options}})
    assert len(list(plan.space.points())) == 2 * 3
    point = {"head": "pooled", "optimizer": "sgd", "optimizer.sgd.momentum": 0.9}
    assert types_of(plan, point) == ["Rescaling", "GlobalAveragePooling2D", "Dense"]
    assert plan.recipe(point).optimizer.momentum == 0.9


def test_a_residual_projects_only_where_shapes_differ():
    same = {**CONV, "padding": "same"}
    plan = plan_of([{"residual": [{**same, "strides": 2}]}, {"residual": [same]}])
    _, first, second, *_ = plan.blueprint({}).layers
    assert [layer.output_shape for layer in first.shortcut] == [(14, 14, 8)]
    assert second.shortcut == ()


@pytest.mark.parametrize(
    ("layers", "info", "expected"),
    [
        ([CONV], info_of(), ["Rescaling", "Conv2D", "Flatten", "Dense"]),
        (["Flatten", dense(10, activation="softmax")], info_of(), ["Rescaling", "Flatten", "Dense"]),
        (["Flatten", dense(10), "Softmax"], info_of(), ["Rescaling", "Flatten", "Dense", "Softmax"]),
        (["Flatten", dense(1, activation="sigmoid")], info_of(classes=2), ["Rescaling", "Flatten", "Dense"]),
        ([{"type": "Rescaling", "scale": 0.5}], info_of(), ["Rescaling", "Flatten", "Dense"]),
        (["Normalization"], info_of(), ["Normalization", "Flatten", "Dense"]),
        ([dense(1)], info_of((5,), classes=0), ["Rescaling", "Dense"]),
        ([{**CONV, "type": "Conv1D"}], info_of((50,)), ["Rescaling", "Reshape", "Conv1D", "Flatten", "Dense"]),
    ],
)
def test_the_data_set_gives_both_ends_of_the_model(layers, info, expected):
    assert types_of(plan_of(layers, info)) == expected


def test_impossible_shapes_are_skipped_and_counted():
    blocks = {"repeat": {"min": 1, "max": 6}, "layers": [CONV, "MaxPooling2D"]}
    report = survey(plan_of([blocks], info_of((8, 8, 1))))
    assert report.usable_share == pytest.approx(1 / 6)


def test_keys_left_out_are_fixed_defaults():
    plan = plan_of([dense()])
    recipe = plan.recipe({})
    assert (recipe.epochs, recipe.batch_size, recipe.optimizer.type, recipe.optimizer.learning_rate) == (
        10,
        32,
        "Adam",
        1e-3,
    )
    assert (plan.objective, plan.spec.search.max_trials, plan.space.parameters) == ("val_accuracy", 20, ())
    assert plan_of([dense()], info_of(classes=0)).objective == "val_loss"
    assert plan_of([dense()], search={"algorithm": "grid"}).spec.search.max_trials is None


def test_the_fixed_spec_builds_the_same_model():
    plan = plan_of(info=info_of((32, 32, 3)), model={"template": "residual"}, training={"epochs": {"values": [3, 4]}})
    point = plan.space.at(1.0)
    document = plan.fixed_spec(point)
    fixed = plan_of(document["model"]["layers"], plan.info, training=document["training"])
    assert fixed.space.parameters == ()
    assert fixed.recipe({}) == plan.recipe(point)
    assert fixed.blueprint({}).parameter_count == plan.blueprint(point).parameter_count


@pytest.mark.parametrize(
    ("layers", "sections", "message"),
    [
        ([{**CONV, "type": "Conv2d"}], {}, r"layers\[0\]\.type: .*Did you mean Conv2D"),
        ([{**CONV, "kernal_size": 3}], {}, r"layers\[0\]\.kernal_size: .*Did you mean kernel_size"),
        ([{**CONV, "activation": {"values": ["relu", "rleu"]}}], {}, r"activation: .*Did you mean .*relu"),
        ([{**CONV, "input_shape": [8, 8, 1]}], {}, "comes from the data set"),
        ([{"type": "Conv2D", "filters": 8}], {}, r"kernel_size: This is required"),
        ([dense({"min": 0, "max": 8})], {}, r"units: Should be greater than 0"),
        ([dense(True)], {}, "units: Should be a whole number, not true"),
        ([dense(4)], {"training": {"epochs": True}}, "epochs: Should be a whole number, not true"),
        ([dense(4)], {"training": {"batch_size": True}}, "batch_size: Should be a whole number, not true"),
        ([dense({"min": 9, "max": 8})], {}, "swap them"),
        ([dense({"min": 1, "max": 8, "step": 0.5})], {}, r"units: Should be a whole number"),
        ([dense({"ref": "unit"}), dense({"values": [1], "name": "units"})], {}, "Did you mean units"),
        (
            [{"one_of": {"a": [dense({"values": [1], "name": "u"})], "b": []}}, dense({"ref": "u"})],
            {},
            "may be missing",
        ),
        ([{"repeat": 2.5, "layers": []}], {}, r"repeat: Should be a whole number"),
        ([{"repeat": 9, "layers": [CONV, "MaxPooling2D"]}], {}, r"layers\[0\]\.layers\[0\]: No model.*Conv2D"),
        (["Flatten", dense(3, activation="softmax")], {}, r"layers\[1\]: .*10 classes"),
        ([dense()], {"search": {"objective": "val_acuracy"}}, r"search\.objective: .*Did you mean val_accuracy"),
        ([dense()], {"search": {"objective": "val_mae"}}, "has no val_mae"),
        ([dense()], {"search": {"max_parameters": 10}}, r"search\.max_parameters: No model"),
        ([dense()], {"search": {"target": 95}}, "Did you mean 0.95"),
        ([dense()], {"search": {"start_with": [{"units": 3}]}}, r"start_with\[0\]\.units"),
        ([dense()], {"training": {"optimizer": "Adm"}}, "Did you mean Adam"),
        ([dense()], {"training": {"optimizer": {"lr": 0.1}}}, r"optimizer\.lr: .*learning_rate"),
        ([dense()], {"training": {"batch_size": "big"}}, r"batch_size: Should be a whole number or 'auto'"),
        ([dense(500)], {"training": {"method": "genetic"}}, "over 100,000 parameters"),
        ([dense()], {"serach": {}}, "Did you mean search"),
    ],
)
def test_a_fault_names_its_place_and_mend(layers, sections, message):
    with pytest.raises(InputError, match=message):
        survey(plan_of(layers, **sections))


def test_nested_repeats_are_bounded():
    layers = [dense()]
    for _ in range(6):
        layers = [{"repeat": 100, "layers": layers}]
    with pytest.raises(TooLargeError, match="2000 layers"):
        plan_of(layers)


def test_an_unusual_kernel_gets_a_warning():
    report = survey(plan_of([{**CONV, "kernel_size": {"min": 32, "max": 128}}], info_of((200, 200, 3))))
    assert any("kernel 128 wide" in warning for warning in report.warnings)
