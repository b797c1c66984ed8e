"""Chooses the rate, the length and the spectrogram that keep what a data set's clips hold."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

import numpy as np
import soundfile

from cnntune.dataset.context import Array, ImportContext, Listing, SampleError
from cnntune.dataset.decoders.loudness import SILENCE, levels
from cnntune.dataset.files.streams import READ_ERRORS
from cnntune.spec.errors import InputError
from cnntune.spec.sections.audio import AudioInfo, AudioOptions, Spectrogram

Opener = Callable[[str], AbstractContextManager[soundfile.SoundFile]]

_RATES = (16_000, 24_000, 32_000, 48_000, 64_000, 96_000, 128_000, 192_000, 256_000, 384_000)
"""The first is enough for speech, and for most other sounds."""
_LONGEST_SECONDS, _MOST_VALUES = 31.0, 2**20
"""Of one window, unless the spec asks for more."""
_FULL = 0.9
"""A clip fills its window if it has this share of the length."""
_SURVEYED, _LISTENED_TO, _MOST_CLASSES = 1000, 32, 100
_FRAME, _FRAMES = 512, 2000
"""Of the spectrum by which the rate is chosen."""
_KEPT_ENERGY = 0.95
_CALL_OVER_NOISE, _CALL_UNDER_PEAK = 30, 1e-4
"""A narrow band counts, however little energy it has, if it is this far above its neighbours and below the peak."""


def choose_audio(open_clip: Opener, listing: Listing, context: ImportContext) -> AudioInfo:
    options = context.options.audio or AudioOptions()
    rates, durations = _survey(open_clip, listing.paths)
    rate = options.sample_rate or _choose_rate(open_clip, listing, rates)
    seconds = options.seconds or _choose_seconds(durations, rate)
    if set(rates) != {rate}:
        import scipy.signal  # noqa: F401  # Once, here, and not in each reading process.
    length = max(1, round(seconds * rate))
    is_raw = options.features == "raw"
    spectrogram = None if is_raw else Spectrogram.usual(rate, length, mel=options.features == "log_mel")
    if spectrogram and length < spectrogram.frame:
        raise InputError(
            f"{seconds} seconds is too short for a spectrogram. Give more, or set features to raw.", "dataset.audio"
        )
    context.choose(audio=AudioOptions(sample_rate=rate, seconds=seconds, features=options.features))
    return AudioInfo(
        sample_rate=rate,
        length=length,
        spectrogram=spectrogram,
        usual_decibels=_usual_decibels(open_clip, listing.paths, seconds),
        is_padded=bool(np.median(durations) < _FULL * seconds),
    )


def _survey(open_clip: Opener, paths: list[str]) -> tuple[list[int], list[float]]:
    """The rates and durations of some clips, spread over the data set."""
    rates, durations, reason = [], [], "it holds no sound"
    for position in _spread(len(paths), _SURVEYED):
        try:
            with open_clip(paths[position]) as sound:
                if sound.frames:
                    rates.append(sound.samplerate)
                    durations.append(sound.frames / sound.samplerate)
        except (SampleError, *READ_ERRORS) as error:
            reason = str(error)
    if not rates:
        raise InputError(f"No clip can be used. Mend or replace them. One is {paths[-1]}: {reason}.")
    return rates, durations


def _choose_seconds(durations: list[float], rate: int) -> float:
    """Enough for every clip but the outliers, which are cut into several windows."""
    usual = float(np.quantile(durations, 0.95, method="higher"))
    longest = max(duration for duration in durations if duration <= 1.25 * usual)
    return min(math.ceil(longest * 20 - 1e-6) / 20, _LONGEST_SECONDS, math.floor(_MOST_VALUES / rate))


def _choose_rate(open_clip: Opener, listing: Listing, rates: list[int]) -> int:
    """The lowest that keeps the band in which the clips have their sound."""
    usual = max(100, min(Counter(rates).most_common(1)[0][0], _RATES[0]))
    if max(rates) <= usual:
        return usual
    # One clip of each class too, since a single class may be the one that calls higher.
    firsts = np.unique(listing.labels, axis=0, return_index=True)[1][:_MOST_CLASSES]
    highest = 0.0
    for position in np.union1d(firsts, _spread(len(listing.paths), _LISTENED_TO)):
        with suppress(SampleError, *READ_ERRORS), open_clip(listing.paths[position]) as sound:
            highest = max(highest, _highest_frequency(sound))
    if 2 * highest <= usual:
        return usual
    # The resampling filter fades out a little below half the rate.
    return min(next((rate for rate in _RATES if highest <= 0.47 * rate), _RATES[-1]), max(rates))


def _highest_frequency(sound: soundfile.SoundFile) -> float:
    """That below which nearly all of the energy above the noise lies, or that of the highest narrow call."""
    mono = np.nan_to_num(sound.read(min(sound.frames, _FRAME * _FRAMES), "float32", always_2d=True).mean(axis=1))
    if len(mono) < _FRAME:
        return 0.0
    frames = (mono - mono.mean())[: len(mono) // _FRAME * _FRAME].reshape(-1, _FRAME)
    power = (np.abs(np.fft.rfft(frames * np.hanning(_FRAME))) ** 2).mean(axis=0)
    energy = (power - 2 * np.median(power)).clip(0).cumsum()
    around = np.median(np.lib.stride_tricks.sliding_window_view(np.pad(power, 16, "edge"), 33), axis=1)
    calls = np.flatnonzero((power > _CALL_OVER_NOISE * around) & (power > _CALL_UNDER_PEAK * power.max()))
    highest = max(int(np.searchsorted(energy, _KEPT_ENERGY * energy[-1])), calls.max(initial=0))
    return float(highest * sound.samplerate / _FRAME)


def _usual_decibels(open_clip: Opener, paths: list[str], seconds: float) -> float:
    loudest = []
    for position in _spread(len(paths), _LISTENED_TO):
        with suppress(SampleError, *READ_ERRORS), open_clip(paths[position]) as sound:
            channels = sound.read(min(sound.frames, math.ceil(seconds * sound.samplerate)), "float32", always_2d=True)
            loudest.append(levels(np.nan_to_num(channels.mean(axis=1)), sound.samplerate).max(initial=SILENCE))
    return round(float(np.median(loudest or [SILENCE])), 1)


def _spread(count: int, most: int) -> Array:
    return np.unique(np.linspace(0, count - 1, most).astype(int))
