"""The `keras` engine's trial as KerasTuner sees it, and the user's callbacks in it."""

import keras_tuner
import pytest

from tests.training.trials import assign, train


def test_run_trial_builds_through_the_hypermodel_and_reports_the_score(trainer, ten_digits, monkeypatch):
    from cnntune.worker.training.engines.base import TrialSetup

    calls, run_trial, build = [], keras_tuner.Tuner.run_trial, TrialSetup.build

    def watched(*args, **kwargs):
        calls.append("run_trial")
        calls.append(results := run_trial(*args, **kwargs))
        return results

    monkeypatch.setattr(keras_tuner.Tuner, "run_trial", watched)
    monkeypatch.setattr(TrialSetup, "build", lambda setup: calls.append("build") or build(setup))
    trial = train(trainer, assign(ten_digits, engine="keras", epochs=3), pause_after=2)
    assert calls == ["run_trial", "build", [{"val_accuracy": max(each["val_accuracy"] for each in trial.curve)}]]
    assert not trial.finished


def test_callbacks_see_validation_and_steer_the_training(trainer, ten_digits, code):
    code("""
        def callbacks():
            freeze = keras.callbacks.ReduceLROnPlateau("val_loss", factor=1e-9, patience=1, min_delta=99)
            return [freeze, keras.callbacks.EarlyStopping("val_loss", patience=3, min_delta=99)]
    """)
    assignment = assign(ten_digits, callbacks="models.py:callbacks", epochs=9)
    trial = train(trainer, assignment)
    first, second, *frozen = (each["val_loss"] for each in trial.curve)
    assert (trial.finished, frozen) == (True, pytest.approx([second] * 2))
    assert second < first
    assert not assignment.plan.size({}, None).resumable


def test_early_stopping_goes_by_its_own_metric_across_a_pause(trainer, ten_digits):
    # Accuracy cannot gain that much, but the first loss is bettered by it.
    stopping = {"monitor": "loss", "patience": 2, "min_delta": 1.01}
    options = {"epochs": 30, "optimizer": {"type": "Adam", "learning_rate": 0.03}}
    assignment = assign(ten_digits, early_stopping=stopping, **options)
    whole, paused = train(trainer, assignment), train(trainer, assignment, pause_after=2)
    assert 3 < len(whole.curve) < 30
    assert paused.curve + train(trainer, assignment, paused.state).curve == whole.curve
