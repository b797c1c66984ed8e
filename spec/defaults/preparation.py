"""The spectrograms and windows that are searched for a spec with no `model`."""

from typing import Any

from cnntune.spec.backbones.catalogue import is_for_speech
from cnntune.spec.sections.audio import Spectrogram
from cnntune.spec.sections.dataset import DatasetInfo
from cnntune.spec.sections.search import SearchSpec

FOR_SPEECH = {"spectrogram": "whisper"}
_FEWEST_STEPS = 64
"""A shorter signal is not cut into windows, since its quarters would hold too little."""
_FEWEST_BANDS = 16
"""A spectrogram with fewer mel bands is used as it is packed, and not searched."""


def needs_waveforms(spec: SearchSpec, info: DatasetInfo) -> bool:
    """Whether the search's trials will make their own spectrograms."""
    return info.audio is not None and (spec.makes_spectrograms or names_speech(spec) or searches_sound(spec, info))


def names_speech(spec: SearchSpec) -> bool:
    """Whether the spec names a backbone for speech."""
    backbones = spec.backbones()
    return backbones is not None and any(map(is_for_speech, backbones.names))


def searches_sound(spec: SearchSpec, info: DatasetInfo) -> bool:
    """Whether cnntune chooses how sound becomes a spectrogram. A spec that names its features gets just those."""
    if not (_is_left_to_us(spec) and info.audio and info.audio.spectrogram):
        return False
    if spec.dataset.audio is not None and "features" in spec.dataset.audio.model_fields_set:
        return False
    return (info.audio.spectrogram.mel_bands or 0) >= _FEWEST_BANDS


def default_preparation(spec: SearchSpec, info: DatasetInfo) -> dict[str, Any] | None:
    """The searched `training.preparation`, if the data gets one.

    The middle of each range, which is tried first, gives the samples as they are packed.
    """
    if searches_sound(spec, info) and info.audio and info.audio.spectrogram:
        return _spectrograms(info.audio.spectrogram, info.audio.sample_rate)
    if _is_left_to_us(spec) and info.is_recorded and info.audio is None and info.shape[0] >= _FEWEST_STEPS:
        return _windows(info)
    return None


def _is_left_to_us(spec: SearchSpec) -> bool:
    has_own_steps = spec.training.keys() & {"preparation", "pipeline", "callbacks"}
    return spec.model is None and not has_own_steps and spec.training.get("method") != "genetic"


def _spectrograms(usual: Spectrogram, rate: int) -> dict[str, Any]:
    frame_ms = round(1000 * usual.frame / rate, 3)
    bands = usual.mel_bands or _FEWEST_BANDS
    ranges = {
        "frame_ms": [round(share * frame_ms, 3) for share in (0.75, 1, 2)],
        "bands": [3 * bands // 4, bands, 5 * bands // 4],
        "highest_hz": [rate // 4, rate // 2],
        "range_db": [35, 50, 70],
    }
    return {key: {"values": values, "name": key} for key, values in ranges.items()}


def _windows(info: DatasetInfo) -> dict[str, Any]:
    steps = info.shape[0]
    windows = {"window": {"values": [steps // 4, steps // 2], "name": "window"}}
    # Where only the last window is used, the stride makes no difference.
    if not info.is_target_at_last_step:
        windows["stride"] = {"values": [steps // 8, steps // 4], "name": "stride"}
    return {"one_of": {"windows": windows, "whole": {}}, "name": "cut"}
