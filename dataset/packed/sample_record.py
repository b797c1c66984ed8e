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


class SampleRecord(NamedTuple):
    trained_on: Array
    """The digests of the samples that it learned from."""
    chosen_on: Array
    """Those of the validation samples."""
    scored_rows: Array
    outputs: Array
    """The samples of its evaluation, by their indices in its data set, and what it gave for them."""

    def add_to(self, model: Path) -> None:
        """Of a great many outputs it keeps none, since they would outweigh a small model."""
        kept = slice(None if self.outputs.size <= _MOST_OUTPUTS else 0)
        arrays = self._replace(scored_rows=self.scored_rows[kept], outputs=self.outputs[kept])._asdict()
        np.savez(buffer := io.BytesIO(), allow_pickle=False, format=np.array(_FORMAT), **arrays)
        with zipfile.ZipFile(model, "a") as archive:
            archive.writestr(_NAME, buffer.getvalue())

    @classmethod
    def read(cls, model: Path) -> Self | None:
        """None for a model that has none, as one of 0.2.0 or earlier."""
        with suppress(KeyError, OSError, zipfile.BadZipFile), zipfile.ZipFile(model) as archive:
            stored = np.load(io.BytesIO(archive.read(_NAME)), allow_pickle=False)
            return cls(*(stored[name] for name in cls._fields)) if stored["format"] == _FORMAT else None
        return None
