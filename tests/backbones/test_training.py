"""Heads, fine-tuning and the exported model, on the smallest backbone."""

import os
from dataclasses import replace

import keras
import numpy as np
import pytest
import soundfile
import tensorflow as tf
from PIL import Image
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge

from cnntune.dataset.importing import import_dataset
from cnntune.dataset.packed.reader import PackedSet
from cnntune.runtime import weights
from cnntune.runtime.model_file import add_card
from cnntune.spec.backbones.block_range import BlockRange, InputAdapter
from cnntune.spec.backbones.sections import ChosenBackbone
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.sections.search import parse_spec
from cnntune.spec.tasks import TASKS
from cnntune.spec.wire.model_card import ModelCard
from cnntune.worker.contract import Assignment
from cnntune.worker.training.backbones import features
from cnntune.worker.training.backbones.frozen import TensorFlowPass
from cnntune.worker.training.backbones.model import FeatureExtractor
from cnntune.worker.training.backbones.openvino_pass import OpenVinoPass
from cnntune.worker.training.backbones.shares import rows_to_learn_from, stratified_share
from cnntune.worker.training.backbones.solving import Standardiser, _ridge, solve
from cnntune.worker.training.backbones.tensors import Tensors
from cnntune.worker.training.backbones.tuned import FoldedBlocks, LiveBlocks
from cnntune.worker.training.engines.fast import normalization
from cnntune.worker.training.export.converting import convert
from cnntune.worker.training.export.formats import onnx, tflite
from cnntune.worker.training.export.predicting import DeliveredModel
from cnntune.worker.training.internals.tensorflow import uses_onednn
from cnntune.worker.training.sources.weights import name_arrays, named_arrays
from tests.training.trials import assign, split_arrays, train

SMALL = {"name": "mobilenet_v3_small", "resolution": 64}


def pretrained(data, backbone=SMALL, head=None, **training):
    model = {"backbone": backbone} | ({"head": head} if head else {})
    spec = parse_spec({"dataset": "d", "model": model, "training": {"mixed_precision": False, **training}})
    return Assignment(SearchPlan(spec, PackedSet.open(data).info), data, "trial", {}, 1)


@pytest.mark.parametrize("width", [20, 400], ids=["more samples", "more features"])
def test_solved_heads_are_ridge_regression_and_discriminant_analysis(width):
    random, rows = np.random.default_rng(0), np.arange(300)
    x = (random.normal(size=(900, width)) + 2 * np.eye(3, width)[np.arange(900) % 3]).astype(np.float32)
    kernel, bias, _ = solve(TASKS["regression"], x.__getitem__, rows, x[:300, :2] ** 2, np.ones(2), 0.5)
    np.testing.assert_allclose(x @ kernel + bias, Ridge(150).fit(x[:300], x[:300, :2] ** 2).predict(x), atol=1e-3)
    shrinkage = 1e-4 if width < 300 else 1.0
    kernel, bias, _ = solve(TASKS["classification"], x.__getitem__, rows, rows % 3, np.ones(3), shrinkage)
    peer = LinearDiscriminantAnalysis("lsqr", shrinkage=shrinkage / (1 + shrinkage)).fit(x[:300], rows % 3)
    assert np.mean((x[300:] @ kernel + bias).argmax(1) == peer.predict(x[300:])) > 0.97


@pytest.mark.parametrize(
    ("backbone", "head"),
    [
        ([SMALL, SMALL | {"resolution": 32, "zoom": 1.34}], None),
        (SMALL | {"fine_tune": 2}, {"units": 32, "dropout": 0.2}),
        (SMALL | {"fine_tune": 4, "batch_norm": "live"}, None),
        (SMALL | {"pooling": "covariance"}, {"flips": "horizontal_and_vertical"}),
        (SMALL, {"flips": "horizontal", "average_flips": False}),
        (
            [SMALL | {"fine_tune": 5, "pooling": "covariance", "batch_norm": "live"}, SMALL | {"resolution": 32}],
            {"flips": "horizontal"},
        ),
    ],
    ids=["two, solved", "fine-tuned", "live", "averaged", "copies", "all at once"],
)
def test_the_plain_keras_file_takes_raw_pixels_and_gives_the_score(trainer, ten_digits, tmp_path, backbone, head):
    assignment = pretrained(ten_digits, backbone, head, epochs=5)
    result = train(trainer, assignment)
    test = trainer.export(assignment, result.weights, tmp_path / "m.keras", evaluate=True)
    model = keras.saving.load_model(tmp_path / "m.keras")
    for part, metrics, prefix in (("validation", result.curve[-1], "val_"), ("test", test.metrics, "")):
        x, y = split_arrays(ten_digits, part)
        chances = model(x.astype(np.float32)).numpy()
        assert np.mean(chances.argmax(1) == y) == pytest.approx(metrics[f"{prefix}accuracy"])
        assert -np.log(chances[np.arange(len(y)), y]).mean() == pytest.approx(metrics[f"{prefix}loss"], abs=2e-3)
    assert test.score > 0.75
    assert model.count_params() == assignment.plan.blueprint({}).parameter_count
    # Frozen blocks are never stored. Live ones are stored both folded, for the export, and unfolded, to train on from.
    for is_unfolded in (False, True):
        stored = [array.size for name, array in result.weights.items() if ("_unfolded" in name) == is_unfolded]
        assert sum(stored) < 0.9 * model.count_params()


