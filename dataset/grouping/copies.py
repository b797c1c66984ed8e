"""Finds pictures and sounds that are near copies: resized, saved again, mirrored, slightly altered, or the next frame.

1. Sketches are whitened over the data set, so that what all samples share, such as a product's outline, counts little.
2. Random hyperplanes sort similar sketches close together (locality-sensitive hashing). Only samples in one block of
   that order are compared, so the time grows in proportion to the number of samples.
3. A pair whose coarse sketches agree is checked in finer detail.

s         a sketch without its mean, at unit length
V, l      the eigenvectors and eigenvalues of the mean of s s', for the even and the odd horizontal frequencies apart
(e, o)    the even and the odd half of the whitened sketch V's / sqrt(l + floor), together at unit length
likeness  e1 . e2 + |o1 . o2|, from -1 to 1. Mirroring flips the sign of o, so a mirror image is as alike as a copy.

`benchmarks/grouping.py` measures what the thresholds find, and what they leave alone.
"""

import math
from typing import NamedTuple

import numpy as np

from cnntune.dataset.context import Array
from cnntune.dataset.grouping.sketches import FINE, sketch, spaced_rows, to_unit_length
from cnntune.dataset.grouping.units import no_pairs


class _Likeness(NamedTuple):
    coarse: float
    fine: float


_SMALLEST_SIDE = 12
"""In fewer pixels, distinct pictures look alike."""
_SMALLEST_ALTERED_SIDE = 32
"""In fewer pixels, only a copy that was saved again can be told from a look-alike."""
_ALTERED = _Likeness(coarse=0.85, fine=0.55)
"""The least likeness of a copy that is shifted, turned or cropped by a few per cent."""
_SAVED_AGAIN = _Likeness(coarse=0.985, fine=0.97)
"""The same for a copy that is only resized, brightened or compressed."""
_CROWDED = 0.6
"""Where unrelated samples are this alike, as shirts in a catalogue are, only `_SAVED_AGAIN` tells a copy."""
_REFERENCES = 192
"""How many samples stand for the unrelated ones."""
_ROWS_AT_ONCE = 1024
"""How many samples are whitened, or compared with the references, at a time, which bounds the memory."""

_BAND_TOPS = (0.7, 0.8, 0.9, 1.01)
"""The upper bounds of the bands of fine likeness in which pairs are judged together."""
_FEWEST_CONFLICTS = 3
_CONFLICT_SHARE = 0.25
"""A band holds look-alikes, and not copies, if that number and this share of its pairs have two labels."""

_FITTED_COARSE = 1500
_FITTED_FINE = 500
"""How many samples each whitening is fitted on. Fine sketches are made only for these and for the candidates."""
_FLAT = 1e-3
"""A picture whose layout varies by less than this share of the set's range has nothing to compare."""
_NOISE_FLOOR = 0.05
"""Added to each eigenvalue, as a share of their mean. It keeps whitening from blowing up noise."""
_FEW_SAMPLES_FLOOR = 0.25
"""Added too, divided by the number of samples. Without it, even copies come out unrelated in a small set."""

_HYPERPLANES = 24
"""The bits of a hash. A float32 holds so many exactly."""
_PARTNERS = 2
"""How many of its most alike samples each sample is paired with in one block. Chains of pairs join the rest."""
_COMPARISONS_AT_ONCE = 2**18
"""It bounds the memory."""
# The sizes at which `_search_effort` changes.
_LARGE_SAMPLE_VALUES = 64 * 64
_MANY_SAMPLES = 20_000

_SAME_SOUND = 0.75
"""The least agreement of two sounds' fingerprints, where unrelated ones have 0 and equal ones 1."""
_FINGERPRINT_FRAMES = 32
_LEAST_FLICKER = 0.05
"""In log power. Silence, padding and steady tones flicker less, and count for nothing."""
_LEAST_ACTIVE_SHARE = 1 / 8
"""Of a fingerprint's entries. Where fewer flicker, there is too little to compare."""


class _Whitened(NamedTuple):
    """The whitened sketches, e and o, with a row for each sample."""

    even: Array
    odd: Array

    def likeness(self, first: Array, second: Array) -> Array:
        """The likeness of the sample at each row in `first` to the one at the same place in `second`."""
        even = np.einsum("ij,ij->i", self.even[first], self.even[second])
        odd = np.einsum("ij,ij->i", self.odd[first], self.odd[second])
        return np.asarray(even + np.abs(odd))


