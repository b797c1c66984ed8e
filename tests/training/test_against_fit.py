"""The trainer computes what plain `model.fit` computes from the same start, on the same batches."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from cnntune.worker.training.engines.fast.updates import make_optimizer
from cnntune.worker.training.sources.weights import weights_of
from tests.training.trials import SMALL_CNN, assign, build, train

NORMALIZED_RESIDUAL = [
    {"type": "Conv2D", "filters": 4, "kernel_size": 3, "padding": "same", "kernel_regularizer": {"l2": 0.01}},
    {"type": "BatchNormalization", "momentum": 0.5},
    {"type": "ReLU"},
    {"type": "MaxPooling2D", "pool_size": 3, "strides": 2, "padding": "same"},
    {
        "residual": [
            {"type": "SeparableConv2D", "filters": 6, "kernel_size": 3, "padding": "same", "activation": "gelu"}
        ]
    },
    {"type": "GlobalAveragePooling2D"},
    {"type": "Dense", "units": 8, "activation": "tanh", "activity_regularizer": {"l1": 0.01}},
    {"type": "BatchNormalization", "scale": False},
]
ONE_DIMENSIONAL = [
    {"type": "Conv1D", "filters": 4, "kernel_size": 3, "strides": 2, "padding": "same", "activation": "silu"},
    {"type": "MaxPooling1D"},
    {"type": "BatchNormalization"},
]
UNLOWERED = [
    {"type": "Resizing", "height": 10, "width": 10},
    {"type": "Conv2D", "filters": 4, "kernel_size": 2, "dilation_rate": 2},
    {"type": "PReLU", "shared_axes": [1, 2]},
    {"type": "ZeroPadding2D"},
    {"type": "AveragePooling2D"},
    {"type": "Conv2D", "filters": 4, "kernel_size": 2, "groups": 2},
    {"type": "DepthwiseConv2D", "kernel_size": 3, "padding": "same"},
    {"type": "GroupNormalization", "groups": 2},
    {"type": "LeakyReLU"},
    {"type": "GlobalMaxPooling2D"},
    {"type": "LayerNormalization"},
]
WIDE = [{"type": "Dense", "units": units, "activation": "tanh"} for units in (512, 300)]
SIGMOID = [*SMALL_CNN, {"type": "Dense", "units": 1, "activation": "sigmoid"}]
NESTEROV = {"type": "SGD", "learning_rate": 0.05, "momentum": 0.9, "nesterov": True}
CASES = {
    "adam": ("ten_digits", SMALL_CNN, {}, "categorical_crossentropy"),
    "residual": ("ten_digits", NORMALIZED_RESIDUAL, {"optimizer": NESTEROV}, "categorical_crossentropy"),
    "unlowered": ("ten_digits", UNLOWERED, {"optimizer": "sgd"}, "categorical_crossentropy"),
    "regression": ("signals", ONE_DIMENSIONAL, {"optimizer": {"type": "SGD", "global_clipnorm": 0.5}}, "mse"),
    "sigmoid": ("odd_or_even", SIGMOID, {"optimizer": "rmsprop"}, "binary_crossentropy"),
    "tags": ("tagged", SMALL_CNN, {}, "binary_crossentropy"),
    "wide": ("ten_digits", [*SMALL_CNN[:3], *WIDE], {"optimizer": "sgd"}, "categorical_crossentropy"),
    "decay": (
        "ten_digits",
        SMALL_CNN,
        {"optimizer": {"type": "AdamW", "weight_decay": 2.0, "amsgrad": True, "beta_1": 0.8}, "schedule": "cosine"},
        "categorical_crossentropy",
    ),
}


def fit(trainer, assignment, loss, **options):
    feed, recipe = trainer._feed(assignment), assignment.plan.recipe({})
    model = build(trainer, assignment).model
    epochs = [list(feed.training(recipe, 32, assignment.seed, epoch)) for epoch in range(recipe.epochs)]
    is_unit = model.outputs[0].shape[-1] < feed.info.outputs
    batches = [(x, y[:, 1:] if is_unit else y) for epoch in epochs for x, y, _ in epoch]
    optimizer = make_optimizer(recipe.optimizer)
    if recipe.schedule.type == "cosine":
        optimizer.learning_rate = keras.optimizers.schedules.CosineDecay(recipe.optimizer.learning_rate, len(batches))
    if not model.compiled:
        model.compile(
            optimizer,
            loss,
            metrics=[keras.metrics.BinaryAccuracy("accuracy") if feed.info.task == "multilabel" else feed.task.merit],
        )
    signature = tuple(tf.TensorSpec([None, *tensor.shape[1:]], tensor.dtype) for tensor in batches[0])
    dataset = tf.data.Dataset.from_generator(lambda: batches, output_signature=signature).repeat()
    x, y = feed.data.x[feed.split.validation], feed.labels(feed.split.validation)
    y = np.eye(feed.info.outputs)[y] if loss == "categorical_crossentropy" else y
    history = model.fit(
        dataset,
        epochs=recipe.epochs,
        steps_per_epoch=len(epochs[0]),
        validation_data=(x, y),
        shuffle=False,
        verbose=0,
        **options,
    )
    return history.history, weights_of(model)


def assert_same(result, engine, history, weights):
    assert result.profile.engine == engine, result.profile.engine_reason
    for name, curve in history.items():
        assert [epoch[name] for epoch in result.curve] == pytest.approx(curve, rel=1e-3), name
    for name, weight in weights.items():
        np.testing.assert_allclose(result.weights[name], weight, atol=2e-4, rtol=1e-3, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_curve_and_weights_match(trainer, request, case):
    data, layers, training, loss = CASES[case]
    assignment = assign(request.getfixturevalue(data), layers, **training)
    expected = fit(trainer, assignment, loss)
    assert_same(train(trainer, assignment), "fast", *expected)
    if case in ("residual", "sigmoid", "tags", "decay"):
        on_keras = assign(assignment.data, layers, engine="keras", **training)
        assert_same(train(trainer, on_keras), "keras", *expected)


@pytest.mark.parametrize("engine", ["fast", "keras"])
def test_class_weights_match(trainer, ten_digits, engine):
    assignment = assign(ten_digits, class_weights={"3": 5, "4": 0}, engine=engine)
    class_weight = dict.fromkeys(range(10), 1.0) | {3: 5.0, 4: 0.0}
    expected = fit(trainer, assignment, "categorical_crossentropy", class_weight=class_weight)
    assert_same(train(trainer, assignment), engine, *expected)
