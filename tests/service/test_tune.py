"""`cnntune.tune`, from code that has no file, as a notebook's cell has none."""

import json
import subprocess
import sys

import numpy as np
import pytest

import cnntune
from cnntune.cli.helper_modules import helper_modules
from cnntune.client.arrays import save_arrays
from tests.servers import CNNTUNE, environment

CELL = """
import json, numpy as np, cnntune, keras_tuner
from sklearn.datasets import load_digits
from tensorflow import keras
from beside import UNITS

digits = load_digits()
x, y, white = (digits.images * 15).astype("uint8"), digits.target, 255

class Halves(keras.layers.Layer):
    def call(self, x):
        return x / 2

class Net(keras_tuner.HyperModel):
    def __init__(self, num_classes, activation):
        super().__init__()
        self.classes, self.activation = num_classes, activation

    def build(self, hp):
        front = [keras.layers.Lambda(lambda pixels: pixels / white), Halves(), keras.layers.Flatten()]
        hidden = keras.layers.Dense(hp.Choice("units", UNITS), self.activation)
        model = keras.Sequential([*front, hidden, keras.layers.Dense(self.classes)])
        model.compile(keras.optimizers.Adam(0.02), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        return model

options = {"arguments": {"activation": "relu"}, "training": {"epochs": 3}, "search": {"algorithm": "grid"}}
result = cnntune.tune((x[:1500], y[:1500]), Net, trials=2, workers=1, **options)
accuracy = np.mean(result.model().predict(x[1500:, ..., None], verbose=0).argmax(1) == y[1500:])
print(json.dumps([sorted(t.params["units"] for t in result.trials()), result.best.score, accuracy, str(result.folder)]))
"""


@pytest.mark.slow
def test_a_hypermodel_from_a_cell_is_tuned_and_comes_back_as_a_model(tmp_path):
    (tmp_path / "beside.py").write_text("UNITS = [16, 32]")
    done = subprocess.run([sys.executable, "-c", CELL], cwd=tmp_path, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    units, score, accuracy, folder = json.loads(done.stdout.splitlines()[-1])
    assert units == [16, 32]
    assert min(score, accuracy) > 0.8
    assert not (tmp_path / folder).exists()


def test_the_best_spec_of_a_search_on_arrays_runs(tmp_path):
    program = """
import numpy as np, cnntune
data = np.random.default_rng(0).integers(0, 255, (60, 8, 8), np.uint8), np.arange(60) % 2
cnntune.tune(data, trials=1, workers=1, out="out", training={"epochs": 1})
"""
    options = {"env": environment(scripted=True, home=tmp_path / "home"), "check": True}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, **options)
    elsewhere = tmp_path / "elsewhere"
    elsewhere.mkdir()
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    subprocess.run([*CNNTUNE, "run", moved / "best.yaml"], cwd=elsewhere, **options)
    assert (elsewhere / "cnntune-out" / "best.keras").exists()


def test_a_pipeline_is_refused_only_if_its_samples_change(tmp_path):
    import tensorflow as tf

    x, y = np.random.default_rng(0).random((50, 8, 8, 1), np.float32), np.arange(50) % 2
    plain = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(50).batch(8, drop_remainder=True)
    save_arrays(plain, tmp_path)
    assert np.load(tmp_path / "x.npy").shape == (48, 8, 8, 1)
    with pytest.raises(cnntune.InputError, match="pipeline gives other samples each time"):
        save_arrays(plain.map(lambda x, y: (tf.image.random_flip_left_right(x), y)), tmp_path)


def test_what_cannot_be_sent_is_refused_before_anything_starts():
    numbers = (number for number in range(3))
    with pytest.raises(cnntune.InputError, match=r"^model: .*generator.*inside the function"):
        cnntune.tune("builtin:digits", lambda hp: next(numbers))


def test_the_modules_beside_a_builder_are_found_without_running_it(tmp_path):
    (tmp_path / "blocks").mkdir()
    files = {"sizes.py": "", "blocks/deep.py": "import sizes, os", "unused.py": "", "late.py": "def broken("}
    for name, text in (files | {"net.py": "from blocks.deep import x\ndef build(hp): import late"}).items():
        (tmp_path / name).write_text(text)
    assert set(helper_modules(tmp_path / "net.py")) == {tmp_path / name for name in files if name != "unused.py"}
