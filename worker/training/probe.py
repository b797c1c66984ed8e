"""Checks the installation and measures this machine. `python -m cnntune.worker.training.probe` prints JSON."""

import json
import tempfile
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from cnntune.dataset.importing import import_dataset
from cnntune.runtime.hardware import Share, usable_cores
from cnntune.spec.plan import SearchPlan
from cnntune.spec.sections.dataset import ImportOptions
from cnntune.spec.sections.search import parse_spec
from cnntune.worker.contract import Assignment, EpochReport, Workspace
from cnntune.worker.training.device import cpu_has_bfloat16, uses_onednn, why_no_gpu
from cnntune.worker.training.trainer import KerasTrainer

_SMALL_CNN = [
    {"type": "Conv2D", "filters": 8, "kernel_size": 3, "activation": "relu"},
    {"type": "MaxPooling2D"},
    {"type": "Conv2D", "filters": 16, "kernel_size": 3, "activation": "relu"},
    {"type": "MaxPooling2D"},
    {"type": "Flatten"},
    {"type": "Dense", "units": 32, "activation": "relu"},
]


@dataclass
class _Speedometer:
    samples_per_second: float = 0.0

    def on_steps(self, step: int, steps: int, samples_per_second: float) -> bool:
        return True

    def on_epoch(self, report: EpochReport) -> bool:
        self.samples_per_second = report.profile.samples_per_second
        return True


def probe() -> dict[str, Any]:
    """The measurements are of the first GPU, or else of all the cores."""
    gpus = tf.config.list_physical_devices("GPU")
    with tempfile.TemporaryDirectory() as name:
        trainer = KerasTrainer(Workspace(Share(usable_cores(), 0 if gpus else None), Path(name), {}))
        return {
            "versions": {"tensorflow": tf.__version__} | {name: version(name) for name in ("keras", "keras-tuner")},
            "device": trainer.device,
            "gpus": [tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name) for gpu in gpus],
            "why_no_gpu": None if gpus else why_no_gpu(),
            "onednn": uses_onednn(),
            "cpu_bfloat16": cpu_has_bfloat16(),
            "matmul_gflops": round(_matmul_gflops(8192 if gpus else 1536), 1),
            "cnn_samples_per_second": round(_cnn_speed(trainer, Path(name))),
        }


def _matmul_gflops(size: int) -> float:
    matrix, timings = tf.random.stateless_uniform([size, size], [0, 0]), []
    for _ in range(10):
        start = time.perf_counter()
        float(tf.matmul(matrix, matrix)[0, 0])
        timings.append(time.perf_counter() - start)
    return 2 * size**3 / min(timings) / 1e9


def _cnn_speed(trainer: KerasTrainer, folder: Path) -> float:
    x = np.random.default_rng(0).integers(256, size=(4000, 28, 28, 1), dtype=np.uint8)
    np.savez(folder / "noise.npz", x=x, y=np.arange(len(x)) % 10)
    info = import_dataset(folder / "noise.npz", ImportOptions(), folder / "packed")
    spec = parse_spec({"dataset": "noise", "model": {"layers": _SMALL_CNN}, "training": {"epochs": 5}})
    speedometer = _Speedometer()
    trainer.train(Assignment(SearchPlan(spec, info), folder / "packed", "probe", {}, seed=0), None, speedometer)
    return speedometer.samples_per_second


if __name__ == "__main__":
    print(json.dumps(probe()))
