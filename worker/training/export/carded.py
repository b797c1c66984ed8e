"""A delivered model in any format, together with the card that says what its input and its outputs mean."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cnntune.dataset.decoders.samples import Sample
from cnntune.runtime.model_file import read_card
from cnntune.spec.errors import InputError
from cnntune.spec.wire.model_card import ModelCard
from cnntune.spec.wire.shipping import FORMAT_NAMES, format_of
from cnntune.worker.training.export.formats import module_for, run_on_all_cores

_MOST_SAMPLES = 64
_MOST_VALUES = 2**21
"""The most samples, and the most input values, in one batch. A network's activations are many times its input."""
_CONVERTED_BATCH = 256
"""A runtime takes one sample at a time, and opens the file anew for each batch."""


class CardedModel(ABC):
    """A model and its card. It takes samples that were prepared as the card says, and gives answers."""

    def __init__(self, card: ModelCard) -> None:
        self.card = card
        self.batch_size = max(1, min(_MOST_SAMPLES, _MOST_VALUES // math.prod(card.data.input_shape)))

    @abstractmethod
    def outputs(self, inputs: NDArray[Any]) -> NDArray[Any]:
        """A row of probabilities, or of predicted numbers, for each input."""

    def answers(self, samples: Sequence[Sample]) -> list[dict[str, Any]]:
        """An answer for each sample. That of a long file pools the outputs for its windows."""
        outputs = self.outputs(np.concatenate([sample.inputs for sample in samples]))
        by_sample = np.split(outputs, np.cumsum([len(sample.inputs) for sample in samples])[:-1])
        return [self._answer(sample, own) for sample, own in zip(samples, by_sample, strict=True)]

    def pooled(self, sample: Sample, outputs: NDArray[Any]) -> NDArray[Any]:
        """One output for all of a file's windows: the maximum for tags, and else the mean, weighted by loudness."""
        if self.card.data.rules.is_independent:
            return np.asarray(outputs.max(0))
        return np.asarray(np.average(outputs, 0, sample.weights))

    def _answer(self, sample: Sample, outputs: NDArray[Any]) -> dict[str, Any]:
        if len(outputs) == 1:
            return self.card.answer(sample.name, outputs[0].tolist())
        return self.card.answer(sample.name, self.pooled(sample, outputs).tolist()) | {"windows": len(outputs)}


class ConvertedModel(CardedModel):
    """An ONNX or LiteRT file of cnntune's, in its own runtime."""

    def __init__(self, path: Path) -> None:
        super().__init__(read_card(path))
        self.batch_size = _CONVERTED_BATCH
        self._open = partial(module_for(format_of(path)).run, path)
        try:
            self._open()
        except Exception as error:
            runtime = FORMAT_NAMES[format_of(path)]
            raise InputError(f"{path} does not open as {runtime}. Copy or export it again.") from error

    def outputs(self, inputs: NDArray[Any]) -> NDArray[Any]:
        return run_on_all_cores(self._open, inputs)
