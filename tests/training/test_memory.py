import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from cnntune.worker.contract import OutOfMemoryError
from cnntune.worker.training.engines import choices
from tests.training.trials import assign, pack, train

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


def test_each_kill_for_memory_shrinks_the_micro_batch(trainer, ten_digits):
    assignment = assign(ten_digits, epochs=1)
    sizes = [
        train(trainer, dataclasses.replace(assignment, memory_kills=kills)).profile.micro_batch_size for kills in (1, 3)
    ]
    assert sizes == [8, 1]
    with pytest.raises(OutOfMemoryError):
        train(trainer, dataclasses.replace(assignment, memory_kills=4))


@pytest.mark.parametrize("engine", ["fast", "keras"])
def test_a_containers_limit_is_foreseen(trainer, ten_digits, monkeypatch, engine):
    monkeypatch.setattr(choices, "memory_for_training", lambda: 200_000)
    assert 1 < train(trainer, assign(ten_digits, epochs=1, engine=engine)).profile.micro_batch_size < 32


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
def test_a_real_memory_cap(tmp_path):
    x = np.random.default_rng(0).integers(256, size=(190, 64, 64, 1), dtype=np.uint8)
    command = [sys.executable, "-c", UNDER_A_CAP, pack(tmp_path, x, np.arange(len(x)) % 2)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], check=False)
    assert result.returncode == 0, result.stderr[-2000:]
    batch_size, micro_batch_size = json.loads(result.stdout)
    assert batch_size == 128 > micro_batch_size
