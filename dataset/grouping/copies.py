"""Finds pictures and sounds that are near copies: resized, saved again, mirrored, slightly altered, or the next frame.

Sketches are whitened over the data set, so that what all samples share, such as a product's outline, counts for little.
Random hyperplanes sort similar sketches close together, and only samples in one block of that order are compared, so
the time grows in proportion to the samples. A pair that agrees coarsely is then checked in finer detail.
`benchmarks/grouping.py` measures what the thresholds find, and what they leave alone.
"""

from typing import NamedTuple

import numpy as np

from cnntune.dataset.context import Array
from cnntune.dataset.grouping.sketches import COARSE, sketch, unit_length

_FINE = 2 * COARSE
_SMALLEST_SIDE = 12
"""In fewer pixels, distinct pictures look alike."""
_SMALLEST_ALTERED_SIDE = 32
"""In fewer pixels, only a copy that was saved again can be told from a look-alike."""
_ALTERED = (0.85, 0.55)
"""The least coarse and fine likeness of a copy that is shifted, turned or cropped by a few per cent."""
_SAVED_AGAIN = (0.985, 0.97)
"""The same for a copy that is only resized, brightened or compressed."""
_CROWDED = 0.6
"""Where unrelated samples are this alike, as shirts in a catalogue are, only `_SAVED_AGAIN` tells a copy."""
_BANDS = (0.7, 0.8, 0.9, 1.01)
_FEWEST_CONFLICTS, _MOST_CONFLICTS = 3, 0.25
"""The number and the share of pairs with two labels that make a band of fine likeness one of look-alikes."""
_REFERENCES = 192
"""How many samples stand for the unrelated ones."""
_FITTED = 1500
"""How many samples the whitening is fitted on."""
_FLAT = 1e-3
"""A picture whose layout varies by less than this share of the set's range has nothing to compare."""
_HYPERPLANES = 24
_PARTNERS = 2
"""Each sample keeps its likest few from one order. Chains of pairs join the rest."""
_SAME_SOUND = 0.75
"""The least agreement of two sounds' fingerprints, where unrelated ones have 0 and equal ones 1."""


class _Whitened(NamedTuple):
    """Mirroring a picture keeps its even horizontal frequencies, and flips the sign of the odd ones."""

    even: Array
    odd: Array

    def likeness(self, first: Array, second: Array) -> Array:
        """From -1 to 1, for the better of a sample and its mirror image."""
        even, odd = (np.einsum("ij,ij->i", part[first], part[second]) for part in self)
        return np.asarray(even + np.abs(odd))


def near_copies(samples: Array, sketches: Array, strata: Array, *, is_sound: bool) -> Array:
    """Pairs of rows, of shape (n, 2). `samples` are pictures or spectrograms, and `sketches` their coarse sketches."""
    if samples.ndim != 4 or (side := min(samples.shape[1:3])) < _SMALLEST_SIDE:
        return np.empty((0, 2), np.intp)
    coarse = _whiten(sketches, _spaced(len(samples), _FITTED))
    least = _ALTERED[0] if is_sound or side >= _SMALLEST_ALTERED_SIDE else _SAVED_AGAIN[0]
    pairs = _candidates(coarse, least, samples[0].size)
    if is_sound:
        return np.asarray(pairs[_sound_alike(samples, pairs)])
    first, second = pairs.T
    likeness, fine = coarse.likeness(first, second), _fine_likeness(samples, pairs)
    is_saved_again = (likeness >= _SAVED_AGAIN[0]) & (fine >= _SAVED_AGAIN[1])
    is_altered = ~is_saved_again & (fine >= _ALTERED[1]) & (least <= _ALTERED[0])
    for ends in (first, second):
        is_altered[is_altered] = _stands_apart(coarse, ends[is_altered])
    is_altered[is_altered] = _above_look_alikes(fine[is_altered], (strata[first] == strata[second])[is_altered])
    return np.asarray(pairs[is_saved_again | is_altered])


def _above_look_alikes(likeness: Array, is_same_label: Array) -> Array:
    """Copies share their label. Where pairs of some likeness often do not, such pairs are mere look-alikes."""
    is_above = np.ones(len(likeness), bool)
    for bound in _BANDS:
        in_band = is_above & (likeness < bound)
        if (~is_same_label[in_band]).sum() >= max(_FEWEST_CONFLICTS, _MOST_CONFLICTS * in_band.sum()):
            is_above &= ~in_band
    return is_above


