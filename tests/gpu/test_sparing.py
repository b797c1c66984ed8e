"""Work that has to stay off the card, and memory that has to stay free on it."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from cnntune.cli.tuning.stand_in import tuner
from cnntune.spec.sections.deploy import Deploy
from cnntune.worker.training.checkup import made_up
from cnntune.worker.training.engines import cache
from cnntune.worker.training.export.pace import runtime_pace
from cnntune.worker.training.preparation.imitation import imitate
from tests.shipping.models import PICTURES, brightness_model, deliver
from tests.training.trials import assign, train


@pytest.fixture
def devices(monkeypatch):
    """The device that was asked for in each call of a layer on real values. With none, a GPU would take it."""
    asked = set()
    call = keras.Layer.__call__

    def recording(layer, inputs, *arguments, **more):
        if not isinstance(inputs, keras.KerasTensor):
            asked.add(context.context().device_spec.device_type)
        return call(layer, inputs, *arguments, **more)

    monkeypatch.setattr(keras.Layer, "__call__", recording)
    return asked


def test_a_pipeline_is_imitated_on_the_cpu(devices):
    samples = np.random.default_rng(0).uniform(size=(4, 6, 6, 1))
    assert imitate(lambda x: x[:, 1:4].astype(np.float32), samples) is not None
    assert devices == {"CPU"}


def test_a_file_for_a_device_is_made_and_timed_on_the_cpu(stand_in, ten_digits, tmp_path, devices):
    file = deliver(brightness_model(), PICTURES, tmp_path / "best.keras")
    devices.clear()
    stand_in().write_file(assign(ten_digits, objective={"deploy": {"max_milliseconds": 5}}), file, file)
    runtime_pace(Deploy(max_milliseconds=5), tmp_path)
    assert devices == {"CPU"}


def test_kept_traces_count_the_spectrograms_that_they_hold(stand_in, tmp_path, monkeypatch):
    gpu = stand_in()
    first = assign(made_up.clips(tmp_path / "sound"), [], epochs=1, preparation={"spectrogram": "log_mel"})
    monkeypatch.setattr(cache, "_MOST_BYTES", 1.5 * gpu._prepared(first).feed.data.x.nbytes)
    for assignment in (first, replace(first, trial_id="second")):
        train(gpu, assignment)
    assert len(gpu._traces._entries) == 1


@pytest.mark.parametrize(
    ("limits", "error", "is_warned"),
    [(["1 GB"], ValueError, False), (None, RuntimeError, True)],
    ids=["a limit of its own", "too late"],
)
def test_the_tuner_takes_a_script_that_has_set_up_its_gpu(monkeypatch, limits, error, is_warned):
    """These are the errors that TensorFlow raises in the two cases."""

    def refuse(*_):
        raise error

    said = []
    monkeypatch.delenv("TF_FORCE_GPU_ALLOW_GROWTH", raising=False)
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["card"])
    monkeypatch.setattr(tf.config, "get_logical_device_configuration", lambda _: limits)
    monkeypatch.setattr(tf.config.experimental, "set_memory_growth", refuse)
    monkeypatch.setattr(tuner, "say", said.append)
    tuner._leave_gpu_memory_to_workers()
    assert any("TF_FORCE_GPU_ALLOW_GROWTH" in line for line in said) == is_warned
