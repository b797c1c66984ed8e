"""Finds the data sets that share samples with one, such as the same photos before more were added or corrected."""

import hashlib
import os
import tempfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from zipfile import BadZipFile

import numpy as np

from cnntune.dataset.packed.handover import places_in
from cnntune.dataset.packed.reader import PackedSet
from cnntune.worker.training.tasks.base import Array

_REMEMBERED = 16
"""How many data sets' digests are kept. Each one is read and compared whenever a new data set is opened."""


class Relative(NamedTuple):
    """Another data set that has some of this one's samples."""

    identity: str
    rows: int
    """Its number of samples, counting any pictures that have no label."""
    places: Array
    """For each sample of this data set, its index in the relative, or -1."""


@lru_cache(maxsize=4)
def relatives(folder: Path, data: PackedSet) -> list[Relative]:
    """The relatives of `data` among the last few data sets that this was called for. `folder` keeps their digests."""
    own = _remember(folder, data)
    found = []
    for age, file in enumerate(_newest_first(folder)):
        # A file that is lost or damaged only costs time: the features that it would have spared are computed again.
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(file) as stored:
            if age >= _REMEMBERED:
                file.unlink()
            elif file != own:
                places = _sure_places(stored["digests"], data.digests)
                if (places >= 0).any():
                    found.append(Relative(str(stored["identity"]), int(stored["rows"]), places))
    return found


def _sure_places(known: Array, wanted: Array) -> Array:
    """As `places_in`, but -1 for a digest that several samples of one set have.

    A large JPEG's digest is of a coarse decoding, so such samples may still differ in fine detail.
    """
    places = places_in(known, wanted)
    for digests in (known, wanted):
        values, counts = np.unique(digests, return_counts=True)
        places[np.isin(wanted, values[counts > 1])] = -1
    return places


def _remember(folder: Path, data: PackedSet) -> Path:
    """Writes the data set's digests, and returns their file."""
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{hashlib.sha256(data.identity.encode()).hexdigest()}.npz"
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
        np.savez(draft, identity=data.identity, rows=len(data.y) + data.info.unlabelled, digests=data.digests)
    Path(draft.name).replace(file)
    return file


def _newest_first(folder: Path) -> list[Path]:
    # Another trainer may delete a file between the listing and the sorting.
    with suppress(FileNotFoundError):
        return sorted(folder.glob("*.npz"), key=os.path.getmtime, reverse=True)
    return []
