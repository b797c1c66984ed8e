"""Opens any kind of recording that a model can follow."""

from pathlib import Path

from cnntune.dataset.timeline.signals import array_recording, table_recording
from cnntune.dataset.timeline.sound import sound_recording
from cnntune.dataset.timeline.spans import Recording
from cnntune.spec.errors import InputError
from cnntune.spec.sections.dataset import DatasetInfo


def check_timeline(info: DatasetInfo) -> None:
    """Refuses a model that cannot give a timeline."""
    if not info.is_recorded:
        fault = f"takes {info.kind}"
    elif not info.rules.has_classes:
        fault = "predicts numbers"
    else:
        return
    raise InputError(f"A timeline is of the classes or tags in sound or a signal, but this model {fault}.", "timeline")


def open_recording(path: Path, info: DatasetInfo) -> Recording:
    if info.audio:
        return sound_recording(path, info.audio)
    if info.table and path.suffix.lower() != ".npy":
        return table_recording(path, info, info.table)
    return array_recording(path, info)
