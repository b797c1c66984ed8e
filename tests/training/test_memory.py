import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from cnntune.worker.contract import OutOfMemoryError
from cnntune.worker.training.engines.fast import engine as fitting
from cnntune.worker.training.engines.fast.program import Program
from tests.training.trials import assign, pack, train

# Smooth throughout: at a ReLU or a maximum, the rounding of another batch size can send a gradient elsewhere.
PENALISED = [
    {"type": "Conv2D", "filters": 8, "kernel_size": 3, "activation": "tanh"},
    {"type": "AveragePooling2D"},
    {"type": "Flatten"},
    {"type": "Dense", "units": 8, "kernel_regularizer": "l2"},
]
UNDER_A_CAP = """
import json, pathlib, resource, sys, psutil
from cnntune.runtime.hardware import Share
from cnntune.worker.contract import Workspace
from cnntune.worker.training.trainer import KerasTrainer
from tests.training.trials import assign, train

data = pathlib.Path(sys.argv[1])
trainer = KerasTrainer(Workspace(Share(1), data.parent, {}))
def layers(filters):
    return [{"type": "Conv2D", "filters": filters, "kernel_size": 1}, {"type": "GlobalAveragePooling2D"}]
train(trainer, assign(data, layers(2), epochs=1))
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (700 << 20), resource.RLIM_INFINITY))
profile = train(trainer, assign(data, layers(512), epochs=1, batch_size=128, mixed_precision=False)).profile
print(json.dumps([profile.batch_size, profile.micro_batch_size]))
"""


def allow_only(monkeypatch, samples, after_steps=0):
    run = Program.run

    def limited(self, batches, store, settings, seed, micro_batch):
        if len(settings) and self.totals().steps >= after_steps and (micro_batch or 32) > samples:
            raise tf.errors.ResourceExhaustedError(None, None, "injected")
        run(self, batches, store, settings, seed, micro_batch)

    monkeypatch.setattr(Program, "run", limited)


def test_micro_batches_take_over_in_mid_epoch_and_give_the_same_weights(trainer, ten_digits, monkeypatch):
    assignment = assign(ten_digits, PENALISED, steps_per_execution=2, optimizer="sgd", augmentation={"shift": 0.2})
    whole = train(trainer, assignment)
    allow_only(monkeypatch, 10, after_steps=3)
    split = train(trainer, assignment)
    assert (split.profile.batch_size, split.profile.micro_batch_size) == (32, 8)
    assert split.curve[-1] == pytest.approx(whole.curve[-1], rel=1e-4)
    for name, weight in whole.weights.items():
        np.testing.assert_allclose(split.weights[name], weight, atol=1e-5)
    assert any("micro-batches of 8" in remark for remark in split.profile.advice)


def test_a_trial_ends_when_one_sample_does_not_fit(trainer, ten_digits, monkeypatch):
    allow_only(monkeypatch, 0)
    with pytest.raises(OutOfMemoryError, match="one sample"):
        train(trainer, assign(ten_digits))


def test_each_kill_for_memory_shrinks_the_micro_batch(trainer, ten_digits):
    assignment = assign(ten_digits, epochs=1)
    sizes = [
        train(trainer, dataclasses.replace(assignment, memory_kills=kills)).profile.micro_batch_size for kills in (1, 3)
    ]
    assert sizes == [8, 1]
    with pytest.raises(OutOfMemoryError):
        train(trainer, dataclasses.replace(assignment, memory_kills=4))


def test_a_containers_limit_is_foreseen(trainer, ten_digits, monkeypatch):
    monkeypatch.setattr(fitting, "memory_for_training", lambda: 200_000)
    assert 1 < train(trainer, assign(ten_digits, epochs=1)).profile.micro_batch_size < 32


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_a_real_memory_cap(tmp_path):
    x = np.random.default_rng(0).integers(256, size=(190, 64, 64, 1), dtype=np.uint8)
    command = [sys.executable, "-c", UNDER_A_CAP, pack(tmp_path, x, np.arange(len(x)) % 2)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], check=False)
    assert result.returncode == 0, result.stderr[-2000:]
    batch_size, micro_batch_size = json.loads(result.stdout)
    assert batch_size == 128 > micro_batch_size
