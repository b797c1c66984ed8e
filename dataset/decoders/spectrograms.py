"""Turns a waveform into features. The exported model's front end repeats these steps with Keras operations."""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cnntune.spec.sections.audio import AudioInfo, Spectrogram

Floats = NDArray[np.float32]


def features(waveform: Floats, audio: AudioInfo) -> Floats:
    """(frames, bands, 1) of log power, or (length, 1) for raw audio."""
    settings = audio.spectrogram
    if settings is None:
        return waveform[:, None]
    spectrum = np.fft.rfft(sliding_window_view(waveform, settings.frame)[:: settings.hop] * _hann(settings.frame))
    power = (spectrum.real**2 + spectrum.imag**2) * power_scale(settings)
    if settings.mel_bands:
        power = power @ mel_filters(audio.sample_rate, settings.frame, settings.mel_bands)
    logarithm: Floats = np.log(power + (power.max() * settings.relative_floor + settings.floor))
    return logarithm[..., None]


def power_scale(settings: Spectrogram) -> float:
    """Brings the peak of a full-scale sine to 1."""
    return (4 / settings.frame) ** 2


@cache
def mel_filters(sample_rate: int, frame: int, bands: int) -> Floats:
    """Triangles spaced evenly on the mel scale, as a (bins, bands) matrix."""
    edges = 700 * np.expm1(np.linspace(0, np.log1p(sample_rate / 2 / 700), bands + 2))
    bins = np.fft.rfftfreq(frame, 1 / sample_rate)
    triangles = [np.interp(bins, edges[band : band + 3], [0, 1, 0]) for band in range(bands)]
    return np.stack(triangles, axis=1).astype(np.float32)


@cache
def _hann(frame: int) -> Floats:
    return np.hanning(frame + 1)[:-1].astype(np.float32)
