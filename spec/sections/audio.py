"""The spec's `dataset.audio`, and how an import prepared the sound."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field

from cnntune.spec.base import Payload, Strict

WHISPER_FRAME, WHISPER_RATE, WHISPER_BANDS = 400, 16_000, 80
_WHISPER_HOP = 160
_FRAME_SECONDS, _HOPS_A_SECOND, _MOST_BANDS = 0.032, 100, 64
"""The usual settings for speech and everyday sounds."""
_SHORTEST_FRAME = 16
_HIGHEST_AUDIBLE_RATE = 48_000
_MOST_FRAMES = 256
"""Longer clips get a longer hop, so that a spectrogram stays the size of a photo."""


class AudioOptions(Strict):
    """What is left out is chosen from the clips."""

    sample_rate: Annotated[int, Field(ge=100, le=384_000)] | None = None
    """Left out, it is 16000, or the clips' own if that is lower. It is higher if their sound is."""
    seconds: Annotated[float, Field(gt=0, le=600)] | None = None
    """A sample's length. Longer clips are cut into several, and shorter ones padded. Left out, it fits all clips but
    outliers, up to 31.
    """
    features: Literal["log_mel", "spectrogram", "raw"] = "log_mel"
    """`log_mel` and `spectrogram` suit 2-D networks, `raw` suits 1-D ones."""


class Spectrogram(Payload):
    """How a waveform becomes features. It is stored, so that a packed set and its exported model always agree."""

    frame: int
    hop: int
    mel_bands: int | None
    relative_floor: float = 1e-5
    """The share of a clip's peak power that is added before the logarithm. It hides quantisation noise."""
    floor: float = 1e-10
    lowest_hz: float = 0.0
    highest_hz: float | None = None
    """Of the mel bands. None is half of the sample rate."""
    is_whispers: bool = False
    """It has the bands, the padding and the scale that Whisper was trained on."""

    @classmethod
    def usual(cls, rate: int, length: int, *, mel: bool = True) -> Self:
        """Frames of about 32 ms, 10 ms apart. In long clips they lie further apart, up to half a frame.

        Above 48 kHz the sound is ultrasound, whose calls are brief, so the frames shrink with the rate.
        """
        audible_rate = min(rate, _HIGHEST_AUDIBLE_RATE)
        # The nearest power of two, which suits the FFT.
        frame = max(_SHORTEST_FRAME, 2 ** round(math.log2(audible_rate * _FRAME_SECONDS)))
        hop = min(max(audible_rate // _HOPS_A_SECOND, length // _MOST_FRAMES, 1), frame // 2)
        if not mel:
            return cls(frame=frame, hop=hop, mel_bands=None)
        # A short frame has few frequency bins, and each band needs about three of them.
        return cls(frame=frame, hop=hop, mel_bands=min(_MOST_BANDS, frame * 5 // 32))

    @classmethod
    def whispers(cls, rate: int) -> Self:
        """Frames of the same duration give the same bins at any rate, so nothing has to be resampled."""
        frame, hop = (max(round(size * rate / WHISPER_RATE), 2) for size in (WHISPER_FRAME, _WHISPER_HOP))
        return cls(frame=frame, hop=hop, mel_bands=WHISPER_BANDS, relative_floor=1e-8, is_whispers=True)

    def padding(self, length: int) -> tuple[int, int]:
        """The silence before and after a waveform. Whisper's frames are centred on each hop."""
        if not self.is_whispers:
            return 0, 0
        before, wanted = self.frame // 2, (max(length // self.hop, 1) - 1) * self.hop + self.frame
        return before, max(wanted - before - length, 0)

    def frames(self, length: int) -> int:
        return (length + sum(self.padding(length)) - self.frame) // self.hop + 1


class AudioInfo(Payload):
    """How a packed set's clips were read."""

    sample_rate: int
    length: int
    """The number of values in a waveform."""
    spectrogram: Spectrogram | None = None
    usual_decibels: float = -20.0
    """The level of a typical clip's loudest moment, below full scale."""
    is_padded: bool = True
    """Most clips are shorter than `length`, and so end in silence."""
