"""Chooses the rate, the length and the spectrogram that keep what a data set's clips hold."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

import numpy as np
import soundfile
from numpy.lib.stride_tricks import sliding_window_view

from cnntune.dataset.context import Array, ImportContext, Listing, SampleError
from cnntune.dataset.decoders.loudness import SILENCE, levels
from cnntune.dataset.files.streams import READ_ERRORS
from cnntune.spec.errors import InputError
from cnntune.spec.sections.audio import AudioInfo, AudioOptions, Spectrogram

Opener = Callable[[str], AbstractContextManager[soundfile.SoundFile]]

_RATES = (16_000, 24_000, 32_000, 48_000, 64_000, 96_000, 128_000, 192_000, 256_000, 384_000)
"""The first is enough for speech, and for most other sounds."""
_LOWEST_RATE = 100
_PASSBAND = 0.47
"""The share of a rate up to which frequencies are kept. The resampling filter fades out a little below a half."""

# The limits of one window, unless the spec asks for more.
_LONGEST_SECONDS = 31.0
_MOST_VALUES = 2**20
_USUAL_QUANTILE = 0.95
_OUTLIER_FACTOR = 1.25
"""A clip that is longer than this times the usual quantile of the durations is cut, and does not set the length."""
_STEPS_IN_A_SECOND = 20
"""The length is rounded up to such a step."""
_FULL = 0.9
"""A clip fills its window if it has this share of the length."""

# Looking at more clips would miss fewer odd ones, and take longer.
_SURVEYED = 1000
"""How many clips have their header read."""
_DECODED = 32
"""How many clips are decoded, to measure their frequencies or their loudness."""
_MOST_CLASSES = 100
"""Of up to this many classes, one more clip is decoded."""

# The spectrum by which the rate is chosen: the values in a frame, and how many frames are averaged.
_FRAME = 512
_FRAMES = 2000
_KEPT_ENERGY = 0.95
# A narrow band, such as a bat's call, is kept however little energy it has. Its power must be this many times the
# median of the bins around it, and this share of the peak's.
_CALL_OVER_NOISE = 30
_CALL_UNDER_PEAK = 1e-4
_NEIGHBOURING_BINS = 16
"""On each side."""


def choose_audio(open_clip: Opener, listing: Listing, context: ImportContext) -> AudioInfo:
    """Fills in the audio options that the spec leaves out, and records them in the context."""
    options = context.options.audio or AudioOptions()
    rates, durations = _survey(open_clip, listing.paths)
    rate = options.sample_rate or _choose_rate(open_clip, listing, rates)
    seconds = options.seconds or _choose_seconds(durations, rate)
    if set(rates) != {rate}:
        import scipy.signal  # noqa: F401  # Once, here, and not in each reading process.
    length = max(1, round(seconds * rate))
    spectrogram = None
    if options.features != "raw":
        spectrogram = Spectrogram.usual(rate, length, mel=options.features == "log_mel")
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
    rates, durations = [], []
    reason = "it holds no sound"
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
    """A window that is long enough for every clip but the outliers, which are cut into several windows."""
    usual = float(np.quantile(durations, _USUAL_QUANTILE, method="higher"))
    longest = max(duration for duration in durations if duration <= _OUTLIER_FACTOR * usual)
    # A floating-point error must not add a step.
    steps = math.ceil(longest * _STEPS_IN_A_SECOND - 1e-6)
    return min(steps / _STEPS_IN_A_SECOND, _LONGEST_SECONDS, math.floor(_MOST_VALUES / rate))


def _choose_rate(open_clip: Opener, listing: Listing, rates: list[int]) -> int:
    """The lowest rate that keeps the frequencies at which the clips have their sound."""
    commonest = Counter(rates).most_common(1)[0][0]
    usual = max(_LOWEST_RATE, min(commonest, _RATES[0]))
    if max(rates) <= usual:
        return usual
    # One clip of each class too, since a single class may be the only one with high frequencies.
    firsts = np.unique(listing.labels, axis=0, return_index=True)[1][:_MOST_CLASSES]
    highest = 0.0
    for position in np.union1d(firsts, _spread(len(listing.paths), _DECODED)):
        with suppress(SampleError, *READ_ERRORS), open_clip(listing.paths[position]) as sound:
            highest = max(highest, _highest_frequency(sound))
    if 2 * highest <= usual:
        return usual
    enough = next((rate for rate in _RATES if highest <= _PASSBAND * rate), _RATES[-1])
    return min(enough, max(rates))


def _highest_frequency(sound: soundfile.SoundFile) -> float:
    """The frequency below which nearly all energy above the noise lies or, if higher, that of a narrow call."""
    mono = np.nan_to_num(sound.read(min(sound.frames, _FRAME * _FRAMES), "float32", always_2d=True).mean(axis=1))
    if len(mono) < _FRAME:
        return 0.0
    frames = (mono - mono.mean())[: len(mono) // _FRAME * _FRAME].reshape(-1, _FRAME)
    power = (np.abs(np.fft.rfft(frames * np.hanning(_FRAME))) ** 2).mean(axis=0)
    above_noise = (power - 2 * np.median(power)).clip(0)
    energy_below = above_noise.cumsum()
    energy_bin = int(np.searchsorted(energy_below, _KEPT_ENERGY * energy_below[-1]))

    padded = np.pad(power, _NEIGHBOURING_BINS, "edge")
    around = np.median(sliding_window_view(padded, 2 * _NEIGHBOURING_BINS + 1), axis=1)
    call_bins = np.flatnonzero((power > _CALL_OVER_NOISE * around) & (power > _CALL_UNDER_PEAK * power.max()))
    highest = max(energy_bin, call_bins.max(initial=0))
    return float(highest * sound.samplerate / _FRAME)


def _usual_decibels(open_clip: Opener, paths: list[str], seconds: float) -> float:
    """The median over some clips of the level of their loudest moment."""
    loudest = []
    for position in _spread(len(paths), _DECODED):
        with suppress(SampleError, *READ_ERRORS), open_clip(paths[position]) as sound:
            channels = sound.read(min(sound.frames, math.ceil(seconds * sound.samplerate)), "float32", always_2d=True)
            loudest.append(levels(np.nan_to_num(channels.mean(axis=1)), sound.samplerate).max(initial=SILENCE))
    return round(float(np.median(loudest or [SILENCE])), 1)


def _spread(count: int, most: int) -> Array:
    """Up to `most` of `count` positions, spread evenly."""
    return np.unique(np.linspace(0, count - 1, most).astype(int))
