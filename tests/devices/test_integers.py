"""Whole-integer files: what comes before the quantiser, and the files in their own runtimes."""

import json
import subprocess
import sys

import keras
import numpy as np
import onnx
import pytest
from ai_edge_litert.interpreter import Interpreter
from keras import layers
from PIL import Image

from cnntune.cli.predicting import read_files
from cnntune.client.roster import read_roster
from cnntune.runtime.model_file import read_card
from cnntune.worker.training.export.carded import ConvertedModel
from cnntune.worker.training.export.formats import module_for
from cnntune.worker.training.export.integers.equalising import equalise
from cnntune.worker.training.export.integers.ranges import choose_ranges
from cnntune.worker.training.export.integers.refitting import refit
from tests.real_data import real_data
from tests.shipping.models import PICTURES, brightness_model, card, deliver, picture

UNEVEN = np.geomspace(0.02, 30, 8).astype(np.float32)


def uneven_model(activation):
    """With a residual connection, a gate, a tap and a standardised row, as a backbone has."""
    keras.utils.set_random_seed(0)
    inputs = keras.Input((12, 12, 3))
    stem = layers.Conv2D(8, 3, activation=activation, name="stem")
    x = stem(layers.Rescaling([0.1, 0.2, 0.3], [-1, 0, 1])(inputs))
    branch = layers.Conv2D(8, 1)
    x = layers.Add()([x, branch(layers.DepthwiseConv2D(3, padding="same", activation="relu")(x))])
    x = layers.Conv2D(8, 1)(x)
    wide = layers.Conv2D(200, 1, activation=activation)(x)
    gate = layers.Conv2D(200, 1, activation="sigmoid")(layers.GlobalAveragePooling2D(keepdims=True)(wide))
    means = [layers.GlobalAveragePooling2D()(each) for each in (x, layers.Multiply()([wide, gate]))]
    norm = layers.BatchNormalization(moving_mean_initializer="uniform", gamma_initializer="normal")
    model = keras.Model(inputs, layers.Dense(3)(norm(layers.Concatenate()(means))))
    stem.kernel.assign(stem.kernel * UNEVEN)
    branch.kernel.assign(branch.kernel * UNEVEN / UNEVEN[-1])
    return model


@pytest.mark.parametrize("activation", ["relu", "hard_silu", "silu"])
def test_equalising_evens_the_channels_and_keeps_the_answers(activation):
    model, samples = uneven_model(activation), np.random.default_rng(0).normal(0, 9, (8, 12, 12, 3)).astype(np.float32)
    before = model(samples).numpy()
    equalise(model, samples)
    np.testing.assert_allclose(model(samples), before, atol=3e-3 * np.abs(before).max())
    kernel = np.abs(model.get_layer("stem").kernel).max(axis=(0, 1, 2))
    assert kernel.max() / kernel.min() < UNEVEN[-1] / UNEVEN[0] / 4


def test_a_layer_that_is_used_twice_is_left_alone():
    twice, inputs = layers.Dense(4, "relu"), keras.Input((4,))
    model = keras.Model(inputs, layers.Dense(2)(twice(twice(inputs))))
    samples = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
    before = model(samples).numpy()
    equalise(model, samples)
    np.testing.assert_allclose(model(samples), before, atol=1e-6)


def test_a_range_leaves_out_rare_outliers_and_hopeless_classes():
    values = np.random.default_rng(0).uniform(0, 1, (400, 4000))
    values[0, 0] = 3
    runs = ({"maps": row, "logits": np.array([-90.0, 2, 5]), "gate": 50 * row - 25} for row in values)
    ranges = choose_ranges(runs, logits={"logits"}, sigmoid_inputs={"gate"})
    assert ranges["maps"] == pytest.approx((0, 1), abs=0.01)
    assert ranges["logits"][0] == -2
    assert ranges["gate"] == (-7, 7)


def test_the_refitted_layer_undoes_a_systematic_error():
    layer, exact = layers.Dense(3), np.random.default_rng(0).normal(size=(300, 10)).astype(np.float32)
    wanted, rounded = layer(exact).numpy(), 0.8 * exact + 0.5
    before = np.abs(layer(rounded) - wanted).mean()
    refit(layer, exact, rounded)
    assert np.abs(layer(rounded) - wanted).mean() < before / 4


