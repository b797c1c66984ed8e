"""A delivered model that was loaded, trained on and saved in plain Keras, which drops its card."""

import json

import keras
import numpy as np
import pytest

from tests.shipping.models import CLIPS, PICTURES, deliver, picture, small_cnn


@pytest.mark.parametrize("info", [PICTURES, CLIPS], ids=["pictures", "clips"])
def test_it_is_used_with_its_first_card(cnntune, tmp_path, info):
    first, again = deliver(small_cnn(info), info, tmp_path / "best.keras"), tmp_path / "again.keras"
    model, samples = keras.saving.load_model(first), np.random.default_rng(0).random((8, *info.input_shape))
    weaker = int(model.predict(samples, verbose=0).mean(axis=0).argmin())
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(samples, np.full(8, weaker), epochs=20, verbose=0)
    model.save(again)

    assert "add --card" in " ".join(cnntune("export", again, tmp_path / "m.onnx").err.split())
    assert cnntune("export", again, tmp_path / "m.onnx", "--card", tmp_path).status == 0
    if info is PICTURES:
        black = picture(tmp_path / "black.png", 0)
        [before] = json.loads(cnntune("predict", first, black, "--json").out)
        [after] = json.loads(cnntune("predict", again, black, "--card", first, "--json").out)
        assert before["label"] != after["label"] == list(info.classes)[weaker]


@pytest.mark.parametrize(
    ("shape", "units", "activation", "message"),
    [
        ((9, 9, 1), 2, "softmax", "does not take samples of shape (8, 8, 1)"),
        (PICTURES.shape, 3, "softmax", "gives shape (3,), and the card (2,)"),
        (PICTURES.shape, 2, None, "does not give probabilities"),
    ],
)
def test_a_card_that_does_not_fit_is_refused(cnntune, light_or_dark, tmp_path, shape, units, activation, message):
    head = keras.layers.Dense(units, activation, kernel_initializer="ones")
    keras.Sequential([keras.Input(shape), keras.layers.Flatten(), head]).save(other := tmp_path / "other.keras")
    result = cnntune("predict", other, picture(tmp_path / "new.png", 0), "--card", light_or_dark)
    assert (result.status, result.out) == (2, "")
    assert message in " ".join(result.err.split())
