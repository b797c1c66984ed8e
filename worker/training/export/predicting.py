"""A delivered model with its card: it takes prepared samples, and gives answers."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from cnntune.runtime.model_file import model_in, read_card
from cnntune.spec.errors import InputError
from cnntune.worker.training.export.loading import load_model
from cnntune.worker.training.export.rebuilding import BuildRecord

_MOST_SAMPLES = 64
_MOST_VALUES = 2**21
"""In one batch. A network's activations are many times its input."""


class DeliveredModel:
    def __init__(self, path: Path, code: Sequence[Path] = ()) -> None:
        self.card = read_card(model_in(path))
        if (record := BuildRecord.read(model_in(path))) and not record.takes_samples:
            raise InputError(
                f"{path} takes samples as the hypermodel's `fit` prepared them, which cnntune cannot repeat. "
                "Move that preparation into the model, or use the model from Python."
            )
        self.keras = load_model(path, code)
        shape = self.card.data.input_shape
        self.batch_size = max(1, min(_MOST_SAMPLES, _MOST_VALUES // math.prod(shape)))
        self._forward = tf.function(
            lambda samples: self.keras(samples, training=False), input_signature=[tf.TensorSpec((None, *shape))]
        )

    def outputs(self, samples: NDArray[Any]) -> NDArray[np.float32]:
        starts = range(0, len(samples), self.batch_size)
        batches = [self._forward(samples[start : start + self.batch_size]).numpy() for start in starts]
        return np.concatenate(batches).astype(np.float32)

    def answers(self, names: Sequence[str], samples: NDArray[Any]) -> list[dict[str, Any]]:
        outputs = self.outputs(samples).tolist()
        return [self.card.answer(name, output) for name, output in zip(names, outputs, strict=True)]
