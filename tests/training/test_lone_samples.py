"""No convolution sees a batch of one, and no answer changes for that."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from cnntune.dataset.importing import import_dataset
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.worker.training.lone_samples import skip_stored_pairing
from tests.shipping.models import PICTURES, deliver
from tests.training.trials import SMALL_CNN, assign, train


@pytest.fixture
def batches(monkeypatch):
    """The size of every batch that reaches a convolution, also inside a traced function."""
    seen = []

    def watched(convolve):
        def run(input, *arguments, **options):
            noted = tf.numpy_function(lambda size: seen.append(int(size)) or True, [tf.shape(input)[0]], tf.bool)
            with tf.control_dependencies([noted]):
                x = tf.identity(input)
                return convolve(x, *arguments, **options) if arguments else convolve(input=x, **options)

        return run

    monkeypatch.setattr(tf.nn, "convolution", watched(tf.nn.convolution))
    monkeypatch.setattr(tf.raw_ops, "Conv2D", watched(tf.raw_ops.Conv2D))
    return seen


@pytest.mark.parametrize("count", [1, 2, 3])
def test_in_plain_keras(tmp_path, count, request):
    layers = [keras.layers.Conv2D(4, 3), keras.layers.BatchNormalization(), keras.layers.Flatten()]
    network = keras.Sequential([keras.Input(PICTURES.shape), *layers, keras.layers.Dense(2)])
    x = np.random.default_rng(0).uniform(0, 255, (count, *PICTURES.shape)).astype(np.float32)
    expected = network(x, training=False).numpy()
    model = keras.saving.load_model(deliver(network, PICTURES, tmp_path / "best.keras"))
    batches = request.getfixturevalue("batches")
    np.testing.assert_allclose(model(x, training=False), expected, atol=1e-3)
    assert set(batches) == {max(count, 2)}

    batches.clear()
    skip_stored_pairing(model)
    np.testing.assert_allclose(model(x, training=False), expected, atol=1e-3)
    assert set(batches) == {count}


@pytest.mark.parametrize("engine", ["fast", "keras"])
def test_in_training_and_validation(trainer, digit_arrays, tmp_path, batches, engine):
    x, y = digit_arrays
    np.savez(tmp_path / "set.npz", x_train=x[:33], y_train=y[:33] % 2, x_val=x[40:41], y_val=y[40:41] % 2)
    import_dataset(tmp_path / "set.npz", ImportOptions(), tmp_path / "packed")
    layers = [SMALL_CNN[0] | {"filters": 7}, *SMALL_CNN[1:]]
    recorder = train(trainer, assign(tmp_path / "packed", layers, engine=engine, epochs=1))
    assert recorder.profile.engine == engine
    assert {2, 32} <= set(batches)
    assert 1 not in batches
