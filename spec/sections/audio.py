"""The spec's `dataset.audio`, and how an import prepared the sound."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator

from cnntune.spec.base import Payload, Strict

WHISPER_FRAME, WHISPER_RATE, WHISPER_BANDS = 400, 16_000, 80
_WHISPER_HOP = 160
_MOST_FRAMES = 256


class AudioOptions(Strict):
    """What is left out is chosen from the clips."""

    sample_rate: Annotated[int, Field(ge=100, le=384_000)] | None = None
    seconds: Annotated[float, Field(gt=0, le=600)] | None = None
    """Longer clips are cut into several windows, and shorter ones padded with silence."""
    features: Literal["log_mel", "spectrogram", "raw"] = "log_mel"
    """`log_mel` and `spectrogram` suit 2-D networks, `raw` suits 1-D ones."""

    @field_validator("features", mode="before")
    @classmethod
    def _accept_usual_spellings(cls, value: object) -> object:
        spellings = {"log-mel": "log_mel", "logmel": "log_mel", "mel": "log_mel", "waveform": "raw"}
        return spellings.get(value, value) if isinstance(value, str) else value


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
        pace = min(rate, 48_000)
        frame = max(16, 2 ** round(math.log2(pace * 0.032)))
        hop = min(max(pace // 100, length // _MOST_FRAMES, 1), frame // 2)
        return cls(frame=frame, hop=hop, mel_bands=min(64, frame * 5 // 32) if mel else None)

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
    sample_rate: int
    length: int
    """The number of values in a waveform."""
    spectrogram: Spectrogram | None = None
    usual_decibels: float = -20.0
    """The level of a typical clip's loudest moment, below full scale."""
    is_padded: bool = True
    """Most clips are shorter than `length`, and so end in silence."""