def near_copies(samples: Array, sketches: Array, strata: Array, shape: tuple[int, ...], *, is_sound: bool) -> Array:
    """The rows of near copies, as pairs of shape (n, 2). `sketches` are the coarse ones of the `samples`.

    Only pictures and spectrograms are compared. Samples of any other shape give no pairs. `shape` is that
    of a whole sample, of which `samples` may hold only a thumbnail.
    """
    if samples.ndim != 4:
        return no_pairs()
    side = min(shape[:2])
    if side < _SMALLEST_SIDE:
        return no_pairs()
    coarse = _whiten(sketches, spaced_rows(len(samples), _FITTED_COARSE))
    finds_altered = is_sound or side >= _SMALLEST_ALTERED_SIDE
    least = _ALTERED if finds_altered else _SAVED_AGAIN
    pairs = _candidates(coarse, least.coarse, math.prod(shape))
    if is_sound:
        return np.asarray(pairs[_sound_alike(samples, pairs)])

    first, second = pairs.T
    fine_likeness = _fine_likeness(samples, pairs)
    is_saved_again = (coarse.likeness(first, second) >= _SAVED_AGAIN.coarse) & (fine_likeness >= _SAVED_AGAIN.fine)
    if not finds_altered:
        return np.asarray(pairs[is_saved_again])
    # Each step keeps some of the pairs that the step before it left.
    altered = np.flatnonzero(~is_saved_again & (fine_likeness >= _ALTERED.fine))
    altered = altered[_stands_apart(coarse, first[altered])]
    altered = altered[_stands_apart(coarse, second[altered])]
    is_same_label = strata[first[altered]] == strata[second[altered]]
    altered = altered[_in_bands_of_copies(fine_likeness[altered], is_same_label)]
    return np.asarray(pairs[np.union1d(np.flatnonzero(is_saved_again), altered)])


def _in_bands_of_copies(likeness: Array, is_same_label: Array) -> Array:
    """Which pairs to keep. Copies share their label, so a band of likeness whose pairs often do not is dropped.

    The pairs of a band that is kept are judged again with those of the next.
    """
    is_kept = np.ones(len(likeness), bool)
    for top in _BAND_TOPS:
        in_band = is_kept & (likeness < top)
        conflicts = (~is_same_label[in_band]).sum()
        if conflicts >= max(_FEWEST_CONFLICTS, _CONFLICT_SHARE * in_band.sum()):
            is_kept &= ~in_band
    return is_kept


def _whiten(sketches: Array, fitted: Array) -> _Whitened:
    """Whitens all `sketches` by the statistics of those at the rows `fitted`."""
    count, frequencies = sketches.shape[:2]
    size = frequencies**2
    least_length = _FLAT * np.abs(sketches[fitted]).max()
    fitted_layouts = _layouts(sketches[fitted], least_length)

    floor = _NOISE_FLOOR / size + _FEW_SAMPLES_FLOOR / len(fitted)
    half = size // 2
    projection = np.zeros((size, size), np.float32)
    # Even and odd horizontal frequencies alternate in a layout, and each kind is projected into its own half.
    for parity in (0, 1):
        part = fitted_layouts[:, parity::2]
        eigenvalues, eigenvectors = np.linalg.eigh(part.T @ part / len(part))
        columns = slice(parity * half, (parity + 1) * half)
        projection[parity::2, columns] = eigenvectors / np.sqrt(eigenvalues.clip(0) + floor)
    even, odd = np.empty((2, count, half), np.float32)
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        even[rows], odd[rows] = np.hsplit(to_unit_length(_layouts(sketches[rows], least_length) @ projection), 2)
    return _Whitened(even, odd)


def _layouts(sketches: Array, least_length: float) -> Array:
    """s for each sketch. One that is too flat to compare gets zeros."""
    layouts = sketches.reshape(len(sketches), -1).copy()
    layouts[:, 0] = 0  # The mean level is no part of the layout.
    lengths = np.sqrt(np.einsum("ij,ij->i", layouts, layouts))
    layouts *= np.where(lengths > least_length, 1 / lengths.clip(1e-30), 0)[:, None]
    return layouts


def _search_effort(count: int, sample_values: int) -> tuple[int, int]:
    """The samples in a block, and how many orders are tried. More of either finds more copies, and takes longer.

    Large samples take longer to import anyway, so more time goes into their search.
    """
    if sample_values >= _LARGE_SAMPLE_VALUES:
        return 96, 6
    if count < _MANY_SAMPLES:
        return 32, 4
    return 8, 2


