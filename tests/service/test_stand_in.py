"""`cnntune.Tuner`, in scripts as KerasTuner's users write them."""

import json
import subprocess
import sys

import keras
import keras_tuner
import numpy as np
import pytest

import cnntune
from cnntune.cli.tuning.stand_in import sections
from cnntune.cli.tuning.stand_in.call import SearchCall
from cnntune.cli.tuning.stand_in.data import SavedData
from tests.servers import environment

START = """
import json, numpy as np, keras, keras_tuner as kt, tensorflow as tf, cnntune
from sklearn.datasets import load_digits

digits = load_digits()
keep = digits.target != 4
x, y = digits.images[keep][..., None] / 16, digits.target[keep]

def build(hp):
    model = keras.Sequential([keras.Input((8, 8, 1)), keras.layers.Conv2D(hp.Choice("filters", [4, 8]), 3),
                              keras.layers.Flatten(), keras.layers.Dense(10, "softmax")])
    model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model

def report(tuner, x, y, **more):
    [best], [model] = tuner.oracle.get_best_trials(1), tuner.get_best_models()
    scores = {"score": best.score, "again": model.evaluate(x, y, verbose=0)[1], "trials": len(tuner.oracle.trials)}
    print(json.dumps(scores | tuner.get_best_hyperparameters()[0].values | more))
"""


def run(tmp_path, script):
    (tmp_path / "script.py").write_text(START + script)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment(), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout.splitlines()[-1])
    assert result["again"] == pytest.approx(result["score"])
    assert result["score"] > 0.8
    return result, done


@pytest.mark.slow
def test_arrays_with_a_missing_label_give_a_compiled_model_that_reloads(tmp_path):
    result, done = run(
        tmp_path,
        """
tuner = cnntune.Tuner(build, objective="val_accuracy", max_epochs=30, directory="d", project_name="p", workers=1)
stop = keras.callbacks.EarlyStopping(patience=2, min_delta=10)
tuner.search(x, y, epochs=1, validation_split=0.2, callbacks=[stop], class_weight={0: 2})
tuner.results_summary(), tuner.search_space_summary()
later = cnntune.Tuner(build, objective="val_accuracy", directory="d", project_name="p")
cut = int(0.8 * len(x))
report(later, x[cut:], y[cut:], epochs=len(later.oracle.get_best_trials(1)[0].metrics.get_history("loss")))
""",
    )
    assert (result["trials"], result["epochs"], result["tuner/epochs"]) == (2, 3, 30)
    assert "Dashboard: http://" in done.stdout + done.stderr


@pytest.mark.slow
def test_augmented_batches_are_drawn_for_each_epoch_and_callbacks_run(tmp_path):
    result, _ = run(
        tmp_path,
        """
class Noisy(keras.utils.PyDataset):
    passes = 0
    def __len__(self):
        return 40
    def __getitem__(self, at):
        rows = slice(30 * at, 30 * at + 30)
        return x[rows] + np.random.normal(0, 0.05, x[rows].shape), y[rows]
    def on_epoch_end(self):
        self.passes += 1

noisy, held_out = Noisy(), tf.data.Dataset.from_tensor_slices((x[1200:], y[1200:])).batch(64)
tuner = cnntune.Tuner(build, "val_accuracy", max_trials=2, workers=1)
tuner.search(noisy, epochs=3, validation_data=held_out, callbacks=[keras.callbacks.CSVLogger("log.csv", append=True)])
report(tuner, x[1200:], y[1200:], passes=noisy.passes)
""",
    )
    header, *rows = (tmp_path / "log.csv").read_text().splitlines()
    assert "val_accuracy" in header
    # One pass is imported. Both trials then share a draw for each epoch.
    assert (len(rows), result["passes"]) == (6, 4)


