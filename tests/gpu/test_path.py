"""The GPU's path through the trainer, with a CPU standing in and the card's errors injected."""

import math

import numpy as np
import pytest
import tensorflow as tf

from cnntune.cli.doctor import engines_finding
from cnntune.worker.training import comparison
from cnntune.worker.training.device import describe_gpu
from cnntune.worker.training.engines.fast import normalization
from cnntune.worker.training.engines.fast.program import Program
from cnntune.worker.training.engines.keras.fitter import Fitter
from cnntune.worker.training.engines.keras.step_reporter import StepReporter
from cnntune.worker.training.engines.selection import record_comparison
from tests.backbones.test_training import pretrained
from tests.training.trials import SMALL_CNN, assign, train

PLAIN = {"mixed_precision": False, "xla": False}
LACKS_OF_MEMORY = [
    (tf.errors.ResourceExhaustedError, "OOM when allocating tensor"),
    (tf.errors.NotFoundError, "No algorithm worked!  Error messages:"),
    (tf.errors.NotFoundError, "All configs failed during profiling"),
    (tf.errors.InternalError, "Failed copying input tensor: Dst tensor is not initialized."),
]


def fail_when(monkeypatch, owner, name, is_due, error):
    original = getattr(owner, name)

    def failing(self, *arguments, **more):
        if is_due(self, *arguments):
            raise error
        return original(self, *arguments, **more)

    monkeypatch.setattr(owner, name, failing)


@pytest.mark.parametrize("engine", ["keras", "fast"])
@pytest.mark.parametrize("augmentation", [{}, {"flip": "horizontal"}], ids=["kept on the device", "sent to it"])
def test_it_learns_what_the_cpu_learns(trainer, stand_in, ten_digits, engine, augmentation):
    assignment = assign(ten_digits, augmentation=augmentation, engine=engine, **PLAIN)
    expected = train(trainer, assignment).curve[-1]
    result = train(stand_in(), assignment)
    assert result.curve[-1] == pytest.approx(expected, rel=1e-3)
    assert (result.profile.engine, result.profile.warnings) == (engine, ())


def test_fast_is_used_only_once_it_has_matched_and_beaten_keras(stand_in, ten_digits, tmp_path):
    gpu, engines = stand_in(), []
    for share in (None, math.inf, 1.2, 0.8):
        if share:
            record_comparison(tmp_path, gpu.hardware, share)
        engines.append(train(gpu, assign(ten_digits, epochs=1, **PLAIN)).profile.engine)
    assert engines == ["keras", "keras", "keras", "fast"]


def test_the_engines_are_compared_in_a_table(stand_in, tmp_path, monkeypatch):
    monkeypatch.setattr(comparison, "_VARIANTS", dict(list(comparison._VARIANTS.items())[:2]))
    plain, fast = comparison.compare_engines(stand_in(), comparison.pack_noise(tmp_path, 200), ("vgg",))
    assert fast.difference < 1e-3
    assert comparison.fast_share([plain, fast]) == plain.samples_per_second / fast.samples_per_second
    assert comparison.fast_share([plain, fast._replace(difference=math.nan)]) == math.inf
    finding = engines_finding(
        [run._asdict() | {"matches": run is plain} for run in (plain, fast)], fast_is_proven=False
    )
    assert [line.split("|")[-2].strip() for line in finding.detail.splitlines()[4:]] == ["matches", "differs"]


@pytest.mark.parametrize(("kind", "message"), LACKS_OF_MEMORY)
def test_each_form_of_running_out_of_memory_leads_to_micro_batches(stand_in, ten_digits, monkeypatch, kind, message):
    error = kind(None, None, message)
    fail_when(monkeypatch, Program, "run", lambda _, *arguments: arguments[-1] is None, error)
    fail_when(monkeypatch, Fitter, "begin_epoch", lambda fitter, *_: not fitter.options.is_split, error)
    for engine in ("fast", "keras"):
        profile = train(stand_in(), assign(ten_digits, epochs=1, engine=engine, **PLAIN)).profile
        assert (profile.engine, profile.batch_size, profile.micro_batch_size) == (engine, 32, 16)


@pytest.mark.falls_back
@pytest.mark.parametrize("epoch", [0, 1])
def test_any_error_in_fast_hands_the_trial_to_keras(trainer, ten_digits, monkeypatch, epoch):
    assignment = assign(ten_digits, epochs=3, **PLAIN)
    expected = train(trainer, assignment).curve
    error = tf.errors.InternalError(None, None, "libdevice not found")
    fail_when(monkeypatch, Program, "run", lambda _, *arguments: arguments[3][1] >= 9 * epoch, error)
    result = train(trainer, assignment)
    assert (result.profile.engine, result.finished) == ("keras", True)
    assert [each["loss"] for each in result.curve] == pytest.approx([each["loss"] for each in expected], rel=1e-3)