def _whiten(sketches: Array, fitted: Array) -> _Whitened:
    count, size = sketches.shape[:2]
    layouts = sketches.reshape(count, -1).copy()
    layouts[:, 0] = 0
    lengths = np.sqrt(np.einsum("ij,ij->i", layouts, layouts))
    layouts *= np.where(lengths > _FLAT * np.abs(sketches[fitted]).max(), 1 / lengths.clip(1e-30), 0)[:, None]
    # The floor keeps noise from being blown up. Few samples need more of it, or even copies would come out unrelated.
    floor = 0.05 / size**2 + 0.25 / len(fitted)
    half = size**2 // 2
    projection = np.zeros((size**2, size**2), np.float32)
    for parity in (0, 1):
        part = layouts[fitted, parity::2]
        variances, axes = np.linalg.eigh(part.T @ part / len(part))
        projection[parity::2, parity * half : (parity + 1) * half] = axes / np.sqrt(variances.clip(0) + floor)
    whitened = unit_length(layouts @ projection)
    return _Whitened(np.ascontiguousarray(whitened[:, :half]), np.ascontiguousarray(whitened[:, half:]))


def _candidates(coarse: _Whitened, least: float, sample_values: int) -> Array:
    """Pairs that agree coarsely. Larger samples took longer to import, so more time goes into their search."""
    count = len(coarse.even)
    block, orders = (96, 6) if sample_values >= 64 * 64 else (32, 4) if count < 20_000 else (8, 2)
    # NumPy keeps this older generator's stream the same in every release, so the same data gives the same split.
    random = np.random.RandomState(0)
    found = []
    for _ in range(orders if count > block else 1):
        planes = random.standard_normal((coarse.even.shape[1], _HYPERPLANES)).astype(np.float32)
        codes = (coarse.even @ planes > 0) @ 2 ** np.arange(_HYPERPLANES, dtype=np.float32)
        order = np.argsort(codes.astype(np.int64) * count + np.arange(count))
        blocks = np.resize(order, (-(-count // block), min(block, count)))
        found += [
            _pairs_within(some, coarse, least) for some in np.array_split(blocks, -(-blocks.size * block // 2**18))
        ]
    keys = np.unique(np.concatenate(found) @ np.array([count, 1]))
    return np.column_stack(np.divmod(keys, count))


def _pairs_within(blocks: Array, coarse: _Whitened, least: float) -> Array:
    even, odd = coarse.even[blocks], coarse.odd[blocks]
    likeness = even @ even.swapaxes(1, 2) + np.abs(odd @ odd.swapaxes(1, 2))
    likeness *= blocks[:, :, None] < blocks[:, None, :]
    likeness = likeness.reshape(blocks.size, -1)
    rows = np.arange(blocks.size)
    pairs = []
    for _ in range(_PARTNERS):
        best = likeness[rows].argmax(axis=1)
        is_alike = likeness[rows, best] >= least
        rows, best = rows[is_alike], best[is_alike]
        pairs.append(np.column_stack([blocks.ravel()[rows], blocks[rows // blocks.shape[1], best]]))
        likeness[rows, best] = 0
    return np.concatenate(pairs)


def _stands_apart(coarse: _Whitened, rows: Array) -> Array:
    """Whether the samples that are no copies of each row are all far from it."""
    distinct, inverse = np.unique(rows, return_inverse=True)
    references = _spaced(len(coarse.even), _REFERENCES)
    even, odd = coarse.even[references].T, coarse.odd[references].T
    is_apart = np.empty(len(distinct), bool)
    for start in range(0, len(distinct), 1024):
        some = distinct[start : start + 1024]
        likeness = coarse.even[some] @ even + np.abs(coarse.odd[some] @ odd)
        is_apart[start : start + 1024] = ~((likeness >= _CROWDED) & (likeness < _ALTERED[0])).any(axis=1)
    return is_apart[inverse]


def _fine_likeness(samples: Array, pairs: Array) -> Array:
    if not len(pairs):
        return np.empty(0)
    fitted = _spaced(len(samples), _FITTED // 3)
    rows = np.union1d(pairs, fitted)
    fine = _whiten(sketch(samples, _FINE, rows), np.searchsorted(rows, fitted))
    return fine.likeness(*np.searchsorted(rows, pairs).T)


def _sound_alike(spectrograms: Array, pairs: Array) -> Array:
    """Two takes of one word have the same outline. Only a copy has the same flicker of energy between its bands."""
    rows, inverse = np.unique(pairs, return_inverse=True)
    frames = _spaced(spectrograms.shape[1] - 1, 32)
    changes = spectrograms[rows[:, None], frames + 1, :, 0] - spectrograms[rows[:, None], frames, :, 0]
    flicker = np.diff(changes).reshape(len(rows), len(frames) * (spectrograms.shape[2] - 1))
    # Silence, padding and steady tones do not flicker.
    prints = (np.sign(flicker) * (np.abs(flicker) > 0.05)).astype(np.int8)
    first, second = prints[inverse.reshape(pairs.shape).T]
    active = np.count_nonzero(first | second, axis=1)
    return np.asarray(((first * second).sum(axis=1) >= _SAME_SOUND * active) & (active >= prints.shape[1] / 8))


def _spaced(count: int, most: int) -> Array:
    return np.linspace(0, count - 1, min(count, most)).astype(np.intp)
