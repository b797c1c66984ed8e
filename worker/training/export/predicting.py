"""A delivered model with its card: it takes prepared samples, and gives answers."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from cnntune.dataset.decoders.samples import Sample
from cnntune.runtime.model_file import model_in, read_card
from cnntune.spec.errors import InputError
from cnntune.worker.training.export.loading import load_model, load_saved_again
from cnntune.worker.training.export.rebuilding import BuildRecord
from cnntune.worker.training.lone_samples import at_least_two

_MOST_SAMPLES = 64
_MOST_VALUES = 2**21
"""In one batch. A network's activations are many times its input."""


class DeliveredModel:
    def __init__(self, path: Path, code: Sequence[Path] = (), card_from: Path | None = None) -> None:
        """`card_from` is the search's own file, for a model that Keras has saved again and so has no card."""
        delivered = model_in(card_from or path)
        self.card = read_card(delivered)
        if (record := BuildRecord.read(delivered)) and not record.takes_samples:
            raise InputError(
                f"{path} takes samples as {record.preparer} prepared them, which cnntune cannot repeat. "
                "Move that preparation into the model, or use the model from Python."
            )
        self.keras = load_model(path, code) if card_from is None else load_saved_again(path, self.card.data, code)
        shape = self.card.data.input_shape
        self.batch_size = max(1, min(_MOST_SAMPLES, _MOST_VALUES // math.prod(shape)))
        self._traced = tf.function(self._run, input_signature=[tf.TensorSpec((None, *shape))])
        self._is_first_batch = True

    def outputs(self, inputs: NDArray[Any]) -> NDArray[Any]:
        starts = range(0, len(inputs), self.batch_size)
        outputs = np.concatenate([self._forward(inputs[start : start + self.batch_size]).numpy() for start in starts])
        return outputs if outputs.dtype == np.float64 else outputs.astype(np.float32)

    def _forward(self, batch: NDArray[Any]) -> tf.Tensor:
        """Tracing takes longer than one batch, and many commands have only one."""
        forward = self._run if self._is_first_batch else self._traced
        self._is_first_batch = False
        return forward(tf.constant(batch, tf.float32))

    def _run(self, batch: tf.Tensor) -> tf.Tensor:
        # A model of 0.2.0 does not yet pair a lone sample by itself.
        return at_least_two(self.keras, batch, training=False)

    def answers(self, samples: Sequence[Sample]) -> list[dict[str, Any]]:
        outputs = self.outputs(np.concatenate([sample.inputs for sample in samples]))
        by_sample = np.split(outputs, np.cumsum([len(sample.inputs) for sample in samples])[:-1])
        return [self._answer(sample, own) for sample, own in zip(samples, by_sample, strict=True)]

    def _answer(self, sample: Sample, outputs: NDArray[Any]) -> dict[str, Any]:
        """A long file has a tag if any of its windows has. Otherwise its windows are averaged, the louder for more."""
        if len(outputs) == 1:
            return self.card.answer(sample.name, outputs[0].tolist())
        whole = outputs.max(0) if self.card.data.task == "multilabel" else np.average(outputs, 0, sample.weights)
        return self.card.answer(sample.name, whole.tolist()) | {"windows": len(outputs)}
