"""Finds the parts of a recording that have sound, and frames each as the training clips were framed.

Positions and lengths count the values of the file's waveform, unless a name says seconds.
"""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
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
"""A moment has sound if it is this many decibels above the background."""
_DIGITAL_SILENCE_SHARE = 0.2
"""From this share of digital silence on, the recording is taken to have no background."""
_LEVEL_STEP = 0.5
"""In decibels, of the histogram of levels."""

# In decibels, relative to a typical training clip. Below the first is always quiet, and above the second never.
_FAINTEST = -45.0
_SURELY_SOUND = -6.0

_LONGEST_PAUSE_SECONDS = 0.2
"""A longer pause separates two sounds."""
_SHORTEST_SOUND_SECONDS = 0.03
"""A shorter sound is a click."""
_MARGIN_SECONDS = 0.03
"""This much is kept on each side of a sound, for its soft edges."""


def sound_recording(path: Path, audio: AudioInfo) -> Recording:
    """The recording in a sound file. The file is read three times: for its background, its sounds and their windows."""
    with path.open("rb") as file, opened(file) as sound:
        rate = sound.samplerate
        length = sound.frames
        ratio = rate_ratio(sound, audio)
    return Recording(_spans(path, audio, rate, length, ratio), "seconds", length / rate)


def _spans(path: Path, audio: AudioInfo, rate: int, length: int, ratio: Fraction) -> Iterator[Span]:
    window_size = math.ceil(audio.length / ratio)
    margin = round(_MARGIN_SECONDS * rate)
    with path.open("rb") as file, opened(file) as sound:
        tape = Tape(sound)
        for start, end in _sounds(path, rate, _quiet_level(path, audio)):
            first = max(start - margin, 0)
            last = min(end + margin, length)
            if last - first > window_size:
                # A long sound takes several windows, half a window apart.
                last_start = last - window_size
                starts = chain(range(first, last_start, max(window_size // 2, 1)), [last_start])
                for position, begin, finish in _with_their_times(starts, window_size, start, end):
                    yield Span(begin / rate, finish / rate, window_at(tape, position, ratio, audio.length))
            elif audio.is_padded:
                # The training clips start with their sound, and end in zeros.
                window = window_at(tape, first, ratio, audio.length)
                window[math.ceil((last - first) * ratio) :] = 0
                yield Span(start / rate, end / rate, window)
            else:
                centred = (first + last - window_size) // 2
                position = max(min(centred, length - window_size), 0)
                yield Span(start / rate, end / rate, window_at(tape, position, ratio, audio.length))


def _with_their_times(starts: Iterator[int], window_size: int, begin: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Each window's start, and the part of the sound from `begin` to `end` that the window stands for.

    That part is what lies nearer to the window's middle than to its neighbours' middles.
    """
    position = next(starts)
    for following in starts:
        between_middles = (position + following + window_size) // 2
        finish = min(max(between_middles, begin), end)
        yield position, begin, finish
        position = following
        begin = finish
    yield position, begin, end


def _levels(path: Path) -> Iterator[Array]:
    with path.open("rb") as file, opened(file) as sound:
        block = _MOMENTS_AT_ONCE * moment_length(sound.samplerate)
        for _ in range(0, sound.frames, block):
            yield levels(mono(sound, block), sound.samplerate)


def _quiet_level(path: Path, audio: AudioInfo) -> float:
    """The decibels up to which a moment is quiet. A steady sound as loud as the training clips is never quiet."""
    usual = audio.usual_decibels
    return float(np.clip(_background_level(path) + _OVER_BACKGROUND, usual + _FAINTEST, usual + _SURELY_SOUND))


def _background_level(path: Path) -> float:
    """The decibels of the recording's noise."""
    edges = np.arange(SILENCE, 1.0, _LEVEL_STEP)
    counts = np.zeros(len(edges) - 1)
    for block in _levels(path):
        counts += np.histogram(block.clip(SILENCE, 0), edges)[0]
    if counts[0] >= _DIGITAL_SILENCE_SHARE * counts.sum():
        return SILENCE
    # A little digital silence, as at the ends of an edited file, says nothing of the noise in the rest.
    is_heard = edges[:-1] > SILENCE + 1
    heard_levels, heard_counts = edges[:-1][is_heard], counts[is_heard]
    if not heard_counts.any():
        return SILENCE
    return float(heard_levels[np.searchsorted(heard_counts.cumsum(), _BACKGROUND_SHARE * heard_counts.sum())])


def _sounds(path: Path, rate: int, quiet: float) -> Iterator[tuple[int, int]]:
    """The start and the end of each sound that is more than a click."""
    moment = moment_length(rate)
    shortest = _SHORTEST_SOUND_SECONDS * rate
    loud_moments = _loud_moments(path, moment, quiet)
    start = next(loud_moments, None)
    if start is None:
        return
    end = start + moment
    for position in loud_moments:
        if position - end > _LONGEST_PAUSE_SECONDS * rate:
            if end - start >= shortest:
                yield start, end
            start = position
        end = position + moment
    if end - start >= shortest:
        yield start, end


def _loud_moments(path: Path, moment: int, quiet: float) -> Iterator[int]:
    """The position of each moment that is above `quiet` decibels."""
    moments_read = 0
    for block in _levels(path):
        yield from ((moments_read + np.flatnonzero(block > quiet)) * moment).tolist()
        moments_read += len(block)