def _candidates(coarse: _Whitened, least: float, sample_values: int) -> Array:
    """Distinct pairs whose coarse likeness is at least `least`."""
    count = len(coarse.even)
    block_size, orders = _search_effort(count, sample_values)
    if count <= block_size:
        orders = 1  # One block holds every pair.
    # NumPy keeps this older generator's stream the same in every release, so the same data gives the same split.
    random = np.random.RandomState(0)
    bit_values = 2 ** np.arange(_HYPERPLANES, dtype=np.float32)
    found = []
    for _ in range(orders):
        hyperplanes = random.standard_normal((coarse.even.shape[1], _HYPERPLANES)).astype(np.float32)
        hashes = (coarse.even @ hyperplanes > 0) @ bit_values
        # By hash, and then by row.
        order = np.argsort(hashes.astype(np.int64) * count + np.arange(count))
        # The last block is filled up with the first samples.
        blocks = np.resize(order, (math.ceil(count / block_size), min(block_size, count)))
        batch_count = math.ceil(blocks.size * block_size / _COMPARISONS_AT_ONCE)
        found += [_pairs_within(batch, coarse, least) for batch in np.array_split(blocks, batch_count)]
    # One number for each pair, since distinct numbers are found faster than distinct rows.
    keys = np.unique(np.concatenate(found) @ np.array([count, 1]))
    return np.column_stack(np.divmod(keys, count))


def _pairs_within(blocks: Array, coarse: _Whitened, least: float) -> Array:
    """Pairs each sample with the most alike later samples of its block. `blocks` has a row of samples for each."""
    even, odd = coarse.even[blocks], coarse.odd[blocks]
    likeness = even @ even.swapaxes(1, 2) + np.abs(odd @ odd.swapaxes(1, 2))
    # This mask counts each pair once, and no sample with itself.
    is_later = blocks[:, :, None] < blocks[:, None, :]
    likeness *= is_later
    likeness = likeness.reshape(blocks.size, -1)
    rows = np.arange(blocks.size)
    pairs = []
    for _ in range(_PARTNERS):
        best = likeness[rows].argmax(axis=1)
        is_alike = likeness[rows, best] >= least
        rows, best = rows[is_alike], best[is_alike]
        partners = blocks[rows // blocks.shape[1], best]
        pairs.append(np.column_stack([blocks.ravel()[rows], partners]))
        likeness[rows, best] = 0
    return np.concatenate(pairs)


def _stands_apart(coarse: _Whitened, rows: Array) -> Array:
    """For each of `rows`, whether every reference sample is either a possible copy of it or far from it."""
    distinct, inverse = np.unique(rows, return_inverse=True)
    references = spaced_rows(len(coarse.even), _REFERENCES)
    even, odd = coarse.even[references].T, coarse.odd[references].T
    is_apart = np.empty(len(distinct), bool)
    for start in range(0, len(distinct), _ROWS_AT_ONCE):
        batch = distinct[start : start + _ROWS_AT_ONCE]
        likeness = coarse.even[batch] @ even + np.abs(coarse.odd[batch] @ odd)
        is_look_alike = (likeness >= _CROWDED) & (likeness < _ALTERED.coarse)
        is_apart[start : start + _ROWS_AT_ONCE] = ~is_look_alike.any(axis=1)
    return is_apart[inverse]


def _fine_likeness(samples: Array, pairs: Array) -> Array:
    if not len(pairs):
        return np.empty(0)
    fitted = spaced_rows(len(samples), _FITTED_FINE)
    # Only these rows are sketched, so `searchsorted` gives a sample's place among the sketches.
    rows = np.union1d(pairs, fitted)
    fine = _whiten(sketch(samples, FINE, rows), np.searchsorted(rows, fitted))
    first, second = np.searchsorted(rows, pairs).T
    return fine.likeness(first, second)


def _sound_alike(spectrograms: Array, pairs: Array) -> Array:
    """For each pair, whether the two sounds have the same fingerprint.

    Two takes of one word have the same outline, but only a copy has the same flicker: the change of energy from one
    frame to the next, less that change in the neighbouring band. A fingerprint is the signs of the flicker.
    """
    rows, inverse = np.unique(pairs, return_inverse=True)
    frames = spaced_rows(spectrograms.shape[1] - 1, _FINGERPRINT_FRAMES)
    changes = spectrograms[rows[:, None], frames + 1, :, 0] - spectrograms[rows[:, None], frames, :, 0]
    flicker = np.diff(changes).reshape(len(rows), len(frames) * (spectrograms.shape[2] - 1))
    fingerprints = np.where(np.abs(flicker) > _LEAST_FLICKER, np.sign(flicker), 0).astype(np.int8)
    first, second = fingerprints[inverse.reshape(pairs.shape).T]
    active = np.count_nonzero(first | second, axis=1)
    agreement = (first * second).sum(axis=1)
    return np.asarray((agreement >= _SAME_SOUND * active) & (active >= _LEAST_ACTIVE_SHARE * fingerprints.shape[1]))
