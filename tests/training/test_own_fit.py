"""A HyperModel that overrides `fit`."""

import keras
import numpy as np
import pytest

from cnntune.spec.errors import InputError
from cnntune.worker.contract import FatalSearchError
from tests.training.trials import assign, split_arrays, train

MODEL = """
class Mine(kt.HyperModel):
    def build(self, hp):
        model = Sequential([Input((SIDE, SIDE, 1)), Flatten(), Dropout(0.1), Dense(10, "softmax")])
        model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy", metrics=["accuracy"])
        return model
"""


@pytest.fixture
def with_fit(code, ten_digits):
    def write(fit, side=8, rest="", **options):
        lines = fit.strip("\n").splitlines()
        indent = len(lines[0]) - len(lines[0].lstrip())
        code(f"SIDE = {side}\n{rest}{MODEL}" + "\n".join(f"    {line[indent:]}" for line in lines))
        return assign(ten_digits, hypermodel="models.py:Mine", **options)

    return write


def exported_accuracy(trainer, assignment, weights, folder):
    report = trainer.export(assignment, weights, folder / "best.keras", evaluate=True)
    x, y = split_arrays(assignment.data, "validation")
    return report, np.mean(keras.saving.load_model(folder / "best.keras").predict_on_batch(x).argmax(1) == y)


def test_its_parameters_callbacks_and_epochs_hold_and_it_resumes_by_repeating(trainer, with_fit):
    fit = """
        def fit(self, hp, model, *args, callbacks, **kwargs):
            halve = keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)
            size = hp.Choice("batch", [20, 70])
            return model.fit(*args, batch_size=size, epochs=3, callbacks=[*callbacks, halve], **kwargs)
    """
    assignment = with_fit(fit, params={"batch": 70}, epochs=2)
    assert [parameter.name for parameter in trainer.discover_space(assignment.plan).parameters] == ["batch"]
    size = trainer.measure(assignment.plan, assignment.params)
    assert (size.resumable, size.epochs) == (False, 3)
    whole, first = train(trainer, assignment), train(trainer, assignment, pause_after=1)
    assert [metrics["learning_rate"] for metrics in whole.curve] == pytest.approx([0.025, 0.0125, 0.00625])
    assert (whole.finished, first.finished, whole.profile.batch_size) == (True, False, 70)
    assert first.curve + train(trainer, assignment, first.state).curve == whole.curve


def test_scaling_in_it_is_done_once_and_goes_into_the_export(trainer, with_fit, tmp_path):
    fit = """
        def fit(self, hp, model, x, y, validation_data, **kwargs):
            model.compile(keras.optimizers.Adam(0.05), "categorical_crossentropy")
            x_val, y_val = validation_data
            hot = keras.utils.to_categorical
            return model.fit(x / 127.5 - 1, hot(y, 10), validation_data=(x_val / 127.5 - 1, hot(y_val, 10)), **kwargs)
    """
    assignment = with_fit(fit)
    result = train(trainer, assignment)
    assert "its own input: values of -1 to 1 " in result.profile.input_scaling
    report, accuracy = exported_accuracy(trainer, assignment, result.weights, tmp_path)
    assert accuracy == result.curve[-1]["val_accuracy"] > 0.8 < report.score


def test_other_changes_to_the_samples_train_and_are_warned_of(trainer, with_fit, tmp_path):
    fit = """
        def fit(self, hp, model, x, y, validation_data, **kwargs):
            x_val, y_val = validation_data
            return model.fit(x[:, :6, :6], y, validation_data=(x_val[:, :6, :6], y_val), **kwargs)
    """
    assignment = with_fit(fit, side=6)
    result = train(trainer, assignment)
    assert result.curve[-1]["val_accuracy"] > 0.6
    assert "no test score" in result.profile.warnings[0]
    assert trainer.export(assignment, result.weights, tmp_path / "best.keras", evaluate=True) is None
    assert keras.saving.load_model(tmp_path / "best.keras").input_shape == (None, 6, 6, 1)


def test_a_crop_to_one_corner_is_not_taken_for_scaling(trainer, with_fit):
    fit = """
        def fit(self, hp, model, x, y, validation_data, **kwargs):
            x_val, y_val = validation_data
            return model.fit(x[:, :3, :3], y, validation_data=(x_val[:, :3, :3], y_val), **kwargs)
    """
    scaling = train(trainer, with_fit(fit, side=3), pause_after=1).profile.input_scaling
    assert scaling == "Samples are divided by 255 before the model: values of 0 to 1 reach its first weights."


def test_a_loop_of_its_own_reports_through_the_callbacks_and_gets_the_specs_data(trainer, with_fit, tmp_path):
    fit = """
        def fit(self, hp, model, x, y, validation_data, callbacks=None, **kwargs):
            optimizer = keras.optimizers.Adam(hp.Fixed("rate", 0.05))
            for callback in callbacks:
                callback.set_model(model)
            for epoch in range(3):
                for images, labels in tf.data.Dataset.from_tensor_slices((x_train, y_train)).batch(64):
                    with tf.GradientTape() as tape:
                        loss = keras.losses.sparse_categorical_crossentropy(labels, model(images, training=True))
                    optimizer.apply(tape.gradient(loss, model.trainable_weights), model.trainable_weights)
                for callback in callbacks:
                    callback.on_epoch_end(epoch, logs={"regret": float(np.mean(loss))})
    """
    rest = "x_train, y_train = np.random.rand(9, 8, 8, 1), np.zeros(9)\n"
    assignment = with_fit(fit, rest=rest, objective={"objective": "regret", "direction": "min"})
    assert trainer.measure(assignment.plan, {}).epochs == 3
    result = train(trainer, assignment)
    assert result.curve[0]["regret"] > result.curve[2]["regret"]
    report, accuracy = exported_accuracy(trainer, assignment, result.weights, tmp_path)
    assert accuracy == result.curve[-1]["val_accuracy"] > 0.8
    assert report.metric == "accuracy"


@pytest.mark.parametrize("returned", ["0.25", "{'cost': 0.25}", "{'price': 1}"])
def test_the_objective_can_be_what_it_returns(trainer, with_fit, returned):
    fit = f"def fit(self, hp, model, train, val, epochs):\n    model.fit(train, epochs=epochs)\n    return {returned}"
    assignment = with_fit(fit, objective={"objective": "cost", "direction": "min"})
    if "price" in returned:
        with pytest.raises(FatalSearchError, match=r"logs no cost, but .*price"):
            train(trainer, assignment)
    else:
        (metrics,) = train(trainer, assignment).curve
        assert (metrics["cost"], metrics["val_accuracy"] > 0.8) == (0.25, True)


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        ("model.fit(SAMPLES, np.zeros(9))", {}, "trains on data of its own"),
        ("model.fit(*args, **kwargs)", {"augmentation": {"shift": 0.1}}, r"training\.augmentation: .*own `fit`"),
    ],
)
def test_what_would_train_otherwise_than_the_spec_says_is_refused(trainer, with_fit, call, options, message):
    rest = "SAMPLES = np.random.rand(9, 8, 8, 1)\n"
    assignment = with_fit(f"def fit(self, hp, model, *args, **kwargs): return {call}", rest=rest, **options)
    with pytest.raises(InputError, match=message):
        trainer.discover_space(assignment.plan)
