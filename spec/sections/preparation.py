"""`training.preparation`: how a packed waveform or signal becomes a network's input. The delivered model repeats it."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from cnntune.spec.base import Strict
from cnntune.spec.errors import ImpossiblePointError, InputError
from cnntune.spec.sections.audio import AudioInfo, Spectrogram
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.quantities import NO_SWITCH, NotNegative, Positive

PLACE = "training.preparation"
_SOUND_KEYS = frozenset({"spectrogram", "frame_ms", "bands", "lowest_hz", "highest_hz", "range_db"})
_SHORTEST_FRAME = 8

Steps = Annotated[int, Field(ge=1), NO_SWITCH]


class Preparation(Strict):
    """How a trial turns packed sound or signals into its network's input. Every value can be searched."""

    window: Steps | None = None
    """The network sees so many of a sample's steps at a time. The sample's answer is the mean of its windows'."""
    stride: Steps | None = None
    """The steps between those windows. Left out, it is half a window."""
    spectrogram: Literal["log_mel", "whisper"] | None = None
    """`whisper` is the one that speech backbones take. It has no settings."""
    frame_ms: Positive | None = None
    """A spectrogram frame's length, about 32 if left out. Longer frames tell pitch more finely, and time less."""
    bands: Annotated[int, Field(ge=2, le=1024), NO_SWITCH] | None = None
    """The number of mel bands, up to 64 if left out."""
    lowest_hz: NotNegative | None = None
    """The lower end of the bands, 0 if left out."""
    highest_hz: Positive | None = None
    """Their upper end, half the sample rate if left out."""
    range_db: Annotated[float, Field(ge=10, le=120)] | None = None
    """What lies further than this below a clip's peak is flattened. Left out, it is 50."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.stride and not self.window:
            raise ValueError("A stride needs a `window`.")
        if self.spectrogram == "whisper" and self._given.keys() - {"spectrogram"}:
            raise ValueError("Whisper's spectrogram has no settings or windows. Remove the other keys.")
        return self

    @property
    def makes_spectrogram(self) -> bool:
        return bool(self._given.keys() & _SOUND_KEYS)

    @property
    def is_idle(self) -> bool:
        return not self._given

    def check(self, info: DatasetInfo) -> None:
        """Raises InputError for what no point could do with this data."""
        if self.makes_spectrogram and info.audio is None:
            raise InputError(f"A spectrogram is made of sound, but these samples are {info.kind}.", PLACE)
        if self.window and (info.kind == "images" or len(info.shape) < 2):
            raise InputError("Windows are cut from signals or sound. Leave this out.", f"{PLACE}.window")

    def info(self, packed: DatasetInfo) -> DatasetInfo:
        """The samples as the network gets them. A trainer measures the statistics of a spectrogram."""
        if self.is_idle or packed.is_prepared:
            return packed
        whole = self.before_windows(packed)
        self.window_starts(packed)
        return whole.model_copy(update={"shape": (self.window or whole.shape[0], *whole.shape[1:])})

    def before_windows(self, packed: DatasetInfo) -> DatasetInfo:
        self.check(packed)
        update: dict[str, Any] = {"is_prepared": True}
        if self.makes_spectrogram and packed.audio:
            settings = self._spectrogram(packed.audio)
            audio = packed.audio.model_copy(update={"spectrogram": settings})
            update |= {"audio": audio, "shape": (settings.frames(audio.length), settings.mel_bands, 1)}
        return packed.model_copy(update=update)

    def window_starts(self, packed: DatasetInfo) -> list[int]:
        """Together the windows cover the sample, and the last ends with it."""
        if not self.window:
            return [0]
        steps = self.before_windows(packed).shape[0]
        if self.window > steps:
            mend = "Choose a shorter one, or import longer samples with `dataset.window`."
            raise ImpossiblePointError(f"A sample has only {steps} steps. {mend}", f"{PLACE}.window")
        stride = self.stride or max(self.window // 2, 1)
        if stride > self.window:
            raise ImpossiblePointError("A stride longer than the window would skip steps.", f"{PLACE}.stride")
        last = steps - self.window
        if packed.is_target_at_last_step:
            return [last]
        return [*range(0, last, stride), last]

    @property
    def _given(self) -> dict[str, Any]:
        return {key: value for key, value in self if value is not None}

    def _spectrogram(self, audio: AudioInfo) -> Spectrogram:
        rate = audio.sample_rate
        if self.spectrogram == "whisper":
            return Spectrogram.whispers(rate)
        usual = Spectrogram.usual(rate, audio.length)
        frame = round(self.frame_ms * rate / 1000) if self.frame_ms else usual.frame
        if not _SHORTEST_FRAME <= frame <= audio.length:
            message = f"A frame of {frame} values does not suit clips of {audio.length:,} values at {rate:,} Hz."
            raise ImpossiblePointError(message, f"{PLACE}.frame_ms")
        lowest, highest = self.lowest_hz or 0.0, self.highest_hz or rate / 2
        if not lowest < highest <= rate / 2:
            message = f"Give a range between 0 and {rate / 2:g} Hz, which is half of the sample rate."
            raise ImpossiblePointError(message, f"{PLACE}.highest_hz")
        return Spectrogram(
            frame=frame,
            hop=min(usual.hop, frame // 2),
            mel_bands=self.bands or usual.mel_bands,
            relative_floor=10 ** (-self.range_db / 10) if self.range_db else usual.relative_floor,
            lowest_hz=lowest,
            highest_hz=highest,
        )


def names_spectrogram(written: Any) -> bool:
    """Whether any point of a section, as a spec writes it, may make a spectrogram."""
    if isinstance(written, dict):
        return bool(written.keys() & _SOUND_KEYS) or names_spectrogram(list(written.values()))
    return isinstance(written, list) and any(map(names_spectrogram, written))
