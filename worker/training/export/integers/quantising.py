"""Writes a model as integers: equalises it, fits its last layer again, and hands it to the runtime's quantiser."""

from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from cnntune.spec.wire.model_card import ModelCard
from cnntune.worker.training.backbones.solving import blocks
from cnntune.worker.training.export.formats import run_on_all_cores
from cnntune.worker.training.export.integers.equalising import equalise
from cnntune.worker.training.export.integers.refitting import features_for, output_layer, refit
from cnntune.worker.training.tasks.base import Array

_MOST_SAMPLES, _MOST_VALUES = 1024, 2**28
_EQUALISED, _CALIBRATED = 32, 64
"""How many of the samples set the channels' scales, and the tensors' ranges."""
_BATCH = 8


def samples_wanted(card: ModelCard) -> int:
    """As many as are of use to `write_as_integers`."""
    return max(min(_MOST_SAMPLES, _MOST_VALUES // int(np.prod(card.data.input_shape))), _CALIBRATED)


def write_as_integers(model: keras.Model, card: ModelCard, writer: ModuleType, path: Path, samples: Array) -> None:
    """`samples` are from the training data, in a random order. `writer` is the format's module. It changes `model`."""
    calibration = samples[:_CALIBRATED].astype(np.float32)
    equalise(model, calibration[:_EQUALISED])
    if layer := output_layer(model, card.data.outputs):
        features, headless = features_for(layer, model), path.with_stem("features")
        writer.write_integers(features, card, headless, calibration)
        refit(layer, _in_batches(features, samples), run_on_all_cores(lambda: writer.run(headless), samples))
    writer.write_integers(lambda batch: model(batch, training=False), card, path, calibration)


def _in_batches(forward: Callable[[Any], Any], samples: Array) -> Array:
    """The rows come as they would for one sample after another, though a model may give several for each."""
    signature = [tf.TensorSpec((_BATCH, *samples.shape[1:]))]
    traced, rows = tf.function(forward, input_signature=signature, autograph=False), []
    for batch in blocks(samples, _BATCH):
        whole = traced(np.resize(batch, (_BATCH, *batch.shape[1:])).astype(np.float32)).numpy()
        # Windows of a sample pass through a model as one longer batch: the first of every sample, then the second.
        by_sample = whole.reshape(-1, _BATCH, whole.shape[1]).swapaxes(0, 1)
        rows.append(by_sample[: len(batch)].reshape(-1, whole.shape[1]))
    return np.concatenate(rows)
