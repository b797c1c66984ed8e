"""Times a runtime on this machine, on two small models, so that any other model's time can be predicted."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from filelock import FileLock
from keras import layers

from cnntune.spec.footprint import ModelSize, Pace
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.deploy import Deploy
from cnntune.spec.wire.model_card import ModelCard
from cnntune.worker.training.device import cpu_name
from cnntune.worker.training.export.converting import run_each
from cnntune.worker.training.export.formats import Runner, module_for
from cnntune.worker.training.export.predicting import keras_runner
from cnntune.worker.training.sources.structure import size_of

_SHAPE = (48, 48, 32)
"""The input of both timed models. `benchmarks/footprint.py` compares the resulting predictions with real files."""
_RUNS = 25
"""Each model's time is the median of this many runs."""
_LEAST_SHARE = 0.1
"""No rate goes below this share of its default. Noise could otherwise put one of the two at zero, or below."""


def runtime_pace(deploy: Deploy, cache: Path) -> Pace:
    """How fast the runtime that `deploy` names is here. It is measured once for each processor, and kept in `cache`."""
    file = cache / "runtime-paces.json"
    key = f"{cpu_name()}, {deploy.title}"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(file.with_suffix(".lock")):
        known = {}
        with suppress(OSError, ValueError):
            known = json.loads(file.read_bytes())
        if key not in known:
            # Also on a worker that has a GPU: the limits are for a CPU's time.
            with tf.device("/CPU:0"):
                known[key] = _measure(deploy)
            file.write_text(json.dumps(known), encoding="utf-8")
    return Pace(*known[key])


def _measure(deploy: Deploy) -> Pace:
    """Solves seconds = a * FLOPs + b * values written, for the two rates a and b.

    A wide model spends its time on arithmetic, and a narrow one on writing values, which gives two equations.
    """
    wide = [layers.Conv2D(192, 1, activation="relu"), layers.Conv2D(192, 1), layers.Conv2D(32, 3, padding="same")]
    narrow = [layers.DepthwiseConv2D(kernel, padding="same", activation="relu") for kernel in (3, 5, 3, 5, 3, 3)]
    sizes, seconds = zip(*(_timed(each, deploy) for each in (wide, narrow)), strict=True)
    rates = np.linalg.solve([[size.flops, size.values] for size in sizes], seconds)
    return Pace(*np.maximum(rates, _LEAST_SHARE * np.array(Pace())).tolist())


def _timed(stack: list[keras.Layer], deploy: Deploy) -> tuple[ModelSize, float]:
    model = keras.Sequential([keras.Input(_SHAPE), *stack, layers.MaxPooling2D(_SHAPE[:2]), layers.Flatten()])
    samples = np.random.default_rng(0).normal(size=(_RUNS, *_SHAPE)).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        size = size_of(model)
        _, seconds = run_each(_runner(model, deploy, Path(folder), samples[:2]), samples)
    return size, seconds


def _runner(model: keras.Model, deploy: Deploy, folder: Path, samples: np.ndarray) -> Runner:
    if deploy.format == "keras":
        return keras_runner(model)
    info = DatasetInfo(kind="arrays", task="regression", samples=0, classes={}, outputs=_SHAPE[-1], shape=_SHAPE)
    card = ModelCard(search_id="", trial=0, data=info)
    writer = module_for(deploy.format)
    path = folder / f"model.{deploy.format}"
    if deploy.integer:
        writer.write_integers(model, card, path, samples)
    else:
        writer.write(model, card, path, int8=False)
    return writer.run(path)  # type: ignore[no-any-return]
