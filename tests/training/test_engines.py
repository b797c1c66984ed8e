"""What every engine has to do."""

import dataclasses
import math

import numpy as np
import pytest
import tensorflow as tf

from cnntune.worker.contract import DivergedError, OutOfMemoryError
from cnntune.worker.training.engines.evolution.runner import Runner
from cnntune.worker.training.engines.fast.program import Program
from cnntune.worker.training.engines.keras.step_reporter import StepReporter
from cnntune.worker.training.engines.stopwatch import PARTS
from cnntune.worker.training.trainer import KerasTrainer
from tests.training.trials import EVERYTHING, NOISY, Recorder, assign, train

# Smooth throughout: at a ReLU or a maximum, the rounding of another batch size can send a gradient elsewhere.
SMOOTH = [
    {"type": "Conv2D", "filters": 4, "kernel_size": 3, "activation": "tanh"},
    {"type": "AveragePooling2D"},
    {"type": "Flatten"},
    {"type": "Dense", "units": 8, "kernel_regularizer": "l2"},
]
RECIPES = {
    "keras": {"engine": "keras"},
    "fast": {"engine": "fast"},
    "evolution": {"method": "genetic", "genetic": {"population": 30}},
}
GRADIENT = ["keras", "fast"]


@pytest.fixture(params=RECIPES)
def engine(request):
    return request.param


def on(engine, data, layers=SMOOTH, **options):
    return assign(data, layers, **RECIPES[engine] | options)


def test_resuming_gives_the_unbroken_curve_whatever_ran_between(trainer, trainer_machine, ten_digits, engine):
    assignment = on(engine, ten_digits, NOISY, optimizer="nadam", **EVERYTHING)
    unbroken = train(trainer, assignment)
    first = train(trainer, assignment, pause_after=1)
    other = train(trainer, dataclasses.replace(assignment, seed=2, trial_id="other"), pause_after=1)
    second = train(trainer, assignment, first.state, pause_after=2)
    last = train(KerasTrainer(trainer_machine), assignment, second.state)
    assert (first.finished, last.finished, unbroken.finished) == (False, True, True)
    assert first.curve + second.curve + last.curve == unbroken.curve
    assert first.curve != other.curve


def test_early_stopping_and_the_profile_carry_over_a_pause(trainer, ten_digits, engine):
    stopping = {"patience": 2, "min_delta": 1}
    assignment = on(engine, ten_digits, epochs=20, early_stopping=stopping, objective="val_macro_f1")
    first = train(trainer, assignment, pause_after=2)
    second = train(trainer, dataclasses.replace(assignment, profile=first.profile), first.state)
    assert (len(second.curve), second.finished) == (1, True)
    assert set(second.curve[0]) >= {"loss", "accuracy", "val_loss", "val_accuracy", "val_macro_f1"}
    assert all(second.profile.seconds[part] > first.profile.seconds[part] >= 0 for part in PARTS)
    profile = second.profile
    assert (profile.engine, profile.batch_size) == (engine, profile.micro_batch_size)
    assert profile.engine_reason
    assert min(profile.peak_memory_bytes, profile.samples_per_second, profile.inference_ms) > 0


def test_a_cancel_abandons_the_epoch(trainer, ten_digits, engine):
    monitor = Recorder()
    monitor.on_steps = lambda step, steps, speed: False
    assert not trainer.train(on(engine, ten_digits), None, monitor)
    assert not monitor.curve


@pytest.mark.parametrize("size", [1e3, 1e30])
def test_huge_steps_diverge_in_the_first_epoch(trainer, ten_digits, engine, code, size):
    options = {"optimizer": {"type": "SGD", "learning_rate": size}}
    if engine == "evolution":
        code(f"def fitness(predictions, targets): return {size} * float('inf')")
        options = {"genetic": {"fitness": "models.py:fitness"}}
    with pytest.raises(DivergedError, match="epoch 1"):
        train(trainer, on(engine, ten_digits, **options))


def allow_only(monkeypatch, samples, after_calls=0):
    """Beyond that many samples, or networks of a population, each engine's device runs out of memory."""
    calls, run, call, begin = iter(range(10**9)), Program.run, Runner._call, StepReporter.on_train_batch_begin

    def check(size):
        if next(calls) >= after_calls and size > samples:
            raise tf.errors.ResourceExhaustedError(None, None, "injected")

    def fast(self, batches, device_samples, settings, seed, micro_batch):
        check(micro_batch or 32)
        run(self, batches, device_samples, settings, seed, micro_batch)

    def evolution(self, genes, x, labels, count):
        check(count)
        return call(self, genes, x, labels, count)

    def keras(self, batch, logs=None):
        check(getattr(self.model.train_step, "_size", None) or 32)
        begin(self, batch, logs)

    monkeypatch.setattr(Program, "run", fast)
    monkeypatch.setattr(Runner, "_call", evolution)
    monkeypatch.setattr(StepReporter, "on_train_batch_begin", keras)


def test_less_memory_in_the_second_epoch_gives_the_same_weights(trainer, ten_digits, engine, monkeypatch):
    assignment = on(engine, ten_digits, steps_per_execution=2, optimizer="sgd", augmentation={"shift": 0.2})
    whole = train(trainer, assignment)
    allow_only(monkeypatch, 16, after_calls=3 if engine == "evolution" else 7)
    split = train(trainer, assignment)
    assert split.curve == [pytest.approx(metrics, rel=1e-4) for metrics in whole.curve]
    for name, weight in whole.weights.items():
        np.testing.assert_allclose(split.weights[name], weight, atol=1e-5)
    if engine in GRADIENT:
        assert (split.profile.batch_size, split.profile.micro_batch_size) == (32, 16)
        assert any("micro-batches of 16" in remark for remark in split.profile.advice)


def test_a_trial_ends_when_nothing_fits(trainer, ten_digits, engine, monkeypatch):
    allow_only(monkeypatch, 0)
    with pytest.raises(OutOfMemoryError, match="Not even one"):
        train(trainer, on(engine, ten_digits, batch_size=2))


def test_tags_are_learned(trainer, tagged, engine):
    curve = train(trainer, on(engine, tagged, epochs=6, optimizer={"learning_rate": 0.02})).curve
    assert curve[-1]["val_average_precision"] > (0.5 if engine == "evolution" else 0.8)


@pytest.mark.parametrize("engine", GRADIENT)
def test_a_plateau_lowers_the_rate_across_a_pause(trainer, ten_digits, engine):
    schedule = {"type": "plateau", "patience": 1, "factor": 1e-9, "min_delta": 1}
    assignment = on(engine, ten_digits, epochs=3, schedule=schedule)
    first = train(trainer, assignment, pause_after=2)
    losses = [metrics["val_loss"] for metrics in first.curve + train(trainer, assignment, first.state).curve]
    assert losses[0] - losses[1] > 0.01
    assert math.isclose(losses[1], losses[2], rel_tol=1e-6)


@pytest.mark.parametrize(
    "optimizer", ["rmsprop", "adam", {"type": "Adam", "amsgrad": True}, {"type": "SGD", "momentum": 0.9}], ids=str
)
def test_keras_goes_on_from_what_fast_wrote(trainer, ten_digits, optimizer):
    fast = on("fast", ten_digits, optimizer=optimizer)
    rest = train(trainer, on("keras", ten_digits, optimizer=optimizer), train(trainer, fast, pause_after=1).state)
    assert rest.profile.engine == "keras"
    assert rest.curve == [pytest.approx(train(trainer, fast).curve[-1], rel=1e-4)]