def test_fine_tuning_starts_from_the_solved_head_and_resumes_exactly(trainer, ten_digits):
    solved = train(trainer, pretrained(ten_digits)).curve[0]
    assignment = pretrained(ten_digits, SMALL | {"fine_tune": 1}, epochs=2, optimizer={"learning_rate": 1e-5})
    whole, first = train(trainer, assignment), train(trainer, assignment, pause_after=1)
    assert first.curve[0]["val_loss"] == pytest.approx(solved["val_loss"], abs=0.1)
    # Version 0.2.0 stored a step count and a rate between the weights and Adam's two slots for each.
    values = named_arrays("state", first.state)
    count = len(values) // 3
    older = first.state | name_arrays("state", [*values[:count], np.array(9), np.array(1e-5), *values[count:]])
    assert first.curve + train(trainer, assignment, older).curve == whole.curve
    assert whole.curve[1]["loss"] < whole.curve[0]["loss"]


@pytest.mark.parametrize("kind", [FoldedBlocks, LiveBlocks])
@pytest.mark.usefixtures("trainer")
def test_tuned_blocks_get_the_gradients_that_keras_gives(monkeypatch, kind):
    monkeypatch.setattr(normalization, "_FEWEST_VALUES_IN_PASSES", 0)
    backbone = ChosenBackbone(**SMALL, fine_tune=1)
    tuned = kind(backbone, Tensors(weights.fetch(backbone.name)), "blocks", onednn=uses_onednn())
    maps = tf.constant(np.random.default_rng(0).normal(size=(4, *backbone.frozen.size.shape)), tf.float32)

    def in_keras():
        if kind is LiveBlocks:
            return tuned._model(maps, training=True)
        return tuned._model.stateless_call(tuned._folded(), [], maps)[0]

    def gradients(forward):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(forward() ** 2)
        return tape.gradient(loss, [variable.value for variable in tuned.variables])

    expected = gradients(in_keras)
    largest = max(np.abs(each).max() for each in expected)
    for ours, theirs in zip(gradients(lambda: tuned._forward(maps, True)), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(theirs).max() + 1e-6 * largest)


def test_frozen_layers_run_once_for_all_trials_and_tasks_with_tags_work(trainer, tagged, monkeypatch):
    assert train(trainer, pretrained(tagged)).curve[0]["val_average_precision"] > 0.9
    monkeypatch.setattr(features, "_kept_pass", None)
    assert train(trainer, pretrained(tagged, head={"shrinkage": 0.1})).curve[0]["val_average_precision"] > 0.9


def test_a_hypermodel_can_have_a_backbone(trainer, code, ten_digits):
    code("""
        import cnntune
        def build(hp, input_shape, num_classes):
            base = cnntune.backbone("mobilenet_v3_small", input_shape, resolution=64)
            model = Sequential([Input(input_shape), base, BatchNormalization(momentum=0.5), Dense(num_classes, "softmax")])
            model.compile("adam", "sparse_categorical_crossentropy")
            return model
    """)  # noqa: E501
    result = train(trainer, assign(ten_digits, hypermodel="models.py:build", epochs=3))
    assert result.curve[-1]["val_accuracy"] > 0.7
    assert ("255" in result.profile.input_scaling.split(":")[-1], result.profile.warnings) == (False, ())


