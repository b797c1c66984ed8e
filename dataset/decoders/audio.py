"""Decodes audio to one rate, cuts it into windows of one length, and packs their features."""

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
_FILTER_ROOM = 64
"""Values read beyond each end of a window, for the resampling filter to run on."""
_SILENT = 1e-3
"""A window that adds less than this share of the loudest one's energy is silence."""


class Window(NamedTuple):
    waveform: Array
    """Mono, between -1 and 1, at the data set's rate, and padded at the end to its length."""
    energy: float


def pack_audio(tree: Tree, listing: Listing, context: ImportContext) -> Packed:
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
                long_clips, windows = long_clips + 1, windows + len(samples)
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
        # Less than a hundredth more is rounding, and no second window.
        if sound.frames <= 1.01 * length:
            yield Window(window_at(Tape(sound), 0, ratio, audio.length), 1.0)
            return
        step = max(1, length // 2) if overlap else length
        starts = [*range(0, sound.frames - length, step), sound.frames - length]
        # What each window adds to those before it.
        added = np.array([mono(sound, count).var() * count for count in np.diff(np.add(starts, length), prepend=0)])
        energies = added + np.append(0, added[:-1]) if overlap else added
        is_heard = energies > _SILENT * energies.max()
        is_heard[0] |= not is_heard.any()
        sound.seek(0)
        tape = Tape(sound)
        for start, energy in zip(compress(starts, is_heard), energies[is_heard].tolist(), strict=True):
            yield Window(window_at(tape, start, ratio, audio.length), energy or 1.0)


def rate_ratio(sound: soundfile.SoundFile, audio: AudioInfo) -> Fraction:
    """How many of the data set's values stand for one of the file's."""
    if not sound.frames:
        raise SampleError("it holds no sound")
    ratio = Fraction(audio.sample_rate, sound.samplerate).limit_denominator(1000)
    if not 1 / 500 < ratio < 500:
        raise SampleError(f"its sample rate, {sound.samplerate} Hz, is too far from {audio.sample_rate} Hz")
    return ratio


class Tape:
    """Reads stretches of a sound in rising order. They may overlap."""

    def __init__(self, sound: soundfile.SoundFile) -> None:
        self._sound = sound
        self._start, self._held = 0, np.empty(0, np.float32)

    def read(self, start: int, count: int) -> Array:
        while (missing := min(start + count, self._sound.frames) - self._start - len(self._held)) > 0:
            self._held = np.concatenate([self._held, mono(self._sound, min(missing, count))])
            passed = min(start - self._start, len(self._held))
            self._start, self._held = self._start + passed, self._held[passed:]
        return self._held[start - self._start :][:count]


def window_at(tape: Tape, start: int, ratio: Fraction, length: int) -> Array:
    """`length` values at the data set's rate, from the file's value `start`."""
    before = min(start // ratio.denominator, math.ceil(_FILTER_ROOM / ratio.numerator))
    skipped = before * ratio.numerator
    values = tape.read(start - before * ratio.denominator, math.ceil((skipped + length + _FILTER_ROOM) / ratio))
    if ratio != 1:
        from scipy.signal import resample_poly

        values = resample_poly(values, ratio.numerator, ratio.denominator)
    waveform, kept = np.zeros(length, np.float32), values[skipped : skipped + length]
    waveform[: len(kept)] = kept
    return waveform


def mono(sound: soundfile.SoundFile, count: int) -> Array:
    """The next values. A file that ends before its header says so gives silence."""
    channels = sound.read(max(0, min(count, sound.frames - sound.tell())), dtype="float32", always_2d=True)
    if not np.isfinite(channels).all():
        raise SampleError(NOT_FINITE)
    return np.asarray(channels.mean(axis=1) if len(channels) else np.zeros(max(count, 1), np.float32))


@contextmanager
def _open_clip(tree: Tree, path: str) -> Iterator[soundfile.SoundFile]:
    with tree.open(path) as file, opened(file) as sound:
        yield sound


@contextmanager
def opened(file: IO[bytes]) -> Iterator[soundfile.SoundFile]:
    # Errors in the library's callbacks are lost, so a clip of ordinary size is read here, where they are seen.
    head = file.read(_SMALL_FILE)
    file.seek(0)
    try:
        with _Stream(io.BytesIO(head) if len(head) < _SMALL_FILE else _Nameless(file)) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise SampleError(
            f"it is not readable WAV, FLAC, OGG or MP3 audio ({error.error_string.rstrip('.')})"
        ) from error


class _Stream(soundfile.SoundFile):
    """Where it can, soundfile seeks after each read, which garbles the next moments of an MP3."""

    def seekable(self) -> bool:
        return False


class _Nameless:
    """Hides a file's name, from which soundfile would guess the format."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell
