"""Decodes audio to one rate, cuts it into windows of one length, and packs their features.

A "value" is one number of a waveform, since "sample" means one item of a data set.
"""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import compress
from typing import IO, NamedTuple

import numpy as np
import soundfile

from cnntune.dataset.context import NOT_FINITE, Array, ImportContext, Listing, Packed, SampleError
from cnntune.dataset.decoders.audio_settings import choose_audio
from cnntune.dataset.decoders.parallel import read_samples
from cnntune.dataset.decoders.spectrograms import features
from cnntune.dataset.files.trees import Tree
from cnntune.dataset.packed.writer import Writer
from cnntune.spec.sections.audio import AudioInfo
from cnntune.spec.text.counting import counted

_SMALL_FILE = 2**22
"""In bytes. A smaller file is read into memory whole."""
_FILTER_ROOM = 64
"""Values read beyond each end of a window, for the resampling filter to run on."""
_SILENT = 1e-3
"""A window that adds less than this share of the loudest one's energy is silence."""
_ROUNDING = 1.01
"""A clip of up to this many windows' length is one window. The excess is only rounding."""
_LARGEST_DENOMINATOR = 1000
"""Of the ratio of two rates. The resampling filter's length grows with the ratio's terms."""
_MOST_RATE_FACTOR = 500


class Window(NamedTuple):
    """A piece of a clip, of the length that the model takes."""

    waveform: Array
    """Mono, between -1 and 1, at the data set's rate, and padded at the end to its length."""
    energy: float
    """Its weight among the windows of its clip."""


def pack_audio(tree: Tree, listing: Listing, context: ImportContext) -> Packed:
    """Packs the features of each clip. A long clip gives several samples."""
    audio = choose_audio(partial(_open_clip, tree), listing, context)

    def read(path: str) -> Array:
        with tree.open(path) as file:
            return np.stack([features(window.waveform, audio) for window in read_windows(file, audio)])

    silence = features(np.zeros(audio.length, np.float32), audio)
    long_clips = windows = 0
    with Writer(context, silence.shape, np.float32) as writer:
        writer.expect(len(listing.paths))
        for position, samples in read_samples(read, listing.paths, context, silence.nbytes):
            writer.add_samples(np.full(len(samples), position), samples)
            if len(samples) > 1:
                long_clips += 1
                windows += len(samples)
                writer.expect(len(listing.paths) + windows - long_clips)
        packed = replace(writer.finish("audio"), audio=audio)
    if long_clips:
        context.warnings.append(
            f"{counted(long_clips, 'clip is', 'clips are')} longer than {audio.length / audio.sample_rate:g} s, and "
            f"cut into {windows:,} windows with sound. Each is a sample, and stays with its clip's others."
        )
    return packed


