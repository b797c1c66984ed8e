"""Pictures that have no label. They are packed beside the samples, for a teacher to label."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

from cnntune.dataset.context import Array
from cnntune.dataset.grouping.sketches import likeness_vectors, sketch
from cnntune.dataset.packed import layout

MOST_UNLABELLED = 20_000
"""More are thinned out evenly. Each one costs disk space, and a prediction by the teacher."""
_TOO_ALIKE = 0.9
"""The likeness from which a picture may be a copy of a sample. It errs towards leaving pictures out."""
_BLOCK = 256
"""How many pictures are compared with all samples at a time, which bounds the memory."""
_DRAFT = "unlabelled-draft.npy"


def write_unlabelled(folder: Path, pictures: Iterable[Array], most: int) -> Array:
    """Stores the `pictures`, of which there are at most `most`, and returns the places of those that it kept.

    Copies of samples are left out, since a copy of a test sample would leak into training.
    """
    samples = np.load(folder / layout.X, mmap_mode="r")
    draft = open_memmap(folder / _DRAFT, "w+", samples.dtype, (most, *samples.shape[1:]))
    count = 0
    for count, picture in enumerate(pictures, 1):
        draft[count - 1] = picture
    kept = np.empty(0, np.intp)
    if count:
        kept = np.flatnonzero(_likeness_to(samples, draft[:count]) < _TOO_ALIKE)
    if len(kept):
        stored = open_memmap(folder / layout.UNLABELLED, "w+", samples.dtype, (len(kept), *samples.shape[1:]))
        for place, row in enumerate(kept):
            stored[place] = draft[row]
        stored.flush()
    (folder / _DRAFT).unlink()
    return kept


def _likeness_to(samples: Array, pictures: Array) -> Array:
    """The likeness of each picture, or of its mirror image, to the sample that is most like it."""
    mirrored = pictures[:, :, ::-1]
    sketches = [sketch(each) for each in (samples, pictures, mirrored)]
    known, new = np.split(likeness_vectors(np.concatenate(sketches)), [len(samples)])
    nearest = [(new[start : start + _BLOCK] @ known.T).max(axis=1) for start in range(0, len(new), _BLOCK)]
    return np.asarray(np.concatenate(nearest).reshape(2, -1).max(axis=0))
