"""Winners that hold the user's own layers and functions."""

import json
import zipfile
from pathlib import Path
from types import SimpleNamespace

import h5py
import keras
import numpy as np
import pytest

from cnntune.runtime.hardware import Share
from cnntune.runtime.model_file import add_card
from cnntune.spec.errors import InputError
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.contract import Assignment, Workspace
from cnntune.worker.training.export.loading import NeedsCodeError, load_model
from cnntune.worker.training.export.parts import average
from cnntune.worker.training.export.saving import save_model
from cnntune.worker.training.preparation.prepared import Prepared
from cnntune.worker.training.sources import source_for
from cnntune.worker.training.sources.user_code.hypermodel import _SCALED
from tests.shipping.models import PICTURES, card, deliver, picture

pytestmark = pytest.mark.slow

NETS = """
import functools
import threading

import keras
import keras_tuner
from keras import layers

print("Imported.")
BRIGHTEST = 255


def finish(hp, *front, loss="sparse_categorical_crossentropy"):
    hidden = layers.Dense(hp.Int("units", 2, 6), "tanh")
    model = keras.Sequential([keras.Input((8, 8, 1)), *front, layers.Flatten(), hidden, layers.Dense(2, "softmax")])
    model.compile("adam", loss)
    return model


class Gain(layers.Layer):
    def __init__(self, start=1.0, lock=None):
        super().__init__()
        self.start = start
        self.gain = self.add_weight(shape=(), initializer="ones")

    def call(self, x):
        return x * self.gain * self.start


class DescribedGain(Gain):
    def __init__(self, start=1.0, **options):
        super().__init__(start)

    def get_config(self):
        return {"start": self.start}


class Network(keras.Model):
    def __init__(self, units):
        super().__init__()
        self.blocks = [layers.Conv2D(units, 3), layers.BatchNormalization(), layers.GlobalMaxPooling2D()]
        self.head = layers.Dense(2, "softmax")

    def call(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def relu(x):
    return keras.ops.sin(x)


def with_lambda(hp):
    return finish(hp, layers.Lambda(lambda x: x / BRIGHTEST))


def with_described_layer(hp):
    return finish(hp, DescribedGain(0.5))


def with_layer_that_keras_cannot_describe(hp):
    return finish(hp, Gain(0.5, threading.Lock()))


def with_function_named_as_one_of_keras(hp):
    return finish(hp, layers.Conv2D(2, 3, activation=relu))


def subclassed(hp):
    model = Network(hp.Int("units", 2, 6))
    model.compile("adam", "sparse_categorical_crossentropy")
    return model


def augmented(hp):
    augment = keras_tuner.applications.HyperImageAugment(input_shape=(8, 8, 1), augment_layers=[1, 2])
    return finish(hp, augment.build(hp))


class Mirrors(keras_tuner.HyperModel):
    def build(self, hp):
        return finish(hp)

    def fit(self, hp, model, x, y, validation_data, **options):
        held_out = validation_data[0][:, :, ::-1], validation_data[1]
        return model.fit(x[:, :, ::-1], y, validation_data=held_out, **options)


def weighted_loss(labels, scores, weight):
    return weight * keras.losses.sparse_categorical_crossentropy(labels, scores)


def with_own_loss(hp):
    return finish(hp, loss=functools.partial(weighted_loss, weight=2))
"""
PIXELS = np.random.default_rng(0).uniform(0, 255, (5, *PICTURES.shape)).astype(np.float32)


@pytest.fixture
def nets(tmp_path):
    (tmp_path / "nets.py").write_text(NETS)
    return tmp_path / "nets.py"


def win(nets, builder, units=(3,), *, recorded=True, stored=None):
    """A delivered model whose weights are no longer its first ones, and its outputs before it was saved."""
    plan = SearchPlan(
        parse_spec({"dataset": "/private/scans", "model": {"hypermodel": f"nets.py:{builder}"}}), PICTURES
    )
    workspace = Workspace(Share(1), nets.parent, {"nets.py": nets})
    assignments = [Assignment(plan, Path(), "trial", {"units": count}, seed=count) for count in units]
    networks = [source_for(workspace, plan).build(each.params, each.seed, stored) for each in assignments]
    members = [network.serving() for network in networks]
    random = np.random.default_rng(1)
    for member in members:
        member.set_weights([weight + random.uniform(-0.1, 0.1, weight.shape) for weight in member.get_weights()])
    outputs = np.mean([member(PIXELS, training=False) for member in members], axis=0)
    if not recorded:
        return deliver(average(members), PICTURES, nets.parent / "best.keras"), outputs
    packed = SimpleNamespace(info=PICTURES)
    trials = [(network, Prepared(each, packed, packed)) for network, each in zip(networks, assignments, strict=True)]
    save_model(trials, plan, path := nets.parent / "best.keras")
    add_card(path, card(PICTURES))
    return path, outputs


