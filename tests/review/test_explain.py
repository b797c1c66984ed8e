"""A mark that decides the class is planted, and the map has to find it."""

import keras
import numpy as np
import pytest
import soundfile
from keras import layers
from PIL import Image

from cnntune.dataset.packed.reader import PackedSet
from cnntune.runtime.model_file import add_card
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import DatasetInfo, ImportOptions
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.contract import Assignment, Trained
from tests.shipping.models import CLIPS, PICTURES, card, deliver
from tests.training.trials import pack, train

SIDE, MARK = 64, 8
SCRATCH = [
    {"type": "Conv2D", "filters": 8, "kernel_size": 3, "strides": 2, "activation": "relu"},
    {"type": "GlobalMaxPooling2D"},
]
ZOOMED = {"name": "mobilenet_v3_small", "resolution": 64, "zoom": 1.5}


def marked(random, corner, size=(SIDE, SIDE), mark=MARK):
    pixels = random.integers(90, 130, (*size, 3), np.uint8)
    if corner is not None:
        pixels[corner[0] : corner[0] + mark, corner[1] : corner[1] + mark] = (255, 0, 0)
    return pixels


@pytest.fixture(scope="module")
def marks(tmp_path_factory):
    random = np.random.default_rng(0)
    x = [marked(random, random.integers(12, SIDE - 12 - MARK, 2) if index % 2 else None) for index in range(200)]
    return pack(tmp_path_factory.mktemp("marks"), np.stack(x), np.array(["plain", "marked"] * 100))


def peak(cnntune, model, file, *more):
    result = cnntune("explain", model, file, "--out", out := file.with_name("map.npy"), *more)
    assert result.status == 0, result.err
    heat = np.load(out)
    return heat.shape, np.unravel_index(heat.argmax(), heat.shape)


@pytest.mark.parametrize(
    "models",
    [
        [{"backbone": ZOOMED}],
        [{"backbone": [ZOOMED, ZOOMED | {"zoom": 1}], "head": {"flips": "horizontal"}}],
        [{"layers": SCRATCH}, {"backbone": ZOOMED}],
    ],
    ids=["a backbone that crops", "a mixture of mirror images", "an ensemble with a network from scratch"],
)
def test_the_map_finds_the_mark(models, marks, trainer, cnntune, tmp_path):
    info, members = PackedSet.open(marks).info, []
    for number, model in enumerate(models):
        training = {"epochs": 12, "optimizer": {"learning_rate": 0.03}} if "layers" in model else {}
        plan = SearchPlan(parse_spec({"dataset": "d", "model": model, "training": training}), info)
        assignment = Assignment(plan, marks, f"{tmp_path.name}-{number}", {}, 1)
        members.append(Trained(assignment, train(trainer, assignment).weights))
    first, *others = members
    trainer.export(first.assignment, first.weights, model := tmp_path / "best.keras", evaluate=False, others=others)
    add_card(model, card(info))
    # At three times the size of the training pictures, and with other proportions.
    Image.fromarray(marked(np.random.default_rng(1), (15, 38))).resize((4 * SIDE, 3 * SIDE)).save(tmp_path / "new.png")
    shape, (row, column) = peak(cnntune, model, tmp_path / "new.png")
    assert shape == (3 * SIDE, 4 * SIDE)
    assert (15 <= row / 3 < 15 + MARK, 38 <= column / 4 < 38 + MARK) == (True, True)


def reddest(task):
    """Its second output grows with the reddest place."""
    head = layers.Dense(2, {"classification": "softmax", "multilabel": "sigmoid", "regression": None}[task])
    redness = layers.Conv2D(1, 1, use_bias=False)
    model = keras.Sequential([keras.Input((SIDE, SIDE, 3)), redness, layers.GlobalMaxPooling2D(), head])
    redness.set_weights([np.array([1, -1, 0]).reshape(1, 1, 3, 1) / 255])
    head.set_weights([np.array([[0, 8]]), np.array([0, -4])])
    return model


@pytest.mark.parametrize(
    ("task", "fit"), [("classification", "crop"), ("multilabel", "pad"), ("regression", "stretch")]
)
def test_every_task_and_fit_points_at_the_place_in_the_file(task, fit, cnntune, tmp_path):
    changes = {"task": task, "shape": (SIDE, SIDE, 3), "options": ImportOptions(fit=fit)}
    options = []
    if task == "regression":
        changes["classes"] = {}
        options = ["--label", "value_2"]
    info = PICTURES.model_copy(update=changes)
    model = deliver(reddest(task), info, tmp_path / "best.keras")
    Image.fromarray(marked(np.random.default_rng(0), (20, 120), (100, 200), 14)).save(tmp_path / "wide.png")
    shape, (row, column) = peak(cnntune, model, tmp_path / "wide.png", *options)
    assert (shape, abs(row - 27) < 12, abs(column - 127) < 12) == ((100, 200), True, True)
    assert cnntune("explain", model, tmp_path / "wide.png", "--out", tmp_path / "why.png").status == 0
    assert Image.open(tmp_path / "why.png").size == (384, 192)
    assert cnntune("explain", model, tmp_path / "wide.png", "--out", tmp_path / "wide.png").status == 2


def test_a_beep_is_found_in_time_and_pitch(cnntune, tmp_path):
    steps = np.arange(CLIPS.audio.length)
    beep = 0.5 * np.sin(2 * np.pi * 1500 * steps / 4000) * np.exp(-(((steps - 400) / 40) ** 2))
    soundfile.write(tmp_path / "beep.wav", beep, 4000, "FLOAT")
    # It goes by the loudest moment of the upper bands.
    head = layers.Dense(2, "softmax", use_bias=False)
    network = keras.Sequential(
        [keras.Input(CLIPS.shape), layers.Cropping2D(((0, 0), (32, 0))), layers.GlobalMaxPooling2D(), head]
    )
    head.set_weights([np.array([[0, 1]])])
    model = deliver(network, CLIPS, tmp_path / "best.keras")
    (bands, frames), (row, column) = peak(cnntune, model, tmp_path / "beep.wav", "--label", "high")
    assert (row / bands < 0.3, 0.6 < column / frames < 0.85) == (True, True)


def test_a_spike_is_found_in_its_channel(cnntune, tmp_path):
    info = DatasetInfo(
        kind="arrays", task="classification", samples=9, classes={"a": 4, "b": 5}, outputs=2, shape=(160, 3)
    )
    head = layers.Dense(2, "softmax", use_bias=False)
    model = keras.Sequential([keras.Input(info.shape), layers.GlobalMaxPooling1D(), head])
    head.set_weights([np.array([[0, 0], [0, 1], [0, 0]])])
    signal = np.random.default_rng(0).normal(0, 0.1, info.shape)
    signal[104, 1] = signal[20, 2] = 5
    np.save(tmp_path / "signal.npy", signal)
    shape, (row, column) = peak(cnntune, deliver(model, info, tmp_path / "best.keras"), tmp_path / "signal.npy")
    assert (shape, row, abs(column - 104) < 8) == ((3, 160), 1, True)