def test_a_backbone_hears_spectrograms_and_converts_to_onnx_and_litert(trainer, tmp_path):
    time, clips = np.arange(4000) / 8000, {}
    for n in range(40):
        (folder := tmp_path / "clips" / ("low", "high")[n % 2]).mkdir(parents=True, exist_ok=True)
        clips[n] = (0.4 * np.sin(2 * np.pi * (300 + 1500 * (n % 2) + 9 * n) * time)).astype(np.float32)
        soundfile.write(folder / f"{n}.wav", clips[n], 8000, "FLOAT")
    info = import_dataset(tmp_path / "clips", ImportOptions(), tmp_path / "packed")
    assignment = pretrained(tmp_path / "packed", SMALL | {"blocks": 4})
    trainer.export(assignment, train(trainer, assignment).weights, tmp_path / "m.keras", evaluate=False)
    add_card(tmp_path / "m.keras", ModelCard(search_id="s", trial=1, data=info))
    for name, runtime in (("m.onnx", onnx), ("m.tflite", tflite)):
        convert(DeliveredModel(tmp_path / "m.keras"), tmp_path / name)
        answers = runtime.run(tmp_path / name)(np.stack(list(clips.values()))).argmax(1)
        assert [list(info.classes)[answer] for answer in answers] == ["low", "high"] * 20


def test_zoom_shows_both_runtimes_only_the_middle(ten_digits):
    x, _ = split_arrays(ten_digits, "validation")
    block_range, tensors = BlockRange("mobilenet_v3_small", 64), Tensors(weights.fetch("mobilenet_v3_small"))
    expected = TensorFlowPass(block_range, InputAdapter((4, 4, 1)), tensors, batch=8)(x[:8, 2:6, 2:6])
    zoomed = InputAdapter((8, 8, 1), zoom=(2, 2))
    np.testing.assert_allclose(TensorFlowPass(block_range, zoomed, tensors, batch=8)(x[:8]), expected, atol=1e-4)
    fast = OpenVinoPass(block_range, zoomed, tensors, x.dtype, 1, bfloat16=False)
    np.testing.assert_allclose(fast(x[:8]), expected, atol=2e-3)


def test_live_batch_normalisation_resumes_exactly_and_learns_at_a_high_rate(trainer, ten_digits):
    live = SMALL | {"fine_tune": 2, "batch_norm": "live"}
    assignment = pretrained(ten_digits, live, epochs=3, optimizer={"learning_rate": 1e-3}, schedule="cosine")
    whole, first = train(trainer, assignment), train(trainer, assignment, pause_after=1)
    assert first.curve + train(trainer, assignment, first.state).curve == whole.curve
    assert whole.curve[-1]["loss"] < whole.curve[0]["loss"] / 2
    assert whole.curve[-1]["val_accuracy"] > 0.75


