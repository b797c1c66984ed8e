"""Checks the installation and measures this machine. As a program it takes a share and a cache, and prints JSON."""

import json
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import tensorflow as tf

from cnntune.runtime.hardware import Share
from cnntune.spec.errors import SetupError
from cnntune.worker.contract import Workspace
from cnntune.worker.training.comparison import TOLERANCE, compare_engines, fast_share, pack_noise, train
from cnntune.worker.training.device import cudnn_version
from cnntune.worker.training.engines.selection import record_comparison
from cnntune.worker.training.internals.tensorflow import uses_onednn
from cnntune.worker.training.trainer import KerasTrainer

_SMALL_CNN = [
    {"type": "Conv2D", "filters": 8, "kernel_size": 3, "activation": "relu"},
    {"type": "MaxPooling2D"},
    {"type": "Conv2D", "filters": 16, "kernel_size": 3, "activation": "relu"},
    {"type": "MaxPooling2D"},
    {"type": "Flatten"},
    {"type": "Dense", "units": 32, "activation": "relu"},
]


_SAMPLES = 4000
_CPU_MATRIX_SIZE = 1536
_GPU_MATRIX_SIZE = 8192
"""The matrices are large enough to keep the device busy, and small enough for `cnntune doctor` to stay quick."""


def probe(share: Share, cache: Path) -> dict[str, Any]:
    """The findings that `cnntune doctor` prints. On a GPU it compares the engines, and keeps the result in `cache`."""
    with tempfile.TemporaryDirectory() as name:
        try:
            trainer = KerasTrainer(Workspace(share, Path(name), {}))
        except SetupError as error:
            return {"gpu_fault": str(error)}
        data = pack_noise(Path(name), _SAMPLES)
        runs = []
        fast_is_proven = None
        matrix_size = _CPU_MATRIX_SIZE
        if share.gpu is not None:
            runs = list(compare_engines(trainer, data))
            record_comparison(cache, trainer.hardware, fast_share(runs))
            fast_is_proven = fast_share(runs) < 1
            matrix_size = _GPU_MATRIX_SIZE
        return {
            "versions": _versions(),
            "device": trainer.device,
            "onednn": uses_onednn(),
            "matmul_gflops": round(_matmul_gflops(matrix_size), 1),
            "cnn_samples_per_second": round(train(trainer, data, _SMALL_CNN, epochs=5).profile.samples_per_second),
            "runs": [run._asdict() | {"matches": run.difference <= TOLERANCE} for run in runs],
            "fast_is_proven": fast_is_proven,
        }


def _versions() -> dict[str, str]:
    versions = {"tensorflow": tf.__version__, "keras": version("keras"), "keras-tuner": version("keras-tuner")}
    if cudnn := cudnn_version():
        versions["cuDNN"] = cudnn
    return versions


def _matmul_gflops(size: int) -> float:
    matrix = tf.random.stateless_uniform([size, size], [0, 0])
    timings = []
    for _ in range(10):
        start = time.perf_counter()
        # Reading a value waits for a GPU to finish.
        float(tf.matmul(matrix, matrix)[0, 0])
        timings.append(time.perf_counter() - start)
    return 2 * size**3 / min(timings) / 1e9


if __name__ == "__main__":
    print(json.dumps(probe(Share(**json.loads(sys.argv[1])), Path(sys.argv[2]))))