@pytest.mark.falls_back
def test_half_precision_that_fails_after_some_steps_is_turned_off(stand_in, ten_digits, monkeypatch):
    errors = [tf.errors.UnimplementedError(None, None, "no kernel")]
    fail_when(monkeypatch, StepReporter, "on_epoch_end", lambda *_: errors and errors.pop(), errors[0])
    result = train(stand_in(), assign(ten_digits, mixed_precision=True, xla=False))
    assert (len(result.curve), result.profile.mixed_precision) == (2, False)
    assert "UnimplementedError" in result.profile.warnings[0]


def test_xla_takes_dropout(trainer, ten_digits):
    layers = [*SMALL_CNN, {"type": "Dropout", "rate": 0.3}, {"type": "Dropout", "rate": 0.1}]
    result = train(trainer, assign(ten_digits, layers, epochs=3, xla=True))
    assert (result.profile.engine, bool(result.state["xla"])) == ("fast", True)
    assert result.curve[-1]["val_loss"] < result.curve[0]["val_loss"]


def test_a_card_without_bfloat16_gets_float16_with_loss_scaling(stand_in, ten_digits):
    assert [describe_gpu({"compute_capability": each}).half for each in ((7, 5), (8, 0))] == ["float16", "bfloat16"]
    gpu, recipe = stand_in("float16"), {"xla": False, "schedule": "cosine"}
    assignment = assign(ten_digits, mixed_precision=True, **recipe)
    first = train(gpu, assignment, pause_after=1)
    assert any(array.shape == () and array == 2.0**15 for array in first.state.values()), "no loss scale is stored"
    second = train(stand_in("float16"), assignment, first.state)
    assert (second.profile.mixed_precision, second.profile.warnings) == (True, ())
    expected = train(gpu, assign(ten_digits, mixed_precision=False, **recipe)).curve[-1]["loss"]
    assert second.curve[-1]["loss"] == pytest.approx(expected, rel=0.01)
    assert second.curve[-1]["loss"] != expected


def test_batch_normalisation_of_one_value_stays_finite(trainer, monkeypatch):
    import keras

    class AsCudnn:
        def __getattr__(self, name):
            return getattr(tf.raw_ops, name)

        def FusedBatchNormV3(self, **arguments):
            output, mean, variance, *rest = tf.raw_ops.FusedBatchNormV3(**arguments)
            return output, mean, variance * np.nan, *rest

    monkeypatch.setattr(normalization, "raw", AsCudnn())
    layer = keras.layers.BatchNormalization(momentum=0.9)
    layer.build((None, 3))
    normalization.normalize_batch(layer, tf.ones([1, 3]), None, training=True, onednn=False)
    assert layer.moving_variance.numpy() == pytest.approx([0.9] * 3)


@pytest.mark.parametrize("engine", ["keras", "fast"])
def test_later_epochs_trace_nothing(stand_in, ten_digits, monkeypatch, engine):
    graphs, counts = [], []
    create = tf.Graph.__init__
    monkeypatch.setattr(tf.Graph, "__init__", lambda self: graphs.append(0) or create(self))
    monkeypatch.setattr("tests.training.trials.Recorder.on_epoch", lambda *_: counts.append(len(graphs)) or True)
    train(stand_in(), assign(ten_digits, epochs=5, engine=engine, augmentation={"flip": "horizontal"}, **PLAIN))
    assert 0 < counts[1] == counts[-1]


def test_peak_memory_is_each_trials_own(stand_in, ten_digits, monkeypatch):
    gpu, memory = stand_in(), {"peak": 10**9}
    monkeypatch.setattr(tf.config.experimental, "get_memory_info", lambda _: memory)
    monkeypatch.setattr(tf.config.experimental, "reset_memory_stats", lambda _: memory.update(peak=5))
    assert train(gpu, assign(ten_digits, epochs=1, **PLAIN)).profile.peak_memory_bytes == 5


def test_frozen_features_are_computed_by_tensorflow_and_so_on_the_card(trainer, stand_in, ten_digits, monkeypatch):
    assignment = pretrained(ten_digits)
    expected = train(trainer, assignment).curve[0]
    monkeypatch.setattr("cnntune.worker.training.backbones.frozen.OpenVinoPass", None)
    assert train(stand_in(), assignment).curve[0] == pytest.approx(expected, abs=2e-3)