@pytest.mark.parametrize(
    ("builder", "units"),
    [
        ("with_lambda", [3]),
        ("with_described_layer", [3]),
        ("with_layer_that_keras_cannot_describe", [3]),
        ("with_function_named_as_one_of_keras", [3]),
        ("augmented", [3]),
        ("subclassed", [5]),
        ("subclassed", [2, 4]),
    ],
)
def test_a_model_opens_with_its_code_and_only_then(nets, builder, units):
    model, outputs = win(nets, builder, units)
    with pytest.raises(NeedsCodeError, match=r"Add --code nets\.py\.$"):
        load_model(model)
    np.testing.assert_allclose(load_model(model, [nets.parent])(PIXELS, training=False), outputs, atol=1e-6)
    assert b"/private" not in model.read_bytes()


@pytest.mark.parametrize(
    ("builder", "old", "new", "message"),
    [
        ("with_lambda", "BRIGHTEST = 255", "BRIGHTEST = 240.0", "gives other outputs"),
        ("subclassed", "Conv2D(units, 3)", "Conv2D(units, (5, 5))", "weights do not fit"),
        ("subclassed", "def subclassed", "def renamed", "defines no subclassed"),
    ],
)
def test_an_edited_file_never_gives_other_answers(nets, builder, old, new, message):
    model, _ = win(nets, builder)
    nets.write_text(NETS.replace(old, new))
    with pytest.raises(InputError, match=message):
        load_model(model, [nets])


def test_a_model_with_no_record_opens_with_its_classes_but_its_lambda_never_runs(nets):
    model, outputs = win(nets, "with_described_layer", recorded=False)
    with pytest.raises(NeedsCodeError, match="--code"):
        load_model(model)
    np.testing.assert_allclose(load_model(model, [nets])(PIXELS), outputs, atol=1e-6)
    model, _ = win(nets, "with_lambda", recorded=False)
    with pytest.raises(NeedsCodeError, match="stores a lambda"):
        load_model(model, [nets])


def test_a_model_is_built_again_with_the_scaling_that_it_trained_with(nets):
    model, outputs = win(nets, "with_lambda", stored={_SCALED: np.array(True)})
    np.testing.assert_allclose(load_model(model, [nets])(PIXELS), outputs, atol=1e-6)
    assert not np.allclose(win(nets, "with_lambda")[1], outputs, atol=1e-3)


def test_files_are_not_given_to_a_model_whose_fit_changed_its_samples(cnntune, nets):
    model, outputs = win(nets, "Mirrors")
    result = cnntune("predict", model, picture(nets.parent / "a.png", 200), "--code", nets)
    assert (result.status, result.out) == (2, "")
    assert "`fit` prepared them" in result.err
    np.testing.assert_allclose(load_model(model)(PIXELS), outputs, atol=1e-6)


def test_a_loss_of_ones_own_is_not_needed_to_load(nets):
    model, outputs = win(nets, "with_own_loss")
    np.testing.assert_allclose(keras.saving.load_model(model)(PIXELS), outputs, atol=1e-6)
    np.testing.assert_allclose(load_model(model)(PIXELS), outputs, atol=1e-6)


def test_no_optimizer_state_is_stored(tmp_path):
    inner = keras.Sequential([keras.Input(PICTURES.shape), keras.layers.Flatten(), keras.layers.Dense(50)])
    inner.compile("adam", "mse")
    inner.optimizer.build(inner.trainable_weights)
    network = keras.Sequential([inner, keras.layers.Dense(2, "softmax")])
    with zipfile.ZipFile(deliver(network, PICTURES, tmp_path / "best.keras")) as archive:
        weights = archive.extract("model.weights.h5", tmp_path)
    sizes = []
    with h5py.File(weights) as stored:
        stored.visititems(lambda _, item: sizes.append(getattr(item, "size", 0)))
    assert network.count_params() <= sum(sizes) < network.count_params() + 10


def test_the_commands_take_the_file(cnntune, nets):
    model, _ = win(nets, "with_lambda")
    sample = picture(nets.parent / "a.png", 200)
    refused = cnntune("predict", model, sample)
    assert (refused.status, refused.err.count("\n")) == (2, 1)
    [answer] = json.loads(cnntune("predict", model, sample, "--json", "--code", nets.rename(nets.with_stem("old"))).out)
    assert answer["label"] in PICTURES.classes
    exported = cnntune("export", model, nets.parent / "m.onnx", "--json", "--code", nets.with_stem("old"))
    assert json.loads(exported.out)["difference"] < 1e-5
