"""Pictures that have no label. They are packed beside the samples, for a teacher to label."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from cnntune.dataset.context import Array
from cnntune.dataset.grouping.sketches import likeness_vectors, sketch
from cnntune.dataset.packed import layout

MOST_UNLABELLED = 20_000
_TOO_ALIKE = 0.9
"""The likeness from which a picture may be a copy of a sample. It errs towards leaving pictures out."""
_BLOCK = 256
_DRAFT = "unlabelled-draft.npy"


def write_unlabelled(folder: Path, pictures: Iterable[Array], most: int) -> int:
    """Returns how many it kept. Copies of samples are left out: one of a test sample would leak into training."""
    samples = np.load(folder / layout.X, mmap_mode="r")
    draft = open_memmap(folder / _DRAFT, "w+", samples.dtype, (most, *samples.shape[1:]))
    count = 0
    for count, picture in enumerate(pictures, 1):
        draft[count - 1] = picture
    kept = np.flatnonzero(_likeness_to(samples, draft[:count]) < _TOO_ALIKE) if count else np.empty(0, np.intp)
    if len(kept):
        stored = open_memmap(folder / layout.UNLABELLED, "w+", samples.dtype, (len(kept), *samples.shape[1:]))
        for place, row in enumerate(kept):
            stored[place] = draft[row]
        stored.flush()
    (folder / _DRAFT).unlink()
    return len(kept)


def _likeness_to(samples: Array, pictures: Array) -> Array:
    """Of each picture, or its mirror image, to the sample that is most like it."""
    sketches = [sketch(each) for each in (samples, pictures, pictures[:, :, ::-1])]
    known, new = np.split(likeness_vectors(np.concatenate(sketches)), [len(samples)])
    nearest = [(new[start : start + _BLOCK] @ known.T).max(axis=1) for start in range(0, len(new), _BLOCK)]
    return np.asarray(np.concatenate(nearest).reshape(2, -1).max(axis=0))
