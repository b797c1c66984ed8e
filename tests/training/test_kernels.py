import platform
from unittest.mock import Mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from cnntune.worker.training.device import Device
from cnntune.worker.training.engines.fast import filter_gradient, kernels, normalization
from cnntune.worker.training.engines.fast.cropping import needed_extents
from cnntune.worker.training.engines.fast.dropout import NO_DROPOUT
from cnntune.worker.training.engines.fast.lowering import Forward, Speedups
from cnntune.worker.training.engines.fast.updates import make_update, without_keras_counters
from cnntune.worker.training.engines.keras.slow_cases import avoiding_slow_cases
from cnntune.worker.training.internals.keras import nodes_of
from cnntune.worker.training.internals.tensorflow import uses_onednn
from tests.training.trials import assign, train


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.usefixtures("trainer")
def test_the_kernel_for_poolings_gradient_is_named_and_picks_one_of_equal_maxima(onednn):
    if onednn and platform.machine().lower() not in ("x86_64", "amd64"):
        pytest.skip("oneDNN is used on x86 alone")
    assert uses_onednn() or not onednn

    @tf.function(autograph=False, input_signature=[tf.TensorSpec([None, 4, 4, 1])])
    def gradient_of(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            pooled = kernels.max_pool(x, [2, 2], [2, 2], "valid", onednn=onednn)
        return tape.gradient(pooled, x)

    types = {operation.type for operation in gradient_of.get_concrete_function().graph.get_operations()}
    assert ("_MklNativeMaxPoolGrad" if onednn else "MaxPoolGrad") in types
    assert sorted(gradient_of(tf.ones([1, 4, 4, 1])).numpy().ravel()) == [0] * 12 + [1] * 4


@pytest.mark.usefixtures("trainer")
def test_a_large_output_layer_keeps_full_precision():
    layer = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(1 / 128))
    model = keras.Sequential([keras.Input([192_128]), layer])
    assert Forward(Speedups(half_precision=True))(model, tf.ones([1, 192_128])).value.numpy().item() == 1501


@pytest.mark.parametrize(
    ("sample", "window", "strides", "padding", "remedy"),
    [
        ((4, 4, 8), (5, 5), (1, 1), "same", "_padded_first"),
        ((3, 9, 8), (4, 2), (2, 3), "same", "_padded_first"),
        ((50, 3), (25,), (1,), "valid", "_upright"),
        ((51, 1), (16,), (4,), "same", "_upright"),
        ((10, 2), (25,), (1,), "same", "_upright"),
        ((80, 90, 3), (3, 2), (1, 1), "same", "_by_patches"),
        ((90, 80, 1), (5, 5), (1, 1), "valid", "_by_patches"),
        ((70, 66, 16), (3, 3), (1, 1), "valid", "_by_products"),
        ((53, 70, 32), (2, 3), (1, 1), "same", "_by_products"),
    ],
)
@pytest.mark.usefixtures("trainer")
def test_shapes_that_are_slow_in_onednn_get_the_same_gradients_another_way(
    monkeypatch, sample, window, strides, padding, remedy
):
    monkeypatch.setattr(filter_gradient, "cpu_has_avx512", lambda: False)
    monkeypatch.setattr(filter_gradient, remedy, spy := Mock(wraps=getattr(filter_gradient, remedy)))
    random = np.random.default_rng(0)
    x, kernel = (
        tf.constant(random.normal(size=shape), tf.float32) for shape in ((3, *sample), (*window, sample[-1], 32))
    )

    def gradients(convolve):
        @tf.function(autograph=False, input_signature=[tf.TensorSpec([None, *sample])])
        def traced(x):
            with tf.GradientTape() as tape:
                tape.watch([x, kernel])
                loss = tf.reduce_sum(convolve(x) ** 2)
            return tape.gradient(loss, [x, kernel])

        return traced(x)

    found = gradients(lambda x: kernels.convolve(x, kernel, strides, padding, onednn=True))
    spy.assert_called_once()
    for ours, expected in zip(found, gradients(lambda x: keras.ops.conv(x, kernel, strides, padding)), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5 * np.abs(expected).max())


def assert_all_close(found, expected):
    largest = max(np.abs(each).max() for each in expected)
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4 * np.abs(theirs).max() + 1e-6 * largest)


def model_of(sample, *stack):
    """The layers with random weights, and a batch for them."""
    model = keras.Sequential([keras.Input(sample), *stack])
    random = np.random.default_rng(0)
    model.set_weights([random.uniform(-0.5, 0.5, weight.shape) for weight in model.weights])
    for layer in stack:
        if isinstance(layer, layers.BatchNormalization):
            layer.moving_variance.assign(layer.moving_variance + 1)
    return model, tf.constant(random.normal(1, 3, (3, *sample)), tf.float32)


def results_of(model, x):
    """Keras' output, gradients of the input and the weights, and moving statistics, which are then put back."""
    weights = model.get_weights()
    with tf.GradientTape() as tape:
        tape.watch(x)
        output = model(x, training=True)
        loss = tf.reduce_sum(tf.sin(output))
    gradients = tape.gradient(loss, [x, *(each.value for each in model.trainable_weights)], None, "zero")
    statistics = [each.numpy() for each in model.non_trainable_weights]
    model.set_weights(weights)
    return [output, *gradients, *statistics]


LOWERED = {
    "depthwise": lambda: [layers.DepthwiseConv2D(5, padding="same", activation="hard_silu")],
    "strided": lambda: [layers.DepthwiseConv2D((4, 5), 2, "same", depth_multiplier=2, activation="silu")],
    "separable": lambda: [layers.SeparableConv2D(4, 5, activation="gelu"), layers.Dense(3)],
    "cropped": lambda: [layers.Conv2D(4, 2), layers.ReLU(), layers.SeparableConv2D(4, (1, 2)), layers.MaxPooling2D()],
    "gate": lambda: [layers.GlobalAveragePooling2D(keepdims=True), layers.Conv2D(4, 1)],
    "normalised": lambda: [layers.Conv2D(132, 1), layers.BatchNormalization(momentum=0.5), layers.MaxPooling2D()],
    "fixed statistics": lambda: [layers.Conv2D(128, 1), layers.BatchNormalization(trainable=False)],
    "normalised vector": lambda: [
        layers.Flatten(),
        layers.Dense(128),
        layers.BatchNormalization(scale=False, center=False),
    ],
}


@pytest.mark.parametrize("case", LOWERED)
@pytest.mark.usefixtures("trainer")
def test_lowered_layers_give_what_keras_gives(monkeypatch, case):
    monkeypatch.setattr(normalization, "_FEWEST_VALUES_IN_PASSES", 0)
    model, x = model_of((6, 7, 3), *LOWERED[case]())
    forward = Forward(Speedups(onednn=uses_onednn()), NO_DROPOUT)

    @tf.function(autograph=False, input_signature=[tf.TensorSpec([None, 6, 7, 3])])
    def traced(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            output = forward(model, x).value
            loss = tf.reduce_sum(tf.sin(output))
        return output, *tape.gradient(loss, [x, *(each.value for each in model.trainable_weights)], None, "zero")

    expected = results_of(model, x)
    assert_all_close([*traced(x), *(each.numpy() for each in model.non_trainable_weights)], expected)


@pytest.mark.parametrize(
    ("sample", "layer", "remedy"),
    [
        ((4, 4, 3), lambda: layers.Conv2D(4, 5, padding="same"), "_padded_first"),
        ((30, 2), lambda: layers.Conv1D(4, 16, 2, padding="causal"), "_upright"),
        ((5, 6, 3), lambda: layers.SeparableConv2D(4, 1), "_by_one_product"),
        ((6, 7, 3), lambda: layers.DepthwiseConv2D(5, 2, "same"), "_without_onednn"),
        ((9, 3), lambda: layers.DepthwiseConv1D(3), "_without_onednn"),
        ((4, 4, 3), lambda: layers.Conv2D(4, 5, padding="same", dilation_rate=2), None),
    ],
)
@pytest.mark.usefixtures("trainer")
def test_keras_own_layers_get_the_same_gradients_around_the_slow_cases(monkeypatch, sample, layer, remedy):
    model, x = model_of(sample, layer())
    name = remedy or "_padded_first"
    monkeypatch.setattr(filter_gradient, name, spy := Mock(wraps=getattr(filter_gradient, name)))
    with avoiding_slow_cases(Device("a GPU", is_gpu=True, onednn=False)):
        expected = results_of(model, x)
    spy.assert_not_called()
    with avoiding_slow_cases(Device("a CPU", is_gpu=False, onednn=True)):
        assert_all_close(results_of(model, x), expected)
    assert spy.called == bool(remedy)


def test_the_keras_engine_avoids_the_slow_cases(trainer, ten_digits, monkeypatch):
    monkeypatch.setattr(filter_gradient, "_padded_first", spy := Mock(wraps=filter_gradient._padded_first))
    stack = [{"type": "Conv2D", "filters": 2, "kernel_size": 9, "padding": "same"}]
    assert train(trainer, assign(ten_digits, stack, engine="keras", epochs=1)).finished
    assert spy.called == uses_onednn()


@pytest.mark.parametrize(
    ("above", "expected"),
    [
        (lambda x: layers.MaxPooling2D()(layers.Conv2D(2, 3)(layers.MaxPooling2D()(x))), [[12, 14], [26, 30]]),
        (lambda x: layers.MaxPooling2D(3)(layers.ReLU()(x)), [[26, 29]]),
        (lambda x: layers.MaxPooling2D(3, padding="same")(x), []),
        (lambda x: layers.MaxPooling2D(3)(layers.BatchNormalization()(x)), []),
        (lambda x: layers.MaxPooling2D(3)(layers.ReLU(activity_regularizer="l1")(x)), []),
        (lambda x: layers.MaxPooling2D(3)(x) * layers.GlobalMaxPooling2D(keepdims=True)(x), []),
    ],
    ids=["two blocks", "activation", "padded", "normalised", "penalised", "used twice"],
)
@pytest.mark.usefixtures("trainer")
def test_only_places_that_nothing_reads_are_cropped(above, expected):
    x = keras.Input([28, 31, 1])
    model = keras.Model(x, above(layers.Conv2D(2, 3)(x)))
    assert list(needed_extents(model, nodes_of(model)).values()) == expected


@pytest.mark.parametrize("amsgrad", [False, True])
@pytest.mark.usefixtures("trainer")
def test_the_state_of_a_keras_optimizer_can_be_laid_out_as_a_fused_updates(amsgrad):
    optimizer = keras.optimizers.Adam(amsgrad=amsgrad)
    gradients = [tf.constant([1.0]), tf.constant([2.0, 3.0])]
    weights = [keras.Variable(gradient) for gradient in gradients]
    update = make_update(optimizer, weights)
    update.apply(gradients, np.hstack(update.settings(optimizer, np.zeros(1), np.ones(1))).tolist())
    optimizer.apply(gradients, weights)
    *slots, further = without_keras_counters(optimizer, [*(each.numpy() for each in optimizer.variables), "more"], 2)
    assert further == "more"
    assert_all_close(slots, [each.numpy() for each in update.variables])
