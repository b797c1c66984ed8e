"""Turns a waveform into features. The exported model's front end repeats these steps with Keras operations.

w      frame           a periodic Hann window
P      frames x bins   |rfft(w * each frame of the waveform)|^2 * `power_scale`
M      bins x bands    `mel_filters`. With mel bands, P M takes the place of P.
floor                  max(P) * relative_floor + floor, from the settings

The features are log(P + floor) or, for Whisper, log(max(P, floor)) * WHISPER_SCALE + WHISPER_OFFSET.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cnntune.spec.sections.audio import WHISPER_FRAME, WHISPER_RATE, AudioInfo, Spectrogram

Floats = NDArray[np.float32]

# From the natural logarithm of the power to about -1 to 1. It is Whisper's (log10(power) + 4) / 4.
WHISPER_SCALE = float(1 / (4 * np.log(10)))
WHISPER_OFFSET = 1.0

# Slaney's mel scale, which Whisper uses, is linear up to its knee and logarithmic above.
_KNEE_HZ = 1000.0
_KNEE_MEL = 15.0
_LOG_STEP = np.log(6.4) / 27
_HTK_BREAK_HZ = 700
"""HTK's mel scale, which all other spectrograms use, is proportional to log(1 + hertz / 700)."""


def features(waveform: Floats, audio: AudioInfo) -> Floats:
    """(frames, bands, 1) of log power, or (length, 1) for raw audio."""
    settings = audio.spectrogram
    if settings is None:
        return waveform[:, None]
    if settings.is_whispers:
        waveform = np.pad(waveform, settings.padding(len(waveform)))
    frames = sliding_window_view(waveform, settings.frame)[:: settings.hop]
    spectrum = np.fft.rfft(frames * _hann(settings.frame))
    power = (spectrum.real**2 + spectrum.imag**2) * power_scale(settings)
    if settings.mel_bands:
        power = power @ mel_filters(audio.sample_rate, settings)
    floor = power.max() * settings.relative_floor + settings.floor
    if settings.is_whispers:
        return np.asarray(np.log(np.maximum(power, floor)) * WHISPER_SCALE + WHISPER_OFFSET)[..., None]
    return np.asarray(np.log(power + floor))[..., None]


def power_scale(settings: Spectrogram) -> float:
    """Brings the peak of a full-scale sine to 1 or, for Whisper, to what it would be at Whisper's own rate."""
    if settings.is_whispers:
        return (WHISPER_FRAME / settings.frame) ** 2
    # Under a Hann window, such a sine's peak has the magnitude frame / 4.
    return (4 / settings.frame) ** 2


@cache
def mel_filters(sample_rate: int, settings: Spectrogram) -> Floats:
    """Triangles spaced evenly on the mel scale, as a (bins, bands) matrix."""
    assert settings.mel_bands
    if settings.is_whispers:
        mels = np.linspace(0, _KNEE_MEL + np.log(WHISPER_RATE / 2 / _KNEE_HZ) / _LOG_STEP, settings.mel_bands + 2)
        edges = _KNEE_HZ * np.where(mels < _KNEE_MEL, mels / _KNEE_MEL, np.exp(_LOG_STEP * (mels - _KNEE_MEL)))
        heights = 2 / (edges[2:] - edges[:-2])  # Each triangle has an area of 1.
    else:
        range_hz = np.array([settings.lowest_hz, settings.highest_hz or sample_rate / 2])
        lowest, highest = np.log1p(range_hz / _HTK_BREAK_HZ)
        edges = _HTK_BREAK_HZ * np.expm1(np.linspace(lowest, highest, settings.mel_bands + 2))
        heights = np.ones(settings.mel_bands)
    bins = np.fft.rfftfreq(settings.frame, 1 / sample_rate)
    triangles = [np.interp(bins, edges[band : band + 3], [0, height, 0]) for band, height in enumerate(heights)]
    return np.stack(triangles, axis=1).astype(np.float32)


@cache
def _hann(frame: int) -> Floats:
    return np.hanning(frame + 1)[:-1].astype(np.float32)
