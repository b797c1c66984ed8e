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


class Relative(NamedTuple):
    identity: str
    rows: int
    """Its samples, with any pictures that have no label."""
    places: Array
    """Each of our samples' index in it, or -1."""


@lru_cache(maxsize=4)
def relatives(folder: Path, data: PackedSet) -> list[Relative]:
    """Among the last few data sets that this was called for. `folder` remembers their digests."""
    folder.mkdir(parents=True, exist_ok=True)
    own = folder / f"{hashlib.sha256(data.identity.encode()).hexdigest()}.npz"
    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
        np.savez(draft, identity=data.identity, rows=len(data.y) + data.info.unlabelled, digests=data.digests)
    Path(draft.name).replace(own)
    found = []
    for age, file in enumerate(_newest_first(folder)):
        # Whatever is lost or damaged here only costs time.
        with suppress(OSError, ValueError, KeyError, EOFError, BadZipFile), np.load(file) as stored:
            if age >= _REMEMBERED:
                file.unlink()
            elif file != own and ((places := places_in(stored["digests"], data.digests)) >= 0).any():
                found.append(Relative(str(stored["identity"]), int(stored["rows"]), places))
    return found


def _newest_first(folder: Path) -> list[Path]:
    with suppress(FileNotFoundError):
        return sorted(folder.glob("*.npz"), key=os.path.getmtime, reverse=True)
    return []
