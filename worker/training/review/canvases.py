"""A sample as a flat surface, on which parts can be hidden and a heat map drawn."""

import math
from abc import ABC, abstractmethod

import numpy as np
from PIL import Image
from scipy import signal

from cnntune.dataset.packed.preview import drawn
from cnntune.spec.sections.audio import Spectrogram
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.worker.training.review.occlusion import Box
from cnntune.worker.training.tasks.base import Array

_BANDS = 64
"""The rows of a sound's heat map."""
_MEL_KNEE_HZ = 700
"""The mel scale is proportional to log(1 + Hz / 700)."""
_FLOOR = 1e-6
"""Parts with less than this share of a spectrogram's peak power are drawn alike."""


class Canvas(ABC):
    """One sample, laid out as the user will see it."""

    shape: tuple[int, int]
    """The height and the width of its heat map."""

    @abstractmethod
    def without(self, box: Box) -> Array:
        """The model's input, with the part in `box` replaced by the sample's background."""

    @abstractmethod
    def picture(self) -> Image.Image:
        """What the heat map is drawn on."""


def canvas_for(sample: Array, info: DatasetInfo) -> Canvas:
    """`sample` is an input of the model, or a packed spectrogram."""
    if info.audio and sample.ndim == 1:
        return _Sound(sample, info)
    return _Values(sample, info)


class _Values(Canvas):
    """A picture, a signal with a row for each channel, or a spectrogram with its highest band at the top."""

    def __init__(self, sample: Array, info: DatasetInfo) -> None:
        self._sample = sample.astype(np.float32)
        self._info = info
        self.shape = self._upright(self._sample).shape[:2]
        # The background is each channel's median. A signal's channels are its rows, and a spectrogram's is silence.
        is_signal = sample.ndim == 2
        within_channel = 1 if is_signal else (0, 1)
        self._background = np.median(self._upright(self._sample), axis=within_channel, keepdims=True)
        if info.audio:
            self._background = np.full_like(self._background, sample.min())

    def without(self, box: Box) -> Array:
        sample = self._sample.copy()
        surface = self._upright(sample)
        surface[box] = np.broadcast_to(self._background, surface.shape)[box]
        return sample

    def picture(self) -> Image.Image:
        return drawn(self._sample, self._info)

    def _upright(self, sample: Array) -> Array:
        """The sample as (height, width, channels). Writing to the result changes `sample`."""
        if sample.ndim != 3:
            return sample.reshape(len(sample), -1).T[..., None]
        if self._info.audio:
            return sample.transpose(1, 0, 2)[::-1]
        return sample


class _Sound(Canvas):
    """A waveform. A part is hidden in its spectrogram, on the mel scale, which is then turned back into a waveform."""

    def __init__(self, waveform: Array, info: DatasetInfo) -> None:
        assert info.audio
        rate = info.audio.sample_rate
        frame = min(Spectrogram.usual(rate, len(waveform)).frame, len(waveform))
        self._transform = signal.ShortTimeFFT(signal.windows.hann(frame, sym=False), max(frame // 4, 1), rate)
        self._info = info
        self._length = len(waveform)
        self._spectrum = self._transform.stft(waveform)
        mels = np.log1p(self._transform.f / _MEL_KNEE_HZ)
        self._row_of_bin = ((1 - mels / mels[-1]) * (_BANDS - 1)).round().astype(int)
        self.shape = _BANDS, math.ceil(len(waveform) / self._transform.hop)
        # The first and the last frames reach beyond the clip. They belong to its first and last columns.
        frames = np.arange(self._transform.p_min, self._transform.p_max(len(waveform)))
        self._column_of_frame = frames.clip(0, self.shape[1] - 1)

    def without(self, box: Box) -> Array:
        is_kept = np.ones(self.shape, bool)
        is_kept[box] = False
        spectrum = self._spectrum * is_kept[np.ix_(self._row_of_bin, self._column_of_frame)]
        return np.asarray(self._transform.istft(spectrum, k1=self._length), np.float32)

    def picture(self) -> Image.Image:
        bin_of_row = np.abs(np.arange(_BANDS)[::-1, None] - self._row_of_bin).argmin(axis=1)
        first = -self._transform.p_min
        power = np.abs(self._spectrum[bin_of_row, first : first + self.shape[1]]) ** 2
        return drawn(np.log(power + _FLOOR * power.max() + 1e-20).T[..., None], self._info)
