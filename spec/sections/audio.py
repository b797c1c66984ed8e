"""The spec's `dataset.audio`, and how an import prepared the sound."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from cnntune.spec.base import Payload, Strict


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


class AudioInfo(Payload):
    sample_rate: int
    length: int
    """The number of values in a waveform."""
    spectrogram: Spectrogram | None = None