def test_a_cut_cache_of_features_does_not_change_the_score(trainer, ten_digits):
    assignment = pretrained(ten_digits, SMALL | {"resolution": 48})
    before = train(trainer, assignment).curve[0]
    files = list((trainer._workspace.cache / "features").glob("*.rows"))
    assert files
    for file in files:
        os.truncate(file, file.stat().st_size // 2)
    assert train(trainer, assignment).curve[0] == pytest.approx(before, abs=1e-4)


def test_any_share_holds_every_class_and_tag():
    classes = np.repeat(np.arange(1000), 5)
    small, large = (stratified_share(np.arange(5000), classes, share, TASKS["classification"]) for share in (0.02, 0.5))
    assert np.bincount(classes[small]).tolist() == [2] * 1000
    assert (len(large), set(small) <= set(large)) == (2500, True)
    tags = np.column_stack([np.arange(5000) % 2, np.arange(5000) < 3])
    chosen = stratified_share(np.arange(5000), tags, 0.01, TASKS["multilabel"])
    assert (tags[chosen, 1].sum(), len(chosen) <= 52) == (2, True)


def test_a_refit_adds_the_validation_samples_to_the_share_that_its_trial_had(trainer, ten_digits):
    assignment = pretrained(ten_digits)
    trial, refit = (trainer._feed(replace(assignment, refit=is_refit)) for is_refit in (False, True))
    assert set(rows_to_learn_from(refit, 0.25)) == {*rows_to_learn_from(trial, 0.25), *trial.split.validation}
    assert set(rows_to_learn_from(refit, 1)) == {*trial.split.train, *trial.split.validation}


@pytest.mark.parametrize("width", [20, 400], ids=["more samples", "more features"])
@pytest.mark.parametrize("copies", [1, 2])
def test_a_sample_is_left_out_with_its_copies(width, copies):
    random = np.random.default_rng(0)
    x = random.normal(size=(120 // copies, width)).repeat(copies, 0) + 0.1 * random.normal(size=(120, width))
    x = (x - x.mean(0)).astype(np.float32)
    y = random.normal(size=(120 // copies, 1)).repeat(copies, 0).astype(np.float32)
    without_first = Ridge(120, fit_intercept=False).fit(x[copies:], y[copies:, 0])
    left_out = _ridge(x.__getitem__, np.arange(120), y, 1.0, copies).left_out
    np.testing.assert_allclose(left_out[:copies, 0], without_first.predict(x[:copies]), atol=0.01)


def test_mirrored_copies_teach_what_the_samples_do_not_show(trainer, ten_digits, tmp_path):
    def accuracy_in_a_mirror(head):
        assignment = pretrained(ten_digits, SMALL, head)
        trainer.export(assignment, train(trainer, assignment).weights, tmp_path / "m.keras", evaluate=False)
        x, y = split_arrays(ten_digits, "validation")
        return np.mean(keras.saving.load_model(tmp_path / "m.keras")(1.0 * x[:, ::-1]).numpy().argmax(1) == y)

    assert (
        accuracy_in_a_mirror({"flips": "horizontal_and_vertical", "average_flips": False})
        > accuracy_in_a_mirror(None) + 0.15
    )


def test_a_trial_solves_with_its_shrinkage_and_leaves_mirrored_copies_out_together(trainer, ten_digits):
    head = {"shrinkage": 0.1, "share": 0.2, "flips": "horizontal", "average_flips": False}
    assignment = pretrained(ten_digits, SMALL, head)
    trained = train(trainer, assignment).weights
    feed = trainer._feed(assignment)
    rows = rows_to_learn_from(feed, 0.2)
    extractor = FeatureExtractor(assignment.plan, {}, feed, trainer._workspace, 1, None)
    with extractor.opened():
        x = Standardiser(trained["mean"], trained["spread"])(extractor.read_copies(rows, lambda: None))
    labels = feed.labels(rows).repeat(2)
    expected = solve(TASKS["classification"], x.__getitem__, np.arange(len(x)), labels, np.ones(10), 0.1, copies=2)
    np.testing.assert_allclose(trained["kernel"], expected.kernel, atol=1e-4)


@pytest.mark.parametrize("is_augmented", [False, True])
def test_a_step_sees_each_sample_in_one_of_its_mirrors(trainer, ten_digits, is_augmented):
    assignment, rows = pretrained(ten_digits, SMALL | {"fine_tune": 1}, {"flips": "horizontal"}), np.arange(20)
    feed = trainer._feed(assignment)
    extractor = FeatureExtractor(assignment.plan, {}, feed, trainer._workspace, 1, None)
    samples = feed.data.gather(rows)
    with extractor.opened():
        [seen] = extractor.frozen_for_step(rows, samples if is_augmented else None, rows % 2)
        plain, mirrored = (extractor.frozen[0][0].of(each) for each in (samples, samples[:, :, ::-1]))
    is_plain, is_mirrored = (np.isclose(seen, each, atol=1e-3).all(1) for each in (plain, mirrored))
    assert (is_plain != is_mirrored).all()
    assert is_mirrored.tolist() == (rows % 2 == 1).tolist()


def test_crop_keeps_the_middle_square_of_photos_and_all_of_it_converts(trainer, tmp_path):
    random = np.random.default_rng(0)
    for n in range(40):
        (folder := tmp_path / "photos" / ("dark", "light")[n % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 100, (80, 160, 3), np.uint8) + 150 * (n % 2)).save(folder / f"{n}.png")
    info = import_dataset(tmp_path / "photos", ImportOptions(), tmp_path / "packed")
    backbone = SMALL | {"fit": "crop", "zoom": 1.25, "pooling": "covariance"}
    assignment = pretrained(tmp_path / "packed", backbone, {"flips": "horizontal"})
    trainer.export(assignment, train(trainer, assignment).weights, tmp_path / "m.keras", evaluate=False)
    add_card(tmp_path / "m.keras", ModelCard(search_id="s", trial=1, data=info))
    model = keras.saving.load_model(tmp_path / "m.keras")
    assert model.get_layer("mobilenet_v3_small_1_zoom").cropping == ((6, 6), (19, 19))
    x = random.uniform(0, 255, (3, 64, 64, 3)).astype(np.float32)
    for name, runtime in (("m.onnx", onnx), ("m.tflite", tflite)):
        convert(DeliveredModel(tmp_path / "m.keras"), tmp_path / name)
        for batch in (x, x[:1]):
            np.testing.assert_allclose(runtime.run(tmp_path / name)(batch), model(batch), atol=1e-3)
