import subprocess
import sys
import zipfile
from collections import Counter

import h5py
import keras
import numpy as np
import pytest

from cnntune.dataset.packed.reader import PackedSet
from cnntune.spec.errors import InputError
from cnntune.worker.training.data import feed
from cnntune.worker.training.trainer import KerasTrainer
from tests.training.trials import EVERYTHING, NOISY, SMALL_CNN, assign, split_arrays, train

MODELS = """
import keras

def logits(hp):
    model = keras.Sequential([keras.layers.Conv2D(4, 3), keras.layers.Flatten(), keras.layers.Dense(10)])
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(keras.optimizers.Nadam(0.02), loss, metrics=["accuracy"])
    return model

def with_metric(hp):
    layers = [keras.Input((8, 8, 1)), keras.layers.Flatten(), keras.layers.Dense(10, activation="softmax")]
    model = keras.Sequential(layers)
    schedule = keras.optimizers.schedules.ExponentialDecay(0.05, 10, 0.9)
    metrics = [keras.metrics.Recall(name="recall")]
    model.compile(keras.optimizers.Adam(schedule), "categorical_crossentropy", metrics=metrics)
    return model

def uncompiled(hp):
    inputs = keras.Input((8, 8, 1))
    return keras.Model(inputs, keras.layers.Dense(10)(keras.layers.Flatten()(inputs * 2)))
"""


def test_steps_per_execution_changes_the_callbacks_and_not_the_curve(trainer, ten_digits):
    one, four = (train(trainer, assign(ten_digits, NOISY, steps_per_execution=steps, **EVERYTHING)) for steps in (1, 4))
    assert one.curve == four.curve
    assert sorted(set(one.calls)) == list(range(1, 10))
    assert sorted(set(four.calls)) == [1, 4, 5, 8, 9]


def test_trials_that_differ_in_values_share_one_trace(trainer_machine, ten_digits):
    def variant(rate, batch_size):
        layers = [*SMALL_CNN, {"type": "Dropout", "rate": rate}]
        return assign(ten_digits, layers, batch_size=batch_size, optimizer={"type": "Adam", "learning_rate": rate / 10})

    warm = KerasTrainer(trainer_machine)
    train(warm, variant(0.1, 32))
    assert train(warm, variant(0.4, 50)).curve == train(KerasTrainer(trainer_machine), variant(0.4, 50)).curve
    ((program, _),) = warm._traces._entries.values()
    assert len(program._traced) == 1


def test_a_streamed_set_gives_the_same_curve(trainer, trainer_machine, ten_digits, monkeypatch):
    resident = train(trainer, assign(ten_digits))
    monkeypatch.setattr(feed, "RESIDENT_BYTES", 0)
    assert train(KerasTrainer(trainer_machine), assign(ten_digits)).curve == resident.curve


def test_an_unknown_class_is_refused(trainer, ten_digits):
    with pytest.raises(InputError, match="No class is called 'eleven'"):
        train(trainer, assign(ten_digits, class_weights={"eleven": 2}))


@pytest.mark.parametrize("engine", ["fast", "keras"])
@pytest.mark.parametrize("option", ["mixed_precision", "xla"])
def test_an_option_for_speed_learns_the_same(trainer, ten_digits, option, engine):
    layers = [{"type": "Conv2D", "filters": 16, "kernel_size": 3}, {"type": "BatchNormalization"}, *SMALL_CNN]
    layers += [{"type": "Dense", "units": units} for units in (512, 300)]
    plain, fast = (train(trainer, assign(ten_digits, layers, engine=engine, **{option: on})) for on in (False, True))
    assert fast.state[option.replace("mixed", "half")]
    assert fast.curve[-1]["loss"] == pytest.approx(plain.curve[-1]["loss"], rel=0.02)


