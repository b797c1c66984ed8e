"""Writes a model as integers: equalises it, fits its last layer again, and hands it to the runtime's quantiser."""

from functools import partial
from pathlib import Path
from types import ModuleType

import keras
import numpy as np

from cnntune.spec.wire.model_card import ModelCard
from cnntune.worker.training.export.formats import run_on_all_cores
from cnntune.worker.training.export.integers.equalising import equalise
from cnntune.worker.training.export.integers.refitting import features_for, output_layer, refit
from cnntune.worker.training.tasks.base import Array

_MOST_SAMPLES, _MOST_VALUES = 768, 2**28
"""The last layer is fitted on at most this many samples, and input values. More would take more time and memory."""
_EQUALISED, _CALIBRATED = 32, 64
"""How many of the samples set the channels' scales, and the tensors' ranges."""


def samples_wanted(card: ModelCard) -> int:
    """How many samples `write_as_integers` can make use of."""
    return max(min(_MOST_SAMPLES, _MOST_VALUES // int(np.prod(card.data.input_shape))), _CALIBRATED)


def write_as_integers(model: keras.Model, card: ModelCard, writer: ModuleType, path: Path, samples: Array) -> None:
    """Writes `model`, which this changes, as a whole-integer file.

    `samples` are from the training data, in a random order. `writer` is the format's module.
    """
    calibration = samples[:_CALIBRATED].astype(np.float32)
    forward = partial(model, training=False)
    equalise(model, calibration[:_EQUALISED])
    layer = output_layer(model, card.data.outputs)
    if layer is not None:
        exact_file, rounded_file = path.with_stem("exact-features"), path.with_stem("rounded-features")
        writer.write_integers(features_for(layer, forward), card, rounded_file, calibration, keep_floats=exact_file)
        exact = run_on_all_cores(partial(writer.run, exact_file), samples)
        rounded = run_on_all_cores(partial(writer.run, rounded_file), samples)
        refit(layer, exact, rounded)
    writer.write_integers(forward, card, path, calibration)