@pytest.mark.parametrize("kind", ["tflite", "onnx"])
def test_a_channel_whose_weights_have_died_keeps_its_bias(kind, tmp_path):
    conv, depthwise, dense = layers.Conv2D(2, 1, activation="relu"), layers.DepthwiseConv2D(3), layers.Dense(2)
    model = keras.Sequential([keras.Input(PICTURES.shape), conv, depthwise, layers.GlobalAveragePooling2D(), dense])
    dead = 1e-12
    # Each layer has a dead channel, and the outputs are sums of their biases.
    conv.set_weights([np.array([[[[dead, 0.01]]]]), np.array([2.0, 0.0])])
    depthwise.set_weights([np.tile([[1 / 9], [dead]], (3, 3, 1, 1)), np.array([0.0, 1.0])])
    dense.set_weights([np.array([[1.0, dead], [1.0, dead]]), np.array([0.0, 2.0])])
    samples = np.random.default_rng(0).integers(256, size=(4, *PICTURES.shape)).astype(np.float32)
    writer, path = module_for(kind), tmp_path / f"model.{kind}"
    writer.write_integers(model, card(PICTURES), path, samples)
    np.testing.assert_allclose(writer.run(path)(samples[:1]), [[3, 2]], atol=0.05)


@pytest.mark.parametrize("kind", ["tflite", "onnx"])
def test_export_gives_an_integer_file_that_its_program_and_predict_agree_on(kind, cnntune, tmp_path):
    model = deliver(brightness_model(), PICTURES, tmp_path / "best.keras")
    files = [picture(tmp_path / "photos" / f"{level}.png", level) for level in range(0, 256, 15)]
    out = tmp_path / f"small.{kind}"
    exported = cnntune("export", model, out, "--integer", tmp_path / "photos", "--json")
    assert exported.status == 0, exported.err
    report = json.loads(exported.out)
    assert (report["integer"], report["same_labels"]) == (True, report["samples"])
    assert 0 < report["difference"] < 0.03
    if kind == "tflite":
        assert {each["dtype"] for each in Interpreter(str(out)).get_tensor_details()} <= {np.int8, np.int32}
        assert read_card(out).takes_integers
    else:
        graph = onnx.load(out).graph
        sources = {name: node.op_type for node in graph.node for name in node.output}
        products = [node for node in graph.node if node.op_type in ("MatMul", "Gemm")]
        assert {sources[name] for node in products for name in node.input} == {"DequantizeLinear"}
    answers = json.loads(cnntune("predict", out, files[0], files[-1], "--json").out)
    assert [each["label"] for each in answers] == ["dark", "light"]
    program = subprocess.run([sys.executable, tmp_path / f"small_{kind}.py", files[0]], capture_output=True, check=True)
    assert json.loads(program.stdout)["probabilities"] == answers[0]["probabilities"]


def test_a_folder_becomes_a_small_integer_file_whose_score_and_threshold_are_reported(real_client, tmp_path):
    for name in ("roses", "tulips"):
        (tmp_path / "photos" / name).mkdir(parents=True)
        for file in sorted((real_data("flowers") / name).iterdir())[:120]:
            Image.open(file).resize((96, 96)).save(tmp_path / "photos" / name / file.name)
    deploy = {"format": "tflite", "integer": True, "max_megabytes": 0.5, "max_milliseconds": 50, "teacher": False}
    options = {"max_trials": 1, "threshold": "balanced", "deploy": deploy}
    search = real_client.submit(
        {"dataset": {"source": str(tmp_path / "photos"), "test": 0.3}, "search": options}
    ).wait()
    search.download(tmp_path / "out")
    file, test = tmp_path / "out" / "best.tflite", search.status().test
    assert file.stat().st_size == round(test.file.megabytes * 1e6) <= 500_000
    assert test.score > 0.6
    model, rows = ConvertedModel(file), [row for row in read_roster(tmp_path / "out") if row.side == "test"]
    answers = model.answers(list(read_files([tmp_path / "photos" / row.path for row in rows], model.card.data, [])))
    assert np.mean([answer["label"] == row.label for answer, row in zip(answers, rows, strict=True)]) == test.score
    assert model.card.thresholds == {each.name: each.threshold for each in test.classes if each.threshold}
    assert model.card.thresholds != read_card(tmp_path / "out" / "best.keras").thresholds
