"""A search's own Keras file, ready to answer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from cnntune.runtime.model_file import model_in, read_card
from cnntune.spec.errors import InputError
from cnntune.spec.wire.shipping import format_of
from cnntune.worker.training.export.carded import CardedModel, ConvertedModel
from cnntune.worker.training.export.formats import Runner
from cnntune.worker.training.export.loading import load_model, load_saved_again
from cnntune.worker.training.export.rebuilding import BuildRecord
from cnntune.worker.training.lone_samples import at_least_two


class DeliveredModel(CardedModel):
    """A search's Keras file, loaded, with its card."""

    def __init__(self, path: Path, code: Sequence[Path] = (), card_from: Path | None = None) -> None:
        """`card_from` is the search's own file, for a model that Keras has saved again and so has no card."""
        delivered = model_in(card_from or path)
        super().__init__(read_card(delivered))
        record = BuildRecord.read(delivered)
        if record and not record.takes_samples:
            raise InputError(
                f"{path} takes samples as {record.preparer} prepared them, which cnntune cannot repeat. "
                "Move that preparation into the model, or use the model from Python."
            )
        if card_from is None:
            self.keras = load_model(path, code)
        else:
            self.keras = load_saved_again(path, self.card.data, code)
        shape = self.card.data.input_shape
        self._traced = tf.function(self._run, input_signature=[tf.TensorSpec((None, *shape))])
        self._is_first_batch = True

    def outputs(self, inputs: NDArray[Any]) -> NDArray[Any]:
        starts = range(0, len(inputs), self.batch_size)
        outputs = np.concatenate([self._forward(inputs[start : start + self.batch_size]).numpy() for start in starts])
        if outputs.dtype == np.float64:
            # Targets with a large offset need all 64 bits.
            return outputs
        return outputs.astype(np.float32)

    def _forward(self, batch: NDArray[Any]) -> tf.Tensor:
        """Runs the first batch eagerly, since tracing takes longer than one batch and many commands have only one."""
        forward = self._run if self._is_first_batch else self._traced
        self._is_first_batch = False
        return forward(tf.constant(batch, tf.float32))

    def _run(self, batch: tf.Tensor) -> tf.Tensor:
        # A model of 0.2.0 does not yet pair a lone sample by itself.
        return at_least_two(self.keras, batch, training=False)


def open_any_model(path: Path, code: Sequence[Path] = (), card_from: Path | None = None) -> CardedModel:
    """A Keras, ONNX or LiteRT file by its suffix, or the `best.keras` in a folder."""
    if format_of(path) == "saved_model":
        return DeliveredModel(path, code, card_from)
    if card_from:
        raise InputError(f"{path} holds its own card. Leave this out.", "--card")
    return ConvertedModel(path)


def keras_runner(model: keras.Model) -> Runner:
    """Runs the model as a traced function, as a server would."""
    traced = tf.function(lambda batch: at_least_two(model, batch, training=False), autograph=False)
    return lambda batch: traced(batch).numpy()
