"""Decodes audio to one rate and length, and packs its features."""

import io
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from typing import IO

import numpy as np
import soundfile

from cnntune.dataset.context import NOT_FINITE, Array, ImportContext, Listing, Packed, SampleError
from cnntune.dataset.decoders.parallel import read_samples
from cnntune.dataset.decoders.spectrograms import features
from cnntune.dataset.files.streams import READ_ERRORS
from cnntune.dataset.files.trees import Tree
from cnntune.dataset.packed.writer import Writer
from cnntune.spec.errors import InputError
from cnntune.spec.sections.audio import AudioInfo, AudioOptions, Spectrogram

# Bounds on what is chosen from the data. A spec may ask for more.
_HIGHEST_RATE = 16_000
_LONGEST_SECONDS = 10.0
_MOST_FRAMES = 256
_SMALL_FILE = 2**22


def pack_audio(tree: Tree, listing: Listing, context: ImportContext) -> Packed:
    audio = _choose(tree, listing.paths, context)

    def read(path: str) -> Array:
        with tree.open(path) as file:
            return features(read_waveform(file, audio), audio)

    silence = features(np.zeros(audio.length, np.float32), audio)
    with Writer(context, silence.shape, np.float32) as writer:
        writer.expect(len(listing.paths))
        for position, sample in read_samples(read, listing.paths, context, silence.nbytes):
            writer.add_sample(position, sample[None], listing.sides[position])
        return replace(writer.finish("audio"), audio=audio)


def read_waveform(file: IO[bytes], audio: AudioInfo) -> Array:
    """Mono, between -1 and 1, at the data set's rate, and cut or padded at the end to its length."""
    with _opened(file) as sound:
        ratio = Fraction(audio.sample_rate, sound.samplerate).limit_denominator(1000)
        if not 1 / 500 < ratio < 500:
            raise SampleError(f"its sample rate, {sound.samplerate} Hz, is too far from {audio.sample_rate} Hz")
        # A little more than is kept, for the resampling filter to run on.
        needed = min(math.ceil((audio.length + 32) / ratio), sound.frames)
        channels = sound.read(needed, dtype="float32", always_2d=True)
    if not len(channels):
        raise SampleError("it holds no sound")
    if not np.isfinite(channels).all():
        raise SampleError(NOT_FINITE)
    mono = channels[:, 0] if channels.shape[1] == 1 else channels.mean(axis=1)
    if ratio != 1:
        from scipy.signal import resample_poly

        mono = resample_poly(mono, ratio.numerator, ratio.denominator)
    waveform = np.zeros(audio.length, np.float32)
    waveform[: len(mono)] = mono[: audio.length]
    return waveform


@contextmanager
def _opened(file: IO[bytes]) -> Iterator[soundfile.SoundFile]:
    # Errors in the library's callbacks are lost, so a clip of ordinary size is read here, where they are seen.
    head = file.read(_SMALL_FILE)
    file.seek(0)
    try:
        with soundfile.SoundFile(io.BytesIO(head) if len(head) < _SMALL_FILE else _Nameless(file)) as sound:
            yield sound
    except soundfile.LibsndfileError as error:
        raise SampleError(
            f"it is not readable WAV, FLAC, OGG or MP3 audio ({error.error_string.rstrip('.')})"
        ) from error


class _Nameless:
    """Hides a file's name, from which soundfile would guess the format."""

    def __init__(self, file: IO[bytes]) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell


def _choose(tree: Tree, paths: list[str], context: ImportContext) -> AudioInfo:
    options = context.options.audio or AudioOptions()
    rates, durations = _survey(tree, paths, context)
    rate = options.sample_rate or max(100, min(Counter(rates).most_common(1)[0][0], _HIGHEST_RATE))
    seconds = options.seconds or min(math.ceil(np.quantile(durations, 0.95) * 20 - 1e-6) / 20, _LONGEST_SECONDS)
    length = max(1, round(seconds * rate))
    spectrogram = None if options.features == "raw" else _spectrogram(rate, length, options.features == "log_mel")
    if spectrogram and length < spectrogram.frame:
        raise InputError(
            f"{seconds} seconds is too short for a spectrogram. Give more, or set features to raw.", "dataset.audio"
        )
    if (cut := np.mean(np.array(durations) > seconds * 1.01)) > 0.1:
        context.warnings.append(
            f"About {cut:.0%} of the clips are cut to {seconds:g} s. Raise audio.seconds to keep more."
        )
    context.choose(audio=AudioOptions(sample_rate=rate, seconds=seconds, features=options.features))
    return AudioInfo(sample_rate=rate, length=length, spectrogram=spectrogram)


def _survey(tree: Tree, paths: list[str], context: ImportContext) -> tuple[list[int], list[float]]:
    """The rates and durations of up to a thousand clips, spread over the data set."""
    rates, durations, reason = [], [], "it holds no sound"
    for position in np.unique(np.linspace(0, len(paths) - 1, 1000).astype(int)):
        try:
            with tree.open(paths[position]) as file, _opened(file) as sound:
                if sound.frames:
                    rates.append(sound.samplerate)
                    durations.append(sound.frames / sound.samplerate)
        except (SampleError, *READ_ERRORS) as error:
            reason = str(error)
    if not rates:
        raise InputError(f"No clip can be used. Mend or replace them. One is {paths[-1]}: {reason}.")
    if set(rates) != {(context.options.audio and context.options.audio.sample_rate) or min(rates[0], _HIGHEST_RATE)}:
        import scipy.signal  # noqa: F401  # Once, here, and not in each reading process.
    return rates, durations


def _spectrogram(rate: int, length: int, mel: bool) -> Spectrogram:
    """Frames of about 32 ms, 10 ms apart. In long clips they lie further apart, up to half a frame."""
    frame = max(16, 2 ** round(math.log2(rate * 0.032)))
    hop = min(max(rate // 100, length // _MOST_FRAMES, 1), frame // 2)
    return Spectrogram(frame=frame, hop=hop, mel_bands=min(64, frame * 5 // 32) if mel else None)
