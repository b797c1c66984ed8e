import platform
from unittest.mock import Mock

import keras
import numpy as np
import pytest
import tensorflow as tf

from cnntune.worker.training.engines.fast import filter_gradient, kernels
from cnntune.worker.training.engines.fast.lowering import Forward, Speedups
from cnntune.worker.training.internals.tensorflow import uses_onednn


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