def read_windows(file: IO[bytes], audio: AudioInfo, *, overlap: bool = False) -> Iterator[Window]:
    """The windows that cover all of a clip but its silences. The last one ends with the clip.

    With `overlap` they lie half a window apart, so that some window holds each short sound whole.
    """
    with opened(file) as sound:
        ratio = rate_ratio(sound, audio)
        length = math.ceil(audio.length / ratio)
        if sound.frames <= _ROUNDING * length:
            yield Window(window_at(Tape(sound), 0, ratio, audio.length), 1.0)
            return
        step = max(1, length // 2) if overlap else length
        starts = [*range(0, sound.frames - length, step), sound.frames - length]
        energies = _energies(sound, np.add(starts, length), overlap=overlap)
        is_heard = energies > _SILENT * energies.max()
        if not is_heard.any():
            is_heard[0] = True
        sound.seek(0)
        tape = Tape(sound)
        for start, energy in zip(compress(starts, is_heard), energies[is_heard].tolist(), strict=True):
            yield Window(window_at(tape, start, ratio, audio.length), energy or 1.0)


def _energies(sound: soundfile.SoundFile, ends: Array, *, overlap: bool) -> Array:
    """The energy of each window, from what lies between the end of the window before it and its own end."""
    new_values = np.diff(ends, prepend=0)
    energies = np.array([mono(sound, count).var() * count for count in new_values])
    if overlap:
        # The first half of a window is what the window before it added.
        energies = energies + np.append(0, energies[:-1])
    return energies


def rate_ratio(sound: soundfile.SoundFile, audio: AudioInfo) -> Fraction:
    """How many of the data set's values stand for one of the file's."""
    if not sound.frames:
        raise SampleError("it holds no sound")
    ratio = Fraction(audio.sample_rate, sound.samplerate).limit_denominator(_LARGEST_DENOMINATOR)
    if not 1 / _MOST_RATE_FACTOR < ratio < _MOST_RATE_FACTOR:
        raise SampleError(f"its sample rate, {sound.samplerate} Hz, is too far from {audio.sample_rate} Hz")
    return ratio


class Tape:
    """Reads parts of a sound without seeking. The parts may overlap, but none may start before the one read last."""

    def __init__(self, sound: soundfile.SoundFile) -> None:
        self._sound = sound
        self._buffer = np.empty(0, np.float32)
        self._buffer_start = 0

    def read(self, start: int, count: int) -> Array:
        """`count` mono values from `start`, or fewer at the end of the sound."""
        end = min(start + count, self._sound.frames)
        while self._buffer_end < end:
            # Reading `count` values at a time bounds the memory while a long silence is passed over.
            more = mono(self._sound, min(end - self._buffer_end, count))
            self._buffer = np.concatenate([self._buffer, more])
            passed = min(start - self._buffer_start, len(self._buffer))
            self._buffer = self._buffer[passed:]
            self._buffer_start += passed
        return self._buffer[start - self._buffer_start :][:count]

    @property
    def _buffer_end(self) -> int:
        return self._buffer_start + len(self._buffer)


def window_at(tape: Tape, start: int, ratio: Fraction, length: int) -> Array:
    """`length` values at the data set's rate, from the file's value `start`."""
    # In one period, `denominator` values of the file become `numerator` values of the window. The filter's room before
    # the window is whole periods, so that the window starts exactly on a value.
    periods = min(start // ratio.denominator, math.ceil(_FILTER_ROOM / ratio.numerator))
    skipped = periods * ratio.numerator
    values = tape.read(start - periods * ratio.denominator, math.ceil((skipped + length + _FILTER_ROOM) / ratio))
    if ratio != 1:
        from scipy.signal import resample_poly

        values = resample_poly(values, ratio.numerator, ratio.denominator)
    kept = values[skipped : skipped + length]
    waveform = np.zeros(length, np.float32)
    waveform[: len(kept)] = kept
    return waveform


def mono(sound: soundfile.SoundFile, count: int) -> Array:
    """The next `count` values, averaged over the channels. A file shorter than its header says gives silence."""
    remaining = sound.frames - sound.tell()
    channels = sound.read(max(0, min(count, remaining)), dtype="float32", always_2d=True)
    if not np.isfinite(channels).all():
        raise SampleError(NOT_FINITE)
    if not len(channels):
        return np.zeros(max(count, 1), np.float32)
    return np.asarray(channels.mean(axis=1))


@contextmanager
def _open_clip(tree: Tree, path: str) -> Iterator[soundfile.SoundFile]:
    with tree.open(path) as file, opened(file) as sound:
        yield sound


@contextmanager
def opened(file: IO[bytes]) -> Iterator[soundfile.SoundFile]:
    """Opens a sound by its content, and turns the decoder's errors into a `SampleError`."""
    # Errors in the library's callbacks are lost, so a clip of ordinary size is read here, where they are seen.
    head = file.read(_SMALL_FILE)
    file.seek(0)
    source: io.BytesIO | _Nameless = _Nameless(file)
    if len(head) < _SMALL_FILE:
        source = io.BytesIO(head)
    try:
        with _Stream(source) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise SampleError(
            f"it is not readable WAV, FLAC, OGG or MP3 audio ({error.error_string.rstrip('.')})"
        ) from error


class _Stream(soundfile.SoundFile):
    """Claims that it cannot seek. Otherwise soundfile seeks after each read, which garbles what follows in an MP3."""

    def seekable(self) -> bool:
        return False


class _Nameless:
    """Hides a file's name, from which soundfile would guess the format."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell
