"""`training.pipeline`, on a real trainer."""

import numpy as np
import pytest
import tensorflow as tf

from cnntune.spec.errors import InputError
from cnntune.spec.plan import SearchPlan
from cnntune.worker.contract import CodeError, FatalSearchError
from cnntune.worker.training.export.loading import load_model
from cnntune.worker.training.export.predicting import DeliveredModel
from cnntune.worker.training.preparation.imitation import imitate
from tests.preparation.delivering import deliver, on_backbone, plain_keras_loss
from tests.training.trials import assign, split_arrays, train

PIPELINE = "models.py:prepare"
RESIZING = """
    def prepare(hp, dataset, training):
        side = hp.Choice("side", [6, 12])
        if training:
            noise = hp.Float("noise", 0, 8)
            dataset = dataset.map(lambda x, y: (x + tf.random.normal(tf.shape(x), 0, noise), y))
        return dataset.map(lambda x, y: (tf.image.resize(x, (side, side)) / 255, y))

    def build(hp, input_shape):
        assert input_shape[0] == hp.get("side")
        last = [Lambda(lambda x: 2 * x), Flatten(), Dense(10)]
        model = Sequential([Input(input_shape), Conv2D(hp.Choice("filters", [4, 8]), 3), *last])
        model.compile(keras.optimizers.Adam(0.01), keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        return model
"""
POINT = {"side": 12, "noise": 4.0}


def test_its_parameters_are_searched_and_size_the_model(trainer, ten_digits, code):
    code(RESIZING)
    plan = assign(ten_digits, pipeline=PIPELINE).plan
    whole = SearchPlan(plan.spec, plan.info, trainer.discover_space(plan))
    assert {each.name: str(each) for each in whole.space.parameters} == {"side": "6, 12", "noise": "0 to 8"}
    small, large = (trainer.measure(whole, POINT | {"side": side}) for side in (6, 12))
    assert large.parameter_count - small.parameter_count == (5 * 5 - 2 * 2) * 8 * 16
    assert whole.fixed_spec(POINT)["search"]["start_with"] == [POINT]


@pytest.mark.parametrize("engine", ["fast", "keras"])
def test_layers_train_on_it_and_the_delivered_model_repeats_it(trainer, ten_digits, code, tmp_path, engine):
    code(RESIZING)
    optimizer = {"type": "Adam", "learning_rate": 0.01}
    assignment = assign(ten_digits, pipeline=PIPELINE, params=POINT, engine=engine, epochs=5, optimizer=optimizer)
    trial, test = deliver(trainer, assignment, tmp_path / "best.keras")
    # Were the pixels divided by 255 a second time, it would learn next to nothing.
    assert (trial.profile.engine, test.score > 0.7) == (engine, True)
    assert plain_keras_loss(tmp_path / "best.keras", ten_digits) == pytest.approx(test.metrics["loss"], rel=1e-3)


def test_a_hypermodel_with_its_own_layer_is_rebuilt_behind_it(trainer, trainer_machine, ten_digits, code, tmp_path):
    code(RESIZING)
    assignment = assign(ten_digits, hypermodel="models.py:build", pipeline=PIPELINE, params=POINT | {"filters": 4})
    assert {each.name for each in trainer.discover_space(assignment.plan).parameters} == {"side", "noise", "filters"}
    _, test = deliver(trainer, assignment, tmp_path / "best.keras")
    x, y = split_arrays(ten_digits, "test")
    outputs = np.asarray(load_model(tmp_path / "best.keras", [trainer_machine.code["models.py"]])(1.0 * x))
    assert -np.log(outputs[np.arange(len(y)), y]).mean() == pytest.approx(test.metrics["loss"], rel=1e-3)


@pytest.mark.parametrize("fine_tune", [0, 1])
def test_backbones_learn_from_its_training_samples(trainer, ten_digits, code, tmp_path, fine_tune):
    code("""
        def prepare(hp, dataset, training):
            dataset = dataset.map(lambda x, y: (255 - x, y))
            return dataset.map(lambda x, y: (x, y * 0)) if training and hp.Boolean("spoil") else dataset
    """)
    backbone = {"name": "mobilenet_v3_small", "resolution": 64, "fine_tune": fine_tune}
    assignment = on_backbone(ten_digits, backbone, pipeline=PIPELINE, params={"spoil": False}, epochs=1)
    trial, test = deliver(trainer, assignment, tmp_path / "best.keras")
    assert test.score > 0.6
    assert plain_keras_loss(tmp_path / "best.keras", ten_digits) == pytest.approx(test.metrics["loss"], rel=0.02)
    spoilt = train(trainer, on_backbone(ten_digits, backbone, pipeline=PIPELINE, params={"spoil": True}, epochs=1))
    assert spoilt.curve[0]["val_accuracy"] < trial.curve[0]["val_accuracy"] - 0.1


@pytest.mark.parametrize("engine", ["fast", "keras"])
def test_each_epoch_is_a_new_pass_with_new_draws(trainer, ten_digits, code, tmp_path, engine):
    code(f"""
        def note(epoch, draw, total):
            with open({str(tmp_path / "seen")!r}, "a") as file:
                print(epoch, draw, total, file=file)
            return draw

        def prepare(hp, dataset, training, epoch):
            def noted(x, y):
                draw = tf.numpy_function(note, [epoch + 0, tf.random.uniform([]), tf.reduce_sum(x * x)], tf.float32)
                return x + 0 * draw, y

            return dataset.repeat(2).map(noted) if training else dataset
    """)
    assignment = assign(ten_digits, pipeline=PIPELINE, engine=engine, epochs=3)
    first = train(trainer, assignment, pause_after=2)
    train(trainer, assignment, first.state)
    seen, x = np.loadtxt(tmp_path / "seen"), split_arrays(ten_digits, "train")[0]
    second, third = (seen[seen[:, 0] == epoch] for epoch in (1, 2))
    assert sorted(second[:, 2]) == sorted(third[:, 2]) == sorted(2 * [*(1.0 * x * x).sum(axis=(1, 2, 3))])
    assert (second[:, 2] != third[:, 2]).mean() > 0.9
    assert len(np.intersect1d(second[:, 1], third[:, 1])) < 5


def test_one_that_filters_and_blends_labels_trains(trainer, ten_digits, code):
    code("""
        def prepare(hp, dataset, training):
            dataset = dataset.map(lambda x, y: (x, tf.one_hot(y, 10)))
            if not training:
                return dataset
            blend = lambda x, y: (0.9 * x + 0.1 * x[::-1], 0.9 * y + 0.1 * y[::-1])
            return dataset.filter(lambda x, y: y[3] == 0).batch(16).map(blend).unbatch()
    """)
    trial = train(trainer, assign(ten_digits, pipeline=PIPELINE, batch_size=1, epochs=3))
    assert trial.calls[-1] == (split_arrays(ten_digits, "train")[1] != 3).sum()
    assert trial.curve[-1]["val_accuracy"] > 0.5


def test_a_regression_gets_its_targets_in_their_own_units(trainer, signals, code, tmp_path):
    code("def prepare(hp, dataset, training): return dataset.map(lambda x, y: (x[1:] - x[:-1], y))")
    layers = [{"type": "Conv1D", "filters": 4, "kernel_size": 3}]
    assignment = assign(signals, layers, pipeline=PIPELINE)
    assignment.plan.info = assignment.plan.info.model_copy(update={"standardises_targets": True})
    deliver(trainer, assignment, tmp_path / "best.keras")
    x, y = split_arrays(signals, "train")
    feed = trainer._prepared(assignment).feed
    [(_, targets, _)] = feed.training(assignment.plan.recipe({}), len(x), 0, 0)
    assert np.sort(targets, axis=0) == pytest.approx(np.sort((y - y.mean(0)) / y.std(0), axis=0), abs=1e-4)


def test_what_no_layers_can_repeat_is_scored_and_refused_by_predict(trainer, ten_digits, code, tmp_path):
    code("def prepare(hp, dataset, training): return dataset.map(lambda x, y: (tf.math.log1p(x), y))")
    _, test = deliver(trainer, assign(ten_digits, pipeline=PIPELINE), tmp_path / "best.keras")
    assert "cannot be put into a Keras model" in test.warnings[-1]
    with pytest.raises(InputError, match=r"as the pipeline models\.py:prepare prepared them"):
        DeliveredModel(tmp_path / "best.keras")


def test_the_profile_says_when_a_trial_waits_for_it(trainer, ten_digits, code):
    code("""
        import time

        def prepare(hp, dataset, training):
            slow = lambda x, y: (tf.numpy_function(lambda x: time.sleep(0.004) or x, [x], tf.float32), y)
            return dataset.map(slow) if training else dataset
    """)
    advice = train(trainer, assign(ten_digits, pipeline=PIPELINE)).profile.advice
    assert any("waits for your pipeline" in each for each in advice)


@pytest.mark.parametrize(
    ("returned", "error", "message"),
    [
        ("dataset.batch(8)", FatalSearchError, "end with `unbatch`"),
        ("dataset.batch(8) if training else dataset", FatalSearchError, "makes the batches"),
        ("dataset.shuffle(99)", FatalSearchError, "in order and with its own label"),
        ("dataset.map(lambda x, y: (x, y // 2))", FatalSearchError, "in order and with its own label"),
        ("dataset.map(lambda x, y: (x * tf.random.uniform([]), y))", FatalSearchError, "must not be random"),
        ("dataset.map(lambda x, y: x)", FatalSearchError, r"of \(x, y\)"),
        ("datset", CodeError, r"models\.py, line 2: NameError"),
    ],
)
def test_what_would_give_wrong_scores_is_refused(trainer, ten_digits, code, returned, error, message):
    code(f"def prepare(hp, dataset, training): return {returned}")
    with pytest.raises(error, match=message):
        train(trainer, assign(ten_digits, pipeline=PIPELINE))


@pytest.mark.parametrize(
    "step",
    [
        lambda x: (x[..., ::-1] - [103.9, 116.8, 123.7]) / 58,
        lambda x: tf.image.resize(x[:, 2:-3, 1:], (7, 9), "bicubic", antialias=True) / 127.5 - 1,
        lambda x: tf.image.rgb_to_grayscale(tf.image.resize_with_crop_or_pad(x, 20, 8)),
        lambda x: tf.image.per_image_standardization(tf.image.resize(x, (5, 5))),
        lambda x: tf.reshape(x, [len(x), -1]) / 255,
    ],
)
def test_usual_steps_become_stock_layers(step):
    seen, new = np.random.default_rng(0).uniform(0, 255, (2, 8, 16, 12, 3)).astype(np.float32)
    model = imitate(lambda x: np.asarray(step(tf.constant(x, tf.float32))), seen)
    assert np.asarray(model(new)) == pytest.approx(
        np.asarray(step(tf.constant(new))), abs=1e-3 * float(np.ptp(step(new)))
    )
