"""Finds the stretches of a recording that have sound, and frames each as the training clips were framed."""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from cnntune.dataset.context import Array
from cnntune.dataset.decoders.audio import Tape, mono, opened, rate_ratio, window_at
from cnntune.dataset.decoders.loudness import SILENCE, levels, moment_length
from cnntune.dataset.timeline.spans import Recording, Span
from cnntune.spec.sections.audio import AudioInfo

_MOMENTS_AT_ONCE = 500
_BACKGROUND_SHARE = 0.1
"""The level that this share of the moments stays below is the recording's background."""
_OVER_BACKGROUND = 6.0
_FAINTEST, _SURELY_SOUND = -45.0, -6.0
"""Beside a typical training clip, in decibels. Below the first is always quiet, and above the second never."""
_LONGEST_PAUSE, _SHORTEST_SOUND, _MARGIN = 0.2, 0.03, 0.03
"""Seconds: of a pause within one sound, of a sound that is more than a click, and of the soft edges that are kept."""


def sound_recording(path: Path, audio: AudioInfo) -> Recording:
    with path.open("rb") as file, opened(file) as sound:
        rate, length, ratio = sound.samplerate, sound.frames, rate_ratio(sound, audio)
    return Recording(_spans(path, audio, rate, length, ratio), "seconds", length / rate)


def _spans(path: Path, audio: AudioInfo, rate: int, length: int, ratio: Fraction) -> Iterator[Span]:
    size, margin = math.ceil(audio.length / ratio), round(_MARGIN * rate)
    with path.open("rb") as file, opened(file) as sound:
        tape = Tape(sound)
        for start, end in _sounds(path, rate, _quiet_level(path, audio)):
            first, last = max(start - margin, 0), min(end + margin, length)
            if last - first > size:
                starts = range(first, last - size, max(size // 2, 1))
                for at, begin, finish in _with_their_times(starts, last - size, size, (start, end)):
                    yield Span(begin / rate, finish / rate, window_at(tape, at, ratio, audio.length))
            elif audio.is_padded:
                window = window_at(tape, first, ratio, audio.length)
                window[math.ceil((last - first) * ratio) :] = 0
                yield Span(start / rate, end / rate, window)
            else:
                centred = max(min((first + last - size) // 2, length - size), 0)
                yield Span(start / rate, end / rate, window_at(tape, centred, ratio, audio.length))


def _with_their_times(starts: range, last: int, size: int, whole: tuple[int, int]) -> Iterator[tuple[int, int, int]]:
    """Each window speaks for the time that lies nearer to its middle than to its neighbours'."""
    begin = whole[0]
    for at, following in pairwise(chain(starts, [last])):
        finish = min(max((at + following + size) // 2, begin), whole[1])
        yield at, begin, finish
        begin = finish
    yield last, begin, whole[1]


def _levels(path: Path) -> Iterator[Array]:
    with path.open("rb") as file, opened(file) as sound:
        block = _MOMENTS_AT_ONCE * moment_length(sound.samplerate)
        for _ in range(0, sound.frames, block):
            yield levels(mono(sound, block), sound.samplerate)


def _quiet_level(path: Path, audio: AudioInfo) -> float:
    """In decibels. A steady sound as loud as the training clips, such as a machine's, is no background."""
    edges = np.arange(SILENCE, 1.0, 0.5)
    counts = sum((np.histogram(block.clip(SILENCE, 0), edges)[0] for block in _levels(path)), np.zeros(len(edges) - 1))
    # Digital silence, as at the ends of an edited file, says nothing of the noise in the rest.
    heard = counts[edges[:-1] > SILENCE + 1] if counts[0] < _BACKGROUND_SHARE * 2 * counts.sum() else counts[:0]
    place = np.searchsorted(heard.cumsum(), _BACKGROUND_SHARE * heard.sum())
    background = edges[len(counts) - len(heard) + place] if heard.any() else SILENCE
    usual = audio.usual_decibels
    return float(np.clip(background + _OVER_BACKGROUND, usual + _FAINTEST, usual + _SURELY_SOUND))


def _sounds(path: Path, rate: int, quiet: float) -> Iterator[tuple[int, int]]:
    """The first value of each, and the one after its last."""
    step, read = moment_length(rate), 0
    start = end = None
    for block in _levels(path):
        for at in ((read + np.flatnonzero(block > quiet)) * step).tolist():
            if start is not None and end is not None and at - end > _LONGEST_PAUSE * rate:
                if end - start >= _SHORTEST_SOUND * rate:
                    yield start, end
                start = None
            start, end = at if start is None else start, at + step
        read += len(block)
    if start is not None and end is not None and end - start >= _SHORTEST_SOUND * rate:
        yield start, end
