import platform

import keras
import pytest
import tensorflow as tf

from cnntune.worker.training.device import uses_onednn
from cnntune.worker.training.engines.fast import kernels
from cnntune.worker.training.engines.fast.lowering import Forward, Speedups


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
