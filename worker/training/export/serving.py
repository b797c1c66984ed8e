"""Uses an exported model: predictions, and a SavedModel."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from cnntune.spec.errors import CnntuneError
from cnntune.spec.sections.dataset import DatasetInfo

_TOLERANCE = 1e-4


class ExportedModel:
    def __init__(self, path: Path) -> None:
        # An absolute path, since Keras would fetch a remote one.
        self._model = keras.saving.load_model(path.absolute(), compile=False)

    def predict(self, samples: NDArray[Any]) -> NDArray[Any]:
        return np.asarray(self._model(samples, training=False))

    def write_saved_model(self, folder: Path, info: DatasetInfo) -> float:
        """Returns the largest difference between the two models' outputs on random input."""
        self._model.export(str(folder), format="tf_saved_model", verbose=False)
        low, high = (0, 255) if info.dtype == "uint8" else (-1, 1)
        samples = np.random.default_rng(0).uniform(low, high, (8, *info.input_shape)).astype(np.float32)
        saved = tf.saved_model.load(str(folder))
        expected, served = self.predict(samples), saved.serve(samples).numpy()
        difference = float(np.abs(expected - served).max())
        if not np.allclose(served, expected, rtol=_TOLERANCE, atol=_TOLERANCE):
            raise CnntuneError(f"The SavedModel's outputs differ from the Keras model's by up to {difference:.2g}.")
        return difference