@pytest.mark.slow
def test_a_subclass_tunes_the_batch_size_in_its_run_trial(tmp_path):
    result, _ = run(
        tmp_path,
        """
class Own(cnntune.Tuner):
    def run_trial(self, trial, *args, **kwargs):
        return super().run_trial(trial, *args, batch_size=trial.hyperparameters.Choice("batch", [16, 32]), **kwargs)

fixed = kt.HyperParameters()
fixed.Fixed("filters", 6)
tuner = Own(build, kt.Objective("val_accuracy", "max"), max_trials=5, hyperparameters=fixed, workers=1)
tuner.search(x[:1200], y[:1200], epochs=2, validation_data=(x[1200:], y[1200:]))
report(tuner, x[1200:], y[1200:])
""",
    )
    assert (result["trials"], result["filters"], result["batch"] in (16, 32)) == (2, 6, True)


def model_of(units, activation, loss):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(units, activation)])
    model.compile("adam", loss)
    return model


X, NUMBERS = np.random.default_rng(0).normal(size=(12, 4)), np.arange(12) % 3


@pytest.mark.parametrize(
    ("model", "y", "task"),
    [
        ((3, "softmax", "categorical_crossentropy"), np.eye(3)[NUMBERS], "classification"),
        ((3, "softmax", "categorical_crossentropy"), 0.1 + 0.7 * np.eye(3)[NUMBERS], "regression"),
        ((3, "sigmoid", "binary_crossentropy"), np.eye(3)[NUMBERS], "multilabel"),
        ((1, "sigmoid", "binary_crossentropy"), NUMBERS % 2, "classification"),
        ((1, None, "mse"), NUMBERS, "regression"),
        ((1, None, keras.losses.MeanAbsoluteError()), NUMBERS % 2, "regression"),
    ],
)
def test_the_labels_mean_what_the_models_loss_takes_them_for(tmp_path, model, y, task):
    assert SavedData.of(SearchCall.of((X, y), {}, None), tmp_path).section(model_of(*model))["task"] == task


def test_a_few_steps_on_arrays_go_through_all_of_them_in_turn(tmp_path):
    given = {"batch_size": 2, "steps_per_epoch": 2, "validation_data": (X, NUMBERS), "validation_steps": 1}
    data = SavedData.of(SearchCall.of((X, NUMBERS), given, None), tmp_path)
    seen = [data.training("x"), *(x for _ in range(2) for x, _ in data.changing)]
    assert np.sort(np.concatenate(seen), axis=0) == pytest.approx(np.sort(X, axis=0))
    assert len(np.load(tmp_path / "x_val.npy")) == 2


@pytest.mark.parametrize(
    ("to_tuner", "to_search"),
    [
        ({"distribution_strategy": object()}, {}),
        ({"objective": ["val_loss", "loss"]}, {}),
        ({}, {"sample_weight": NUMBERS}),
        ({}, {"initial_epoch": 2}),
        ({}, {"shuffle": False}),
        ({}, {"use_multiprocessing": True}),
        ({}, {"validation_data": (X, NUMBERS, NUMBERS)}),
        ({}, {"x": [X, X]}),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(tmp_path, to_tuner, to_search):
    given = {"objective": "val_loss", "directory": tmp_path} | to_tuner
    with pytest.raises(cnntune.InputError, match=f"^{next(iter(to_tuner | to_search))}: "):
        cnntune.Tuner(lambda hp: model_of(1, None, "mse"), **given).search(**{"x": X, "y": NUMBERS} | to_search)


@pytest.mark.parametrize(("max_epochs", "factor"), [(10, 3), (27, 3), (20, 2)])
def test_it_starts_as_many_points_as_hyperband(max_epochs, factor):
    oracle = keras_tuner.oracles.HyperbandOracle("val_loss", max_epochs, factor)
    theirs = sum(oracle._get_size(bracket, 0) for bracket in range(oracle._get_num_brackets()))
    assert sections.hyperband_points(max_epochs, factor) == theirs
