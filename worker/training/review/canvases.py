"""A sample as a surface that parts can be hidden of, and that a heat map can be drawn on."""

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
_MEL_KNEE_HZ = 700
_FLOOR = 1e-6
"""Of a spectrogram's peak power. Quieter parts are drawn alike."""


class Canvas(ABC):
    shape: tuple[int, int]
    """The height and the width of its map."""

    @abstractmethod
    def without(self, box: Box) -> Array:
        """The model's input, with that part made as plain as the rest allows."""

    @abstractmethod
    def picture(self) -> Image.Image: ...


def canvas_for(sample: Array, info: DatasetInfo) -> Canvas:
    """`sample` is an input of the model, or a packed spectrogram."""
    if info.audio and sample.ndim == 1:
        return _Sound(sample, info)
    return _Values(sample, info)


class _Values(Canvas):
    """A picture as it is. A signal has a row for each channel, and a spectrogram for each band, from the highest."""

    def __init__(self, sample: Array, info: DatasetInfo) -> None:
        self._sample, self._info = sample.astype(np.float32), info
        self.shape = self._upright(self._sample).shape[:2]
        is_signal = sample.ndim == 2
        # Each channel's median is its background. Silence is a spectrogram's.
        self._plain = np.median(self._upright(self._sample), axis=1 if is_signal else (0, 1), keepdims=True)
        if info.audio:
            self._plain = np.full_like(self._plain, sample.min())

    def without(self, box: Box) -> Array:
        sample = self._sample.copy()
        surface = self._upright(sample)
        surface[box] = np.broadcast_to(self._plain, surface.shape)[box]
        return sample

    def picture(self) -> Image.Image:
        return drawn(self._sample, self._info)

    def _upright(self, sample: Array) -> Array:
        """A view of it, as (height, width, channels)."""
        if sample.ndim == 3:
            return sample.transpose(1, 0, 2)[::-1] if self._info.audio else sample
        return sample.reshape(len(sample), -1).T[..., None]


class _Sound(Canvas):
    """A waveform is hidden in its spectrogram, with bands as the ear has them, and then made a waveform again."""

    def __init__(self, waveform: Array, info: DatasetInfo) -> None:
        assert info.audio
        rate, frame = (
            info.audio.sample_rate,
            min(Spectrogram.usual(info.audio.sample_rate, len(waveform)).frame, len(waveform)),
        )
        self._transform = signal.ShortTimeFFT(signal.windows.hann(frame, sym=False), max(frame // 4, 1), rate)
        self._info, self._length, self._spectrum = info, len(waveform), self._transform.stft(waveform)
        mels = np.log1p(self._transform.f / _MEL_KNEE_HZ)
        self._row_of_bin = ((1 - mels / mels[-1]) * (_BANDS - 1)).round().astype(int)
        self.shape = _BANDS, -(-len(waveform) // self._transform.hop)
        # The first and the last frames reach beyond the clip. They go with its ends.
        frames = np.arange(self._transform.p_min, self._transform.p_max(len(waveform)))
        self._column_of_frame = frames.clip(0, self.shape[1] - 1)

    def without(self, box: Box) -> Array:
        is_kept = np.ones(self.shape, bool)
        is_kept[box] = False
        return np.asarray(
            self._transform.istft(
                self._spectrum * is_kept[np.ix_(self._row_of_bin, self._column_of_frame)], k1=self._length
            ),
            np.float32,
        )

    def picture(self) -> Image.Image:
        bin_of_row = np.abs(np.arange(_BANDS)[::-1, None] - self._row_of_bin).argmin(axis=1)
        power = np.abs(self._spectrum[bin_of_row, -self._transform.p_min :][:, : self.shape[1]]) ** 2
        return drawn(np.log(power + _FLOOR * power.max() + 1e-20).T[..., None], self._info)