def test_the_export_opens_without_cnntune_and_reproduces_the_score(trainer, ten_digits, tmp_path):
    assignment = assign(ten_digits, NOISY, epochs=5)
    result = train(trainer, assignment)
    evaluation = trainer.export(assignment, result.weights, tmp_path / "best.keras", evaluate=True)
    np.save(tmp_path / "x.npy", np.concatenate([split_arrays(ten_digits, part)[0] for part in ("validation", "test")]))
    script = (
        "import sys; sys.modules['cnntune'] = None; import keras, numpy as np;"
        "np.save('p.npy', keras.saving.load_model('best.keras')(np.load('x.npy').astype('float32')))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
    validation, test = (split_arrays(ten_digits, part)[1] for part in ("validation", "test"))
    predicted = np.load(tmp_path / "p.npy").argmax(1)
    assert np.mean(predicted[: len(validation)] == validation) == result.curve[-1]["val_accuracy"]
    assert np.mean(predicted[len(validation) :] == test) == evaluation.score
    assert evaluation.interval[0] < evaluation.score < evaluation.interval[1]
    answers = predicted[len(validation) :]
    assert {(true, given): count for true, given, count in evaluation.confusion_cells} == Counter(
        zip(test, answers, strict=True)
    )
    rows = PackedSet.open(ten_digits).split(0.2, 0.1, 0).test
    wrong = {
        (row, str(true), str(given)) for row, true, given in zip(rows, test, answers, strict=True) if true != given
    }
    assert {(mistake.sample, mistake.label, mistake.predicted) for mistake in evaluation.mistakes} == wrong != set()
    confidences = [mistake.confidence for mistake in evaluation.mistakes]
    assert confidences == sorted(confidences, reverse=True)


def test_a_sigmoid_unit_is_exported_as_two_probabilities(trainer, odd_or_even, tmp_path):
    assignment = assign(odd_or_even, [*SMALL_CNN, {"type": "Dense", "units": 1, "activation": "sigmoid"}])
    result = train(trainer, assignment)
    assert trainer.export(assignment, result.weights, tmp_path / "best.keras", evaluate=False) is None
    x, y = split_arrays(odd_or_even, "validation")
    probabilities = keras.saving.load_model(tmp_path / "best.keras")(x).numpy()
    assert -np.log(probabilities[np.arange(len(y)), y]).mean() == pytest.approx(result.curve[-1]["val_loss"], rel=1e-4)


def test_a_regression_is_evaluated(trainer, signals, tmp_path):
    assignment = assign(signals, [{"type": "Conv1D", "filters": 4, "kernel_size": 3}], objective="val_mae")
    evaluation = trainer.export(assignment, train(trainer, assignment).weights, tmp_path / "best.keras", evaluate=True)
    x, y = split_arrays(signals, "test")
    errors = keras.saving.load_model(tmp_path / "best.keras")(x).numpy() - y
    assert evaluation.score == pytest.approx(np.abs(errors).mean(), rel=1e-4)


@pytest.mark.parametrize("name", ["logits", "with_metric", "uncompiled"])
def test_a_users_model_trains_resumes_and_exports(trainer, trainer_machine, ten_digits, tmp_path, name):
    trainer_machine.code["models.py"].write_text(MODELS)
    assignment = assign(ten_digits, hypermodel=f"models.py:{name}", optimizer={"type": "Adam", "learning_rate": 0.02})
    result = train(trainer, assignment)
    paused = train(trainer, assignment, pause_after=1)
    assert paused.curve + train(trainer, assignment, paused.state).curve == result.curve
    assert result.curve[-1]["val_accuracy"] > 0.6
    assert ("val_recall" in result.curve[-1]) == (name == "with_metric")
    trainer.export(assignment, result.weights, tmp_path / "best.keras", evaluate=True)
    x, y = split_arrays(ten_digits, "validation")
    probabilities = keras.saving.load_model(tmp_path / "best.keras")(x.astype("float32")).numpy()
    assert -np.log(probabilities[np.arange(len(y)), y]).mean() == pytest.approx(result.curve[-1]["val_loss"], rel=1e-3)
    names = []
    with zipfile.ZipFile(tmp_path / "best.keras") as archive, h5py.File(archive.open("model.weights.h5")) as weights:
        weights.visit(names.append)
    assert not any("optimizer" in name for name in names)
