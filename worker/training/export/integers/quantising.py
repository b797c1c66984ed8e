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
_EQUALISED, _CALIBRATED = 32, 64
"""How many of the samples set the channels' scales, and the tensors' ranges."""


def samples_wanted(card: ModelCard) -> int:
    """As many as are of use to `write_as_integers`."""
    return max(min(_MOST_SAMPLES, _MOST_VALUES // int(np.prod(card.data.input_shape))), _CALIBRATED)


def write_as_integers(model: keras.Model, card: ModelCard, writer: ModuleType, path: Path, samples: Array) -> None:
    """`samples` are from the training data, in a random order. `writer` is the format's module. It changes `model`."""
    calibration = samples[:_CALIBRATED].astype(np.float32)
    forward = partial(model, training=False)
    equalise(model, calibration[:_EQUALISED])
    if layer := output_layer(model, card.data.outputs):
        exact, rounded = path.with_stem("exact-features"), path.with_stem("rounded-features")
        writer.write_integers(features_for(layer, forward), card, rounded, calibration, keep_floats=exact)
        refit(layer, *(run_on_all_cores(partial(writer.run, file), samples) for file in (exact, rounded)))
    writer.write_integers(forward, card, path, calibration)
