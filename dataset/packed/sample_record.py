"""What a delivered Keras file remembers of its search's samples: their hashes, and its answers on the test split."""

import io
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from cnntune.dataset.context import Array

_NAME = "cnntune-samples.npz"
_FORMAT = 1
_MOST_OUTPUTS = 250_000
"""With more values than this, no outputs are stored, since they would outweigh a small model."""


class SampleRecord(NamedTuple):
    """The samples that a model was trained, chosen and scored on. It is a member of the model's `.keras` archive."""

    trained_on: Array
    """The digests of the samples that the model learned from."""
    chosen_on: Array
    """The digests of the validation samples."""
    scored_rows: Array
    """The indices, in the search's data set, of the samples that the model was evaluated on."""
    outputs: Array
    """What the model gave for the samples at `scored_rows`."""

    def add_to(self, model: Path) -> None:
        record = self
        if self.outputs.size > _MOST_OUTPUTS:
            record = self._replace(scored_rows=self.scored_rows[:0], outputs=self.outputs[:0])
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, format=np.array(_FORMAT), **record._asdict())
        with zipfile.ZipFile(model, "a") as archive:
            archive.writestr(_NAME, buffer.getvalue())

    @classmethod
    def read(cls, model: Path) -> Self | None:
        """The model's record, or None if it has none. Models of 0.2.0 and earlier have none."""
        with suppress(KeyError, OSError, zipfile.BadZipFile), zipfile.ZipFile(model) as archive:
            stored = np.load(io.BytesIO(archive.read(_NAME)), allow_pickle=False)
            if stored["format"] == _FORMAT:
                return cls(*(stored[name] for name in cls._fields))
        return None
